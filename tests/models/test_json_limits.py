"""What JSON or a database cannot hold is refused at the door or stored whole, and is never sent."""

import json
import math
import sqlite3
from contextlib import closing
from typing import Annotated, Any

import anyio
import pytest
from pydantic import BaseModel, Field

from praval import Agent, ToolContext, ToolSpec, errors, tool
from praval.approvals import Approvals
from praval.models import ModelMessage, ToolCall
from praval.testing import Reply
from tests.approvals.test_approvals import approved, paused
from tests.cli.test_cli import praval
from tests.support.first_release import nested
from tests.support.speakers import say
from tests.tools.test_tools import call, results, scripted


@tool(requires_approval=True)
def put(value: Any):
    return "Stored"


def sent_strict_json(server):
    return not any(b"Infinity" in request.body or b"NaN" in request.body for request in server.requests)


def writing(value):
    """A server step with a call to `put`, whose argument is this text wherever the protocol puts it."""

    def answer(request):
        response = say(Reply(tool_calls=[call("put", value=123456789)]))(request)
        response.chunks = [
            chunk.replace(b"123456789", value.encode()) if isinstance(chunk, bytes) else chunk
            for chunk in response.chunks
        ]
        return response

    return answer


@pytest.mark.parametrize(
    ("value", "fault"),
    [("[-1e999]", "not finite"), ("[" * 150 + "]" * 150, "100 levels")],
    ids=["inf", "deep"],
)
def test_the_model_is_told_of_arguments_that_cannot_be_kept(
    server, connect, any_model, streamed, tmp_path, value, fault
):
    server.queue(writing(value), say("Sorry"), say("Again"))
    agent = Agent("a", connect(any_model), tools=[put])
    response = list(agent.stream("Hi"))[-1].response if streamed else agent.generate("Hi")
    assert response.content == "Sorry" and fault in results(response)[0]
    agent.save(tmp_path / "history.json")
    history = list(agent.history)
    agent.load(tmp_path / "history.json")
    assert agent.history == history and agent.chat("More") == "Again"
    assert sent_strict_json(server)


@pytest.mark.parametrize("value", ["NaN", "9" * 5000], ids=["nan", "huge"])
def test_the_model_is_told_of_numbers_that_are_not_json(server, connect, value):
    server.queue(writing(value), say("Sorry"))
    response = connect().invoke("Hi", tools=[put])
    assert response.messages[1].is_error and response.content == "Sorry" and sent_strict_json(server)


AWKWARD = {"nul": "a\0b", "huge": 10**4000, "deep": nested(99)}


def test_awkward_values_come_back_whole(store):
    seen = []

    @tool(requires_approval=True)
    def keep(nul: str, huge: int, deep: Any, context: ToolContext):
        seen.append(({"nul": nul, "huge": huge, "deep": deep}, context.metadata))
        return nul

    metadata = {"inf": -math.inf, "half\ud83c": "\ud83c\0", "deep": nested(199)}
    pause = paused(store, [keep], call("keep", **AWKWARD), metadata=metadata)
    [waiting] = Approvals(store).pending()
    assert waiting.tool_call.arguments == AWKWARD
    Approvals(store).approve(waiting.id, reviewer="a\0\ud83c")
    runtime = scripted("Done\0", store=store)
    assert results(runtime.resume(pause.run_id, tools=[keep])) == ["a\0b"]
    assert seen == [(AWKWARD, metadata)] and runtime.resume(pause.run_id).content == "Done\0"


@pytest.mark.parametrize("value", [nested(300), iter([1]), object(), 10**5000], ids=range(4))
def test_metadata_that_cannot_be_stored_is_refused_before_sending(value):
    with pytest.raises(errors.InvalidRequestError, match="metadata"):
        scripted().invoke("Hi", tools=[put], metadata={"value": value})


class Limit(BaseModel):
    cap: Annotated[float, Field(le=math.inf, examples=[math.nan])] = math.inf


def test_infinite_defaults_and_bounds_work_and_are_not_sent(server, connect, any_model, store):
    @tool(requires_approval=True)
    def capped(limit: Limit, floor: float = -math.inf):
        return [limit.cap, floor]

    own = ToolSpec(
        "own", "", {"type": "object", "properties": {"n": {"type": "number", "maximum": math.inf}}}
    )
    server.queue(say(Reply(tool_calls=[call("capped", limit={})])), say("Done"))
    runtime = connect(any_model, store=store)
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Hi", tools=[capped, own])
    runtime.approve(raised.value.interventions[0].id)
    assert results(runtime.resume(raised.value.run_id, tools=[capped, own])) == ['["inf","-inf"]']
    assert sent_strict_json(server)


