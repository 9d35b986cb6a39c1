"""Hosted tools and what they give, beside function tools, hooks, wrappers, agents and the store."""

import pickle
from contextlib import aclosing

import pytest

from praval import (
    Agent,
    CodeExecution,
    ContentPart,
    ModelMessage,
    ModelResponse,
    ModelRuntime,
    Reask,
    ToolPolicy,
    WebSearch,
    errors,
    tool,
)
from praval.models import CitationEvent, DeltaEvent, HostedCall, event_from_json
from praval.providers import Wrapper
from praval.testing import Reply, ScriptedProvider
from tests.hosted.samples import (
    CITATION,
    EVENT_TYPES,
    IMAGE,
    NO_OUTPUTS,
    OUTPUTS,
    SEARCH,
    TEXT,
    UNKNOWN,
    outputs_of,
    rich,
)
from tests.shaping.helpers import call, hooks, scripted
from tests.support.interfaces import SYNC

UNPLACED = CITATION.model_copy(update={"start": None, "end": None})


def stock():
    return "Seven"


@tool(requires_approval=True)
def refund():
    return "Refunded"


def output_kinds(events):
    return [event.type for event in events if event.type in EVENT_TYPES]


def test_the_response_and_its_message_have_every_output(via, streamed):
    runtime, model = scripted(rich())
    response = via.answer(runtime, streamed, tools=[WebSearch(max_uses=2)])
    assert outputs_of(response) == outputs_of(response.messages[0]) == OUTPUTS
    assert response.content[CITATION.start : CITATION.end] == "vydry 🦦"
    assert (response.tool_calls, response.finish_reason) == ([], "stop")
    assert model.requests[0].tools == [WebSearch(max_uses=2)]


def test_outputs_survive_json_and_pickles():
    streamed = SYNC.stream(scripted(rich())[0])
    response = streamed.response
    assert output_kinds(streamed.events) == EVENT_TYPES
    assert outputs_of(ModelResponse.model_validate_json(response.model_dump_json())) == OUTPUTS
    assert outputs_of(ModelMessage(**response.messages[0].model_dump())) == OUTPUTS
    assert outputs_of(pickle.loads(pickle.dumps(response))) == OUTPUTS
    for event in streamed.events[:-1]:
        assert event_from_json(event.to_json()) == event


def test_a_run_has_the_outputs_of_all_its_turns_and_the_offsets_of_the_last(via):
    last = Reply(TEXT, citations=[CITATION])
    runtime, _ = scripted(rich(tool_calls=[call("stock")]), last)
    response = via.invoke(runtime, tools=[stock, WebSearch()])
    assert outputs_of(response) == ([UNPLACED, CITATION], [IMAGE], [SEARCH], [], [UNKNOWN])


def test_what_a_hook_refused_is_not_among_the_runs_media(store):
    def no_images(step, response):
        if response.media:
            raise Reask("No images.")

    runtime, _ = scripted(rich(), "Words.", store=store)
    response = runtime.invoke("Hi", hooks=[hooks(after_step=no_images)], run_id="r")
    stored = runtime.export_run("r").response
    assert outputs_of(response) == outputs_of(stored) == ([], [], [SEARCH], [], [])


def test_an_image_outlives_the_correction_of_the_json_beside_it():
    runtime, _ = scripted(Reply("Here.", media=[IMAGE]), '{"n": 1}')
    assert runtime.invoke("Hi", response_schema={"type": "object"}).media == [IMAGE]


def test_a_hook_cannot_edit_the_outputs_in_place():
    runtime, _ = scripted(rich())
    with pytest.raises(errors.HookError, match="changed the response"):
        runtime.invoke("Hi", hooks=[hooks(after_step=lambda step, response: response.media.clear())])


def test_a_cut_turn_leaves_its_outputs_and_those_before_it_in_partial():
    second = HostedCall(id="ws_2", name="web_search")
    runtime, _ = scripted(rich(tool_calls=[call("stock")]), Reply("So", hosted_calls=[second], cut=True))
    partial = SYNC.stream(runtime, tools=[stock, WebSearch()]).error.partial
    assert (partial.hosted_calls, partial.media) == ([SEARCH, second], [IMAGE])


def test_a_models_call_by_a_hosted_tools_name_is_an_unknown_tool():
    runtime, _ = scripted(call("web_search"), "Sorry.")
    result = runtime.invoke("Hi", tools=[stock, WebSearch()]).messages[1]
    assert result.is_error and "stock" in result.text


