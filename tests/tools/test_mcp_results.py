"""An MCP server's results, failures, sessions and tool names, as a model meets them."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response

from praval import ModelRuntime, errors, tool
from praval.testing import ScriptedProvider
from praval.tools.mcp import MCPServer
from tests.support.mcp_host import Host
from tests.support.server import wait_until
from tests.tools.test_tools import call, results, scripted

LAKES = {"names": ["Orta"]}
LAKES_JSON = '{"names":["Orta"]}'
PNG = base64.b64encode(b"\x89PNG....").decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


@pytest.fixture(scope="module")
def shared_host():
    with Host().running() as host:
        yield host


@pytest.fixture
def host(shared_host):
    shared_host.reset()
    return shared_host


def text(words, *audience):
    return {"type": "text", "text": words, **({"annotations": {"audience": audience}} if audience else {})}


def shown(server, name="echo", /, **arguments):
    arguments = json.loads(json.dumps(arguments))
    return scripted(call(name, **arguments), "Done").invoke("Hi", tools=server.tools).messages[1]


def answer_calls_with(host, response):
    host.instead = lambda body: response(body) if body.get("method") == "tools/call" else None


def raw(result):
    return lambda body: JSONResponse({"jsonrpc": "2.0", "id": body["id"], "result": result})


def test_structured_content_reaches_the_model_once(host):
    pretty = json.dumps(LAKES, indent=2)
    cases = [
        ([], LAKES, LAKES_JSON),
        ([text(pretty)], LAKES, pretty),
        ([text("Found 1.")], LAKES, f"Found 1.\n{LAKES_JSON}"),
        ([text("Found 1."), text(pretty)], LAKES, f"Found 1.\n{pretty}"),
        ([text(f"Found: {pretty}.")], LAKES, f"Found: {pretty}."),
        ([text('{"names": []}')], LAKES, f'{{"names": []}}\n{LAKES_JSON}'),
        ([text(pretty, "user")], LAKES, LAKES_JSON),
        ([text("Orta")], {"result": "Orta"}, "Orta"),
        ([text("7")], {"result": 7}, "7"),
        ([text("7")], {"depth": 7}, '7\n{"depth":7}'),
        ([text("Orta"), text('{"a": 1}')], {"result": ["Orta", {"a": 1}]}, 'Orta\n{"a": 1}'),
        ([IMAGE], LAKES, LAKES_JSON),
        ([IMAGE], {"content": [IMAGE]}, ""),
    ]
    with MCPServer(host.url) as server:
        for content, structured, expected in cases:
            message = shown(server, result={"content": content, "structuredContent": structured})
            assert message.text == expected
            assert len(message.media) == content.count(IMAGE)


def test_blocks_for_the_user_do_not_reach_the_model(host):
    private = [text("Screen", "user"), IMAGE | {"annotations": {"audience": ["user"]}}]
    with MCPServer(host.url) as server:
        content = [*private, text("Both", "user", "assistant"), text("Anyone")]
        assert shown(server, result={"content": content}).content == "Both\nAnyone"
        assert "for the user alone" in shown(server, result={"content": private}).content
        copied = {"content": private, "structuredContent": {"result": private}}
        assert "for the user alone" in shown(server, result=copied).content


def test_error_result_keeps_its_details(host):
    failure = {"content": [text("No."), text("Screen", "user"), IMAGE], "structuredContent": {"code": 7}}
    with MCPServer(host.url) as server:
        message = shown(server, result=failure | {"isError": True})
    assert message.is_error
    assert message.text == 'No.\n[The error came with image/png, which is not shown.]\n{"code":7}'


def test_result_that_misses_its_output_schema_is_still_a_result(host):
    title = {"type": "string", "pattern": "^(a|aa)+$"}
    host.tools = [{"name": "echo", "outputSchema": {"type": "object", "properties": {"title": title}}}]
    with MCPServer(host.url) as server:
        assert shown(server, result={"content": [text("Orta")]}).content == "Orta"
        unfit = {"title": "a" * 80 + "!"}
        message = shown(server, result={"content": [text("Orta")], "structuredContent": unfit})
    assert message.text.startswith("Orta") and not message.is_error


def test_resources_and_media(host):
    def resource(**fields):
        return {"type": "resource", "resource": {"uri": "file:///notes/a", **fields}}

    link = {"type": "resource_link", "uri": "file:///b", "name": "b", "icons": [{"src": "data:,icon"}]}
    large = base64.b64encode(b"\x89PNG" + bytes(1_200_000)).decode()
    content = [
        resource(text="Words"),
        link,
        IMAGE | {"data": "not base64!"},
        IMAGE | {"mimeType": "image/jpeg"},
        IMAGE | {"data": large},
        {"type": "audio", "data": PNG.replace("i", "a"), "mimeType": "audio/wav"},
        resource(blob="AAEC"),
    ]
    with MCPServer(host.url) as server:
        message = shown(server, result={"content": content})
    uri, words, linked, unreadable = message.text.splitlines()
    assert (uri, words) == ("file:///notes/a:", "Words")
    assert json.loads(linked) == {"type": "resource_link", "uri": "file:///b", "name": "b"}
    assert "cannot be read" in unreadable
    assert [(part.type, part.mime_type) for part in message.media] == [
        *[("image", "image/png")] * 2,
        ("audio", "audio/wav"),
        ("file", "application/octet-stream"),
    ]


def test_result_that_bends_the_protocol_is_read(host):
    with MCPServer(host.url) as server:
        for result, expected in [
            ({"content": []}, "null"),
            ({"structuredContent": LAKES}, LAKES_JSON),
            ({"content": [text("Found")], "structuredContent": [1]}, "Found\n[1]"),
            ({"content": [text("Found"), {"type": "chart", "x": 1}]}, 'Found\n{"type":"chart","x":1}'),
        ]:
            answer_calls_with(host, raw(result))
            message = shown(server)
            assert message.content == expected and not message.is_error


def test_arguments_are_checked_and_arrive_as_written(host):
    properties = {"title": {"pattern": "^(a|aa)+$"}, "at": {"format": "date-time"}}
    host.tools = [{"name": "echo", "inputSchema": {"type": "object", "properties": properties}}]
    odd = {"self": 1, "from": None, "a-b c": 2, "": 3, "at": "2026-01-01T09:00:00"}
    with MCPServer(host.url) as server:
        assert "took too long" in shown(server, title="a" * 80 + "!").text
        assert not shown(server, **odd).is_error
    assert host.ran == [odd]


@pytest.mark.slow
@pytest.mark.parametrize("status", [404, 400])
def test_expired_session_is_replaced_once_for_all_its_calls(via, host, status):
    host.expired_status = status
    with MCPServer(host.url) as server:
        for opened in (2, 3):
            host.sessions.clear()
            host.ran.clear()
            runtime = scripted([call("echo", n=n) for n in range(5)], "Done")
            assert results(via.invoke(runtime, tools=server.tools)) == ["echo"] * 5
            assert sorted(arguments["n"] for arguments in host.ran) == list(range(5))
            assert host.opened == opened


def test_call_in_flight_outlives_its_session(host):
    with MCPServer(host.url) as server, ThreadPoolExecutor() as pool:
        slow = pool.submit(shown, server, wait=True)
        assert wait_until(lambda: host.ran)
        host.sessions.clear()
        assert shown(server).text == "echo"
        host.release.set()
        assert slow.result().text == "echo"
    assert host.ran == [{"wait": True}, {}]


def test_session_that_cannot_be_replaced_is_tried_again_at_the_next_call(host):
    with MCPServer(host.url) as server:
        host.sessions.clear()
        host.instead = lambda body: PlainTextResponse("Starting", 503)
        assert "did not run" in shown(server).text
        answer_calls_with(host, lambda body: PlainTextResponse("Gone", 404))
        assert "did not run" in shown(server).text and host.opened == 2
        host.instead = None
        assert shown(server).text == "echo"
    assert host.ran == [{}]


@pytest.mark.parametrize(
    ("response", "may_have_run"),
    [
        (PlainTextResponse("Who are you?", 401), False),
        (PlainTextResponse("Slow down", 429), False),
        (JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -32602, "message": "No"}}), False),
        (HTMLResponse("Gateway timeout", 504), True),
        (HTMLResponse("Welcome"), True),
        (Response(status_code=202), True),
        (Response('{"jsonrpc": "2.', media_type="application/json"), True),
        (Response(": ping\n\n", media_type="text/event-stream"), True),
    ],
)
def test_only_a_call_that_may_have_run_has_an_unknown_outcome(host, response, may_have_run):
    arrived = []
    with MCPServer(host.url) as server:
        answer_calls_with(host, lambda body: arrived.append(body) or response)
        first, _ = results(scripted(call("echo"), call("echo"), "Done").invoke("Hi", tools=server.tools))
    assert ("outcome unknown" in first) == may_have_run
    assert len(arrived) == (1 if may_have_run else 2)


def test_call_to_a_server_that_is_gone_did_not_run():
    with Host().running() as host:
        with MCPServer(host.url) as server:
            host.stop()
            assert shown(server).text == "The MCP server cannot be reached. The call did not run."
        assert shown(server).text == "The MCP server is not connected. The call did not run."


def test_names_that_collide_are_all_usable_in_any_order(host):
    long = "x" * 64
    listed = [f"{long}_read", f"{long}_write", "a.b", "a/b", "a_b", "c.d", "9" * 70, "c.d"]
    mappings = []
    for order in (listed, listed[::-1]):
        host.tools = [{"name": name} for name in order]
        with MCPServer(host.url) as server:
            mappings.append({shown(server, made.name).text: made.name for made in server.tools})
    names = mappings[0]
    assert names == mappings[1] and names.keys() == set(listed)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in names.values())
    # Paused runs hold these, so they may never change.
    assert [names["a_b"], names["c.d"], names["9" * 70]] == ["a_b", "c_d", "_" + "9" * 63]
    assert names["a.b"] == "a_b_2e7336dc"


def test_formats_are_left_to_the_server(host):
    arguments = {"duration": "-PT1.5S", "uri": "https://example.com/Köln", "time": "10:30", "uuid": "a1"}
    properties = {name: {"type": "string", "format": name} for name in arguments}
    host.tools = [{"name": "echo", "inputSchema": {"type": "object", "properties": properties}}]
    with MCPServer(host.url) as server:
        assert shown(server, **arguments).text == "echo"
        assert shown(server, duration=5).is_error
    assert host.ran == [arguments]


def approved(runtime, tools):
    with pytest.raises(errors.InterventionRequired) as pause:
        runtime.invoke("Hi", tools=tools)
    runtime.approve(pause.value.interventions[0].id)
    return pause.value.run_id


@pytest.mark.slow
@pytest.mark.parametrize("later", [["files.delete", "files_delete"], ["files/delete"]])
def test_resume_notices_that_a_name_means_another_tool(via, host, store, later):
    runtime = ModelRuntime(ScriptedProvider(call("files_delete"), "Done"), store=store)
    host.tools = [{"name": "files.delete"}]
    with MCPServer(host.url, requires_approval=True) as server:
        run_id = approved(runtime, server.tools)

    host.tools = [{"name": name} for name in later]
    with (
        MCPServer(host.url) as server,
        pytest.raises(errors.InvalidRequestError, match=r"meant 'files\.delete'"),
    ):
        via.call(runtime, "resume", run_id, tools=server.tools)
    assert host.ran == []

    host.tools = [{"name": "files.delete"}, {"name": "files.list"}]
    with MCPServer(host.url) as server:
        assert results(via.call(runtime, "resume", run_id, tools=server.tools)) == ["files.delete"]


def test_run_with_no_record_of_the_servers_names_resumes_only_on_a_name_without_rivals(host, tmp_path):
    # The first release stored an MCP tool just as a function is stored.
    local = tool(name="files_delete", requires_approval=True)(lambda: None)
    runtime = ModelRuntime(ScriptedProvider(call("files_delete"), "Done"), store=tmp_path / "db")
    run_id = approved(runtime, [local])

    listed = [
        {"name": name, "inputSchema": local.spec.parameters} for name in ("files.delete", "files_delete")
    ]
    host.tools = listed
    with MCPServer(host.url) as server, pytest.raises(errors.InvalidRequestError, match="may have meant"):
        runtime.resume(run_id, tools=server.tools)
    host.tools = listed[:1]
    with MCPServer(host.url) as server:
        assert results(runtime.resume(run_id, tools=server.tools)) == ["files.delete"]


@pytest.mark.parametrize("status", [401, 403, 500])
def test_refusal_to_connect_gives_its_status(host, status):
    host.instead = lambda body: PlainTextResponse("No", status)
    with pytest.raises(errors.ConfigurationError, match=f"HTTP {status}") as raised, MCPServer(host.url):
        pass
    assert ("headers=" in str(raised.value)) == (status != 500)
