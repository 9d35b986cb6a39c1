"""The model that runs in this process."""

import time

import pytest

from praval import ModelRuntime, errors
from praval.providers import connect
from praval.testing.contract import AdapterContract
from tests.cli.test_cli import on_a_terminal, praval

MODEL = "embedded:HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def adapter():
    return connect(MODEL, capabilities={"structured_output": True})


@pytest.fixture(scope="module")
def embedded(adapter):
    return ModelRuntime(adapter)


class TestContract(AdapterContract):
    scripted = False

    @pytest.fixture
    def make_runtime(self, embedded):
        return lambda *_: embedded


class TestContractAsABareAdapter(AdapterContract):
    scripted = False

    @pytest.fixture
    def make_adapter(self, adapter):
        return lambda *_: adapter


def test_leaving_the_stream_stops_generation(embedded):
    endless = {"max_output_tokens": 4000, "provider_options": {"embedded": {"ignore_eos": True}}}
    with embedded.stream("Tell a story.", **endless) as events:
        assert [next(events).type for _ in range(3)] == ["start", "delta", "delta"]
    time.sleep(1)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1


def test_over_long_prompt(via, embedded):
    assert isinstance(via.stream(embedded, "word " * 9000).error, errors.ContextWindowError)


def test_folder_that_holds_no_model(tmp_path):
    with pytest.raises(errors.ConfigurationError, match=r"config\.json"):
        ModelRuntime(f"embedded:{tmp_path}").invoke("Hi")


def test_ask_without_a_model_says_so_and_shows_no_engine_log(embedded):
    embedded.invoke("Hi", max_output_tokens=1)  # The download, with its progress bar, is behind us.
    question = ["ask", "--temperature", "0", "--max-output-tokens", "20", "What is the capital of France?"]
    status, answer, said = praval(*question)
    assert status == 0 and "Paris" in answer and MODEL in said and said.count("\n") == 1
    assert on_a_terminal(*question, "--no-markdown").replace("\r", "") == said + answer