@pytest.mark.parametrize(
    ("reply", "field"),
    [
        (Reply(media=[IMAGE]), "media"),
        (Reply(hosted_calls=[SEARCH]), "hosted_calls"),
        (Reply(" ", unknown_content=[UNKNOWN]), "unknown_content"),
    ],
)
def test_a_string_is_never_given_for_an_answer_without_words(via, reply, field):
    with pytest.raises(errors.IncompleteAnswerError, match=f"partial.{field}") as caught:
        via.call(scripted(reply)[0], "generate_text", "Draw.")
    assert getattr(caught.value.partial, field) == list(getattr(reply, field))


def test_an_agent_keeps_an_answer_of_media_alone():
    agent = Agent("painter", model=ScriptedProvider(Reply(media=[IMAGE]), "Blue."))
    with pytest.raises(errors.IncompleteAnswerError, match="media"):
        agent.chat("Draw.")
    assert agent.chat("Which colour?") == "Blue."
    assert agent.history[1].media == [IMAGE]


def test_a_policy_denies_a_hosted_tool_by_its_name():
    runtime, model = scripted("Fine.", tool_policy=ToolPolicy(deny=["web_*"]))
    runtime.invoke("Hi", tools=[WebSearch(), CodeExecution()])
    assert model.requests[0].tools == [CodeExecution()]


def test_a_hosted_tool_that_would_need_approval_is_refused():
    runtime, model = scripted("Fine.", tool_policy=ToolPolicy(requires_approval=["*"]))
    with pytest.raises(errors.InvalidRequestError, match="without asking"):
        runtime.invoke("Hi", tools=[WebSearch()])
    assert model.requests == []


def test_a_hook_takes_a_hosted_tool_from_a_step():
    def only_at_first(step):
        tools = [one for one in step.request.tools if step.number == 1 or one.name != "web_search"]
        return step.replace(tools=tools)

    runtime, model = scripted(call("stock"), "Seven.")
    runtime.invoke("Hi", tools=[stock, WebSearch()], hooks=[hooks(before_step=only_at_first)])
    assert [[one.name for one in sent.tools] for sent in model.requests] == [
        ["stock", "web_search"],
        ["stock"],
    ]


def test_a_turn_that_is_withheld_shows_none_of_its_outputs(via, store):
    def no_images(step, response):
        if response.media:
            raise Reask("No images.")

    guard = hooks(after_step=no_images, holds_output=True)
    runtime, _ = scripted(rich(), "Words.", store=store)
    streamed = via.stream(runtime, hooks=[guard], run_id="r")
    assert outputs_of(streamed.response) == NO_OUTPUTS
    assert output_kinds(streamed.events) == output_kinds(event for _, event in runtime.follow("r")) == []


def test_a_stored_run_gives_its_outputs_to_readers_and_to_a_second_call(store):
    runtime, model = scripted(rich(), store=store)
    runtime.invoke("Hi", tools=[WebSearch()], run_id="r")
    told = list(runtime.follow("r"))
    assert output_kinds(event for _, event in told) == EVENT_TYPES
    assert outputs_of(told[-1][1].response) == OUTPUTS
    for place, (cursor, _) in enumerate(told):
        assert [event for _, event in runtime.follow("r", after=cursor)] == [e for _, e in told[place + 1 :]]

    again = SYNC.stream(runtime, tools=[WebSearch()], run_id="r")
    assert output_kinds(again.events) == EVENT_TYPES and outputs_of(again.response) == OUTPUTS
    assert len(model.requests) == 1


def paused_with_a_search(store):
    runtime, _ = scripted(rich(tool_calls=[call("refund")]), store=store)
    search = WebSearch(allowed_domains=["zoo.example"], location={"country": "CZ"})
    with pytest.raises(errors.InterventionRequired) as pause:
        runtime.invoke("Hi", tools=[search, refund])
    runtime.approve(pause.value.interventions[0].id, reviewer="ann")
    return pause.value.run_id, search


def test_a_resume_has_the_runs_hosted_tools_and_outputs(store):
    run_id, search = paused_with_a_search(store)
    runtime, model = scripted("Done.", store=store)
    response = runtime.resume(run_id, tools=[refund])
    assert search in model.requests[0].tools
    assert outputs_of(model.requests[0].messages[1]) == OUTPUTS
    assert (response.citations, response.media) == ([UNPLACED], [IMAGE])