def test_a_response_schema_with_an_infinite_default_survives_a_pause(store):
    run_id = approved(store, [put], call("put", value=1), response_schema=Limit)
    response = scripted("{}", store=store).resume(run_id, tools=[put], response_schema=Limit)
    assert response.parsed == Limit()


def test_a_response_schema_is_sent_without_infinity(server, connect):
    server.queue(say("{}"), say('{"cap": 1}'))
    assert connect().invoke("Hi", response_schema=Limit).parsed.cap == math.inf
    assert connect().invoke("Hi", response_schema=Limit.model_json_schema()).parsed == {"cap": 1}
    assert sent_strict_json(server)


@pytest.mark.parametrize(
    "fields",
    [
        {"provider_options": {"openai-chat": {"logit_bias": {"1": -math.inf}}}},
        {"provider_options": {"openai-chat": {"deep": nested(300)}}},
        {"tools": [ToolSpec("own", "", {"type": "object", "properties": {"n": {"enum": [math.nan]}}})]},
        {"response_schema": {"type": "object", "properties": {"n": {"enum": [math.nan]}}}},
    ],
)
def test_settings_that_json_cannot_hold_are_refused(server, connect, fields):
    with pytest.raises(errors.InvalidRequestError, match="JSON"):
        connect().invoke("Hi", **fields)
    assert server.requests == []


def history_with(value):
    return [
        ModelMessage(role="user", content="Hi \ud83c"),
        ModelMessage(role="assistant", tool_calls=[ToolCall(id="a", name="put", arguments={"value": value})]),
        ModelMessage(role="tool", tool_call_id="a", content="Stored"),
    ]


def test_a_callers_history_with_infinity_goes_on(server, connect, any_model, store):
    server.queue(say(Reply(tool_calls=[call("put", value=1)])), say("Done"))
    runtime = connect(any_model, store=store)
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke(history_with([math.inf, math.nan]), tools=[put])
    runtime.approve(raised.value.interventions[0].id)
    assert runtime.resume(raised.value.run_id, tools=[put]).content == "Done"
    assert sent_strict_json(server) and all(b"nan" in request.body for request in server.requests)


def test_a_history_that_is_too_deep_is_refused():
    with pytest.raises(errors.InvalidRequestError, match=r"messages\[1\]"):
        scripted().invoke(history_with(nested(300)), tools=[put])


@pytest.mark.parametrize("value", [math.nan, [math.inf], nested(150), nested(2000), 10**5000], ids=range(5))
def test_an_edit_that_cannot_be_kept_is_refused(store, value):
    [waiting] = paused(store, [put], call("put", value=1)).interventions
    with pytest.raises(errors.InvalidRequestError):
        Approvals(store).approve(waiting.id, arguments={"value": value})
    assert Approvals(store).pending() == [waiting]


@pytest.mark.anyio
async def test_a_settled_result_is_strict_json(store):
    @tool(requires_approval=True)
    async def interrupted():
        scope.cancel()
        await anyio.sleep_forever()

    run_id = await anyio.to_thread.run_sync(approved, store, [interrupted], call("interrupted"))
    runtime = scripted("Done", store=store)
    with anyio.CancelScope() as scope:
        await runtime.aresume(run_id, tools=[interrupted])
    [unknown] = await runtime.apending()
    await runtime.asettle(unknown.id, result={"mean": math.nan, "text": "\0\ud83c"})
    [settled] = results(await runtime.aresume(run_id, tools=[interrupted]))
    assert json.loads(settled) == {"mean": "nan", "text": "\0\ufffd"}


@pytest.mark.parametrize(("state", "record"), [("pending", '{"id": '), ("started", "[1]"), ("pending", "{}")])
def test_a_damaged_record_spoils_only_its_own_run(tmp_path, caplog, state, record):
    store = tmp_path / "runs.db"
    damaged, sound = (paused(store, [put], call("put", value=n)).interventions[0] for n in range(2))
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE praval_listings SET text = ? WHERE id = ?", (record, damaged.id))
        database.execute(
            "UPDATE praval_log SET records = ? WHERE records LIKE ?", (record, f"%{damaged.id}%")
        )
        if state == "started":  # Its resumer has died, so each reviewer tries to recover the run.
            database.execute("UPDATE praval_runs SET owner = 1 WHERE id = ?", (damaged.run_id,))
    runtime = scripted(store=store)
    assert runtime.pending() == [sound] and damaged.id in caplog.text
    if state == "started":
        status, listed, complaints = praval("approvals", "list", "--store", store)
        assert status == 0 and sound.id in listed and damaged.id in complaints
    runtime.approve(sound.id)
    assert runtime.resumable() == [sound.run_id]
    with pytest.raises(errors.StoreError, match="damaged"):
        runtime.reject(damaged.id)
    with pytest.raises(errors.StoreError, match="damaged"):
        runtime.resume(damaged.run_id, tools=[put])
