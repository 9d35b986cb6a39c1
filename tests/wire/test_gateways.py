"""However a gateway wraps and delivers a reply, a whole answer is whole and a cut one is cut."""

import itertools
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from praval import Retry, Timeouts, errors
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json
from tests.support.speakers import render

ONCE = Retry(attempts=1)
TEXT = "One {two} é"
BOM = b"\xef\xbb\xbf"
EMPTY_ERRORS = [b"null", b"{}", b'""', b"false", b'{"message": "", "code": null}']


def body_for(request, *, stream):
    path = request.path.replace("streamGenerate", "generate")
    chunks = render(Reply(TEXT), path, {"stream": stream}).chunks
    return b"".join(chunk for chunk in chunks if isinstance(chunk, bytes))


def events_of(stream):
    return re.findall(rb"^(?:data: )?(\{.*)$", stream, re.MULTILINE)


def with_error(value):
    return lambda body: re.sub(rb'(?m)^(data: )?\{"', rb'\1{"error": %s, "' % value, body)


def pretty(body):
    return json.dumps(json.loads(body), indent=2).encode()


ANY_BODY = {
    "byte order mark": lambda body: BOM + body,
    "spaces first": lambda body: b" \n\r\n   " + body,
    "comments first": lambda body: b": PROCESSING\n\n: PROCESSING\n\n" + body,
    "comment last": lambda body: body + b"\n: done\n\n",
    "marker last": lambda body: body + b"data: [DONE]\n\n",
    "no line end": bytes.rstrip,
    **{f"error is {value}": with_error(value) for value in EMPTY_ERRORS},
}
WHOLE_BODY = {
    "pretty": pretty,
    "blank lines inside": lambda body: pretty(body).replace(b"\n", b"\r\n\r\n"),
    "in a list": lambda body: b"[" + body + b"]",
    "empty objects first": lambda body: b"{}\n{}\n" + body,
}
STREAM = {
    "cr": lambda body: body.replace(b"\n", b"\r"),
    "no blank lines": lambda body: body.replace(b"\n\n", b"\n"),
    "spaces between events": lambda body: body.replace(b"\n\n", b"\n \n  "),
    "no space after the colon": lambda body: body.replace(b"data: ", b"data:"),
    "field named twice": lambda body: body.replace(b"data: ", b"data: data: "),
    "only data lines": lambda body: b"".join(b"data: %s\n\n" % event for event in events_of(body)),
    "keep-alives as data": lambda body: body.replace(b"\n\n", b"\n\ndata: null\n\ndata: : ping\n\n"),
    "quoted marker": lambda body: body.replace(b"[DONE]", b'"[DONE]" '),
    "bare marker": lambda body: body.replace(b"data: [DONE]", b"[DONE]"),
}
GATHERED = {
    "one to a line": lambda body: b"\n".join(events_of(body)),
    "as a list": lambda body: b"[" + b",\r\n".join(events_of(body)) + b"]",
}


@pytest.mark.parametrize("answers_with_a_stream", [False, True])
@pytest.mark.parametrize("end", ["clean", "drop"])
def test_whole_answer_is_whole(server, connect, any_model, streamed, answers_with_a_stream, end):
    runtime = connect(any_model, retry=ONCE, downgrade="emulate")
    bends = ANY_BODY | (STREAM | GATHERED if answers_with_a_stream else WHOLE_BODY)
    for name, bend in bends.items():
        if (name, any_model, streamed) == ("empty objects first", "ollama:test", True):
            continue  # Its stream is one object to a line, and each must be an event.

        def bent(request, bend=bend):
            body = bend(body_for(request, stream=answers_with_a_stream))
            return Response([body], headers={"content-type": "text/plain"}, end=end)

        server.queue(bent)
        response = SYNC.answer(runtime, streamed)
        assert (response.content, response.finish_reason, response.usage.total_tokens) == (
            TEXT,
            "stop",
            15,
        ), name


@pytest.mark.parametrize("end", ["drop", "reset", "hang"])
def test_whole_json_stands_when_the_body_never_ends(via, server, connect, end):
    server.queue(lambda request: Response([body_for(request, stream=False), 0.05], end=end))
    assert via.invoke(connect(timeouts=Timeouts(idle=0.1))).content == TEXT
    assert len(server.requests) == 1


@pytest.mark.parametrize("end", ["clean", "drop"])
def test_every_prefix_of_a_json_body_is_cut(server, connect, end):
    message = {"content": TEXT, "refusal": None}
    whole = json.dumps({"choices": [{"finish_reason": "stop", "message": message}], "x": [True, -1.5e-7]})
    runtime = connect(retry=ONCE)
    for length in range(len(whole)):
        server.queue(Response([whole[:length].encode()], end=end))
        with pytest.raises(errors.IncompleteStreamError):
            runtime.invoke("Hi")


@pytest.mark.parametrize("end", ["clean", "drop"])
def test_cut_stream_is_cut_in_every_wrapping(server, connect, any_model, streamed, end):
    runtime = connect(any_model, retry=ONCE, downgrade="emulate")
    bends = {
        **STREAM,
        "one to a line": GATHERED["one to a line"],
        "list": lambda b: GATHERED["as a list"](b)[:-1],
    }
    for bend in bends.values():

        def cut(request, bend=bend):
            body = body_for(request, stream=True)
            return Response([bend(body[: body.index(b"\n", body.index(b" {two}"))] + b"\n\n")], end=end)

        server.queue(cut)
        with pytest.raises(errors.IncompleteStreamError):
            SYNC.answer(runtime, streamed)


@pytest.mark.slow
@settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    padding=st.lists(st.sampled_from([BOM, b" ", b"\n", b"\r\n", b": wait\n", b": data: {\r\r"]), max_size=5),
    cuts=st.lists(st.integers(0, 40), max_size=4),
    asks_for_a_stream=st.booleans(),
    gets_a_stream=st.booleans(),
    model=st.sampled_from(["openai-chat:test", "anthropic:test", "ollama:test"]),
)
def test_padding_and_pieces_change_nothing(
    server, connect, padding, cuts, asks_for_a_stream, gets_a_stream, model
):
    def in_pieces(request):
        body = b"".join(padding) + body_for(request, stream=gets_a_stream)
        edges = [0, *sorted(cuts), len(body)]
        return Response([step for a, b in itertools.pairwise(edges) for step in (body[a:b], 0.001)])

    server.default = in_pieces
    assert SYNC.answer(connect(model, retry=ONCE, downgrade="emulate"), asks_for_a_stream).content == TEXT


def test_embeddings_are_read_alike(server, connect):
    body = json.dumps({"data": [{"index": 0, "embedding": [0.5]}], "error": {"message": ""}}).encode()
    server.queue(Response([b": wait\n\n", body], end="drop"))
    assert connect("vllm:m").embed(["Hi"]).vectors == [[0.5]]


def test_error_with_nothing_around_it(server, connect, streamed):
    server.default = as_json({"code": 401, "msg": "The token has expired", "success": False})
    with pytest.raises(errors.AuthenticationError, match="expired"):
        SYNC.answer(connect(), streamed)