@pytest.mark.parametrize(
    ("options", "given"),
    [({"tool_policy": ToolPolicy(deny=["web_search"])}, []), ({}, [WebSearch(max_uses=1)])],
)
def test_a_resume_never_overrules_a_change_to_a_hosted_tool(store, options, given):
    run_id, _ = paused_with_a_search(store)
    runtime, model = scripted("Done.", store=store, **options)
    with pytest.raises(errors.InvalidRequestError, match="'web_search' is denied, or has other options"):
        runtime.resume(run_id, tools=[refund, *given])
    runtime.resume(run_id, tools=[refund, *given], accept_changed_tools=True)
    assert model.requests[0].tools[1:] == given


@pytest.mark.parametrize(
    ("url", "is_stored"),
    [
        ("https://a-very-long-name-of-a-host.example/v1/mcp", True),
        ("https://mcp.example/mcp?key=CANARY", False),
        ("https://ann:CANARY@mcp.example/mcp", False),
        ("https://mcp.example/s/CANARY0123456789abcdef/mcp", False),
    ],
)
def test_an_address_that_may_hold_a_key_is_not_stored(tmp_path, url, is_stored):
    options = {"scripted": {"tools": [{"type": "mcp", "server_url": url}]}}
    runtime, model = scripted("Fine.", store=tmp_path / "runs.db")
    runtime.invoke("Hi", provider_options=options, run_id="r")
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*") if path.is_file())
    assert (url.encode() in on_disk) == is_stored
    assert url not in repr(model.requests)


def test_a_run_id_tells_one_upload_from_another(store):
    def about(file_id):
        part = ContentPart(type="file", file_id=file_id, held_by="scripted", mime_type="application/pdf")
        return [{"role": "user", "content": ["Read it.", part]}]

    runtime, _ = scripted("One.", store=store)
    runtime.invoke(about("file-1"), run_id="r")
    with pytest.raises(errors.InvalidRequestError):
        runtime.invoke(about("file-2"), run_id="r")


def test_a_tool_may_return_the_parts_of_an_answer():
    def research():
        return scripted(rich(logprobs=[]))[0].invoke("Look.").messages[0].content

    result = scripted(call("research"), "Done.")[0].invoke("Hi", tools=[research]).messages[1]
    assert result.media == [IMAGE] and CITATION.url in result.text and TEXT in result.text


class Redacting(Wrapper):
    async def ainvoke(self, request):
        response = await super().ainvoke(request)
        return response.model_copy(update={"content": response.content.replace("vydry", "*")})

    async def astream(self, request):
        async with aclosing(super().astream(request)) as events:
            async for event in events:
                yield DeltaEvent(event.delta.replace("vydry", "*")) if event.type == "delta" else event


def test_a_wrapper_passes_every_output_on(streamed):
    response = SYNC.answer(ModelRuntime(Wrapper(ScriptedProvider(rich()))), streamed, tools=[WebSearch()])
    assert outputs_of(response) == OUTPUTS


def test_text_that_a_wrapper_has_edited_has_no_offsets_and_no_tokens(streamed):
    response = SYNC.answer(ModelRuntime(Redacting(ScriptedProvider(rich()))), streamed)
    assert (response.citations, response.logprobs) == ([UNPLACED], [])
    assert "vydry" not in response.model_dump_json()


@pytest.mark.parametrize(("wrapper", "told"), [(Wrapper, CITATION), (Redacting, UNPLACED)])
def test_a_citations_event_has_only_offsets_that_hold(wrapper, told):
    streamed = SYNC.stream(ModelRuntime(wrapper(ScriptedProvider(rich()))))
    assert [event.citation for event in streamed.of("citation")] == [told]
    assert sorted(output_kinds(streamed.events)) == sorted(EVENT_TYPES)


def test_outputs_that_an_adapter_gives_only_in_events_pass_a_wrapper():
    class Streaming:
        async def astream(self, request):
            yield TEXT
            yield CitationEvent(CITATION)

    assert SYNC.stream(ModelRuntime(Wrapper(Streaming()))).response.citations == [CITATION]


class Whole:
    def invoke(self, request):
        return ModelResponse(content=TEXT, citations=[CITATION], media=[IMAGE])


@pytest.mark.parametrize("adapter", [Whole(), Wrapper(Whole())], ids=["bare", "wrapped"])
def test_an_adapters_whole_response_is_told_in_events(adapter):
    streamed = SYNC.stream(ModelRuntime(adapter, downgrade="emulate"))
    assert output_kinds(streamed.events) == ["media", "citation"]
    assert streamed.response.messages[0].citations == [CITATION]
