"""A recording takes the answers of a batch by the same rules as any others."""

import pytest

from praval.errors import CacheError, StructuredOutputError
from praval.testing import Reply, recording
from tests.bulk.jobs import prompts, said

pytestmark = pytest.mark.slow


def test_a_replay_repeats_the_mistakes_in_a_batch(new_account, tmp_path):
    account = new_account(answer=lambda entry: "No JSON" if entry.prompt == "row 1" else '{"stars": 1}')
    schema = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}
    for job in ("recorded", "replayed"):
        with recording(tmp_path / "batch.sqlite3", record=job == "recorded") as cache:
            results = account.run(prompts(2), account.runtime(cache=cache), job=job, response_schema=schema)
        assert said(results) == ['{"stars": 1}', StructuredOutputError]
    account.require_each_once(2)


def test_a_cut_answer_in_a_batch_fails_the_recording(new_account, tmp_path):
    account = new_account(answer=lambda entry: Reply("The to", finish_reason="length"))
    with (
        pytest.raises(CacheError, match="ended with 'length'"),
        recording(tmp_path / "batch.sqlite3", record=True) as cache,
    ):
        account.run(prompts(1), account.runtime(cache=cache))
