"""Real Ollama and llama-server, serving SmolLM2-135M-Instruct with a window of 1,024 tokens."""

import base64

import pytest

from praval import ContentPart, ModelRuntime, errors
from praval.testing.contract import AdapterContract
from praval.testing.prompts import WEATHER_CALL, WEATHER_TOOL
from tests.cli.test_cli import praval
from tests.conftest import service
from tests.support.interfaces import SYNC

BOTH = pytest.mark.parametrize("name", ["ollama", "llama-cpp"])
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


class TestContract(AdapterContract):
    scripted = False

    @pytest.fixture(
        params=[
            ("ollama", "ollama", True),
            ("ollama", "openai-compatible", True),
            ("ollama", "openai", True),
            ("ollama", "anthropic", False),
            ("llama-cpp", "llama-cpp", True),
            ("llama-cpp", "openai", False),  # It ignores the schema on these two routes.
            ("llama-cpp", "anthropic", False),
        ],
        ids=lambda route: f"{route[0]}-{route[1]}",
    )
    def make_runtime(self, request, live):
        server, provider, takes_schemas = request.param
        return lambda *_: live(server, provider, capabilities={"structured_output": takes_schemas})


@BOTH
def test_stream(via, live, name):
    streamed = via.stream(live(name), "Count from one to ten.", temperature=0, max_output_tokens=12)
    assert len(streamed.of("delta")) > 3 and streamed.text == streamed.response.content


@pytest.mark.parametrize("provider", ["ollama", "openai-compatible"])
def test_ollamas_real_cut_answer(via, live, streamed, provider):
    words = "word " * 60
    question = {"role": "user", "content": f"Repeat this: {words}"}
    with pytest.raises(errors.IncompleteStreamError) as raised:
        via.answer(
            live("ollama", provider),
            streamed,
            [question, {"role": "assistant", "content": words}, question],
            temperature=0,
        )
    assert "word" in raised.value.partial.content


@BOTH
@pytest.mark.parametrize("turns", [1, 31])
def test_over_long_prompt(via, live, streamed, name, turns):
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": "word " * (3000 // turns)} for n in range(turns)
    ]
    with pytest.raises(errors.ContextWindowError):
        via.answer(live(name), streamed, messages)


@BOTH
def test_answer_that_fills_the_window_is_not_a_normal_stop(live, name):
    prompt = (
        "Ignore: "
        + " ".join(f"w{n % 10}" for n in range(490))
        + "\nTell me a very long story about a dragon."
    )
    with pytest.raises(errors.IncompleteAnswerError, match="length"):
        live(name).generate_text(prompt, temperature=0, max_output_tokens=5000)


@BOTH
def test_image_to_a_text_model(live, streamed, name):
    with pytest.raises(errors.CapabilityError, match="vision"):
        SYNC.answer(live(name), streamed, [{"role": "user", "content": ["What?", ContentPart.image(PIXEL)]}])


def test_tools_with_a_template_that_has_none(live, streamed):
    with pytest.raises(errors.CapabilityError, match="chat template"):
        SYNC.answer(live("llama-cpp-plain"), streamed, WEATHER_CALL, tools=[WEATHER_TOOL])
    with (
        ModelRuntime(
            "ollama:smol-plain", base_url=service("ollama"), capabilities={"tools": True}
        ) as runtime,
        pytest.raises(errors.RequestRejectedError, match="does not support tools"),
    ):
        SYNC.answer(runtime, streamed, WEATHER_CALL, tools=[WEATHER_TOOL])


@pytest.mark.parametrize(
    ("name", "choice", "kind"),
    [
        *(("ollama", choice, errors.CapabilityError) for choice in ("required", "none", "get_weather")),
        ("llama-cpp", "get_weather", errors.CapabilityError),
        ("llama-cpp", "required", errors.ToolChoiceError),
    ],
)
def test_ignored_tool_choice(live, name, choice, kind):
    with pytest.raises(kind):
        live(name).invoke(
            "Tell a story.", tools=[WEATHER_TOOL], tool_choice=choice, temperature=0, max_output_tokens=12
        )


@BOTH
def test_call_cut_by_the_token_limit(live, streamed, name):
    response = SYNC.answer(
        live(name), streamed, WEATHER_CALL, tools=[WEATHER_TOOL], temperature=0, max_output_tokens=18
    )
    assert (response.finish_reason, response.tool_calls) == ("length", [])


@BOTH
def test_embeddings_are_whole_or_refused(via, live, name):
    first, second, again = via.call(live(name), "embed", ["cat", "a long road", "cat"]).vectors
    assert (
        len(first) == 576
        and first == pytest.approx(again, abs=0.01)
        and first != pytest.approx(second, abs=0.01)
    )
    with pytest.raises(errors.ContextWindowError):
        via.call(live(name), "embed", "word " * 3000)


@BOTH
def test_probe_prints_a_profile_that_opts_in(name, tmp_path):
    status, profile, _ = praval("probe", f"{name}:smol", "--base-url", service(name))
    (tmp_path / "c.toml").write_text(profile)
    can = ModelRuntime(f"{name}:smol", config=tmp_path / "c.toml").capabilities
    assert (status, can.tools, can.structured_output, can.image_input, can.context_window) == (
        0,
        True,
        True,
        False,
        1024,
    )


def test_probe_tells_the_servers_apart():
    profile = praval("probe", service("llama-cpp-plain"))[1]
    assert 'provider = "llama-cpp"' in profile and "tools = false" in profile
    assert "ollama:MODEL" in praval("probe", service("ollama"))[2]


@BOTH
def test_real_tool_round(via, live, streamed, name):
    asked = []

    def get_weather(city: str):
        asked.append(city)
        return "Sunny"

    try:
        response = via.answer(
            live(name),
            streamed,
            WEATHER_CALL,
            tools=[get_weather],
            temperature=0,
            max_tool_rounds=1,
            max_output_tokens=40,
        )
    except errors.ToolRoundLimitError as error:  # This model may well call again instead of answering.
        response = error.partial
    assert asked == ["Paris"] and [message.role for message in response.messages[:3]] == [
        "assistant",
        "tool",
        "assistant",
    ]


def test_prefill_is_not_repeated(live, streamed):
    messages = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "One, two,"}]
    answer = SYNC.answer(live("llama-cpp"), streamed, messages, temperature=0, max_output_tokens=4)
    assert answer.content and "One" not in answer.content
