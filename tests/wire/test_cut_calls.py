"""However a server numbers, names and cuts the fragments of its calls, the same calls come out."""

import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from praval import ToolSpec
from tests.support.interfaces import SYNC
from tests.support.server import Response

TOOLS = [ToolSpec(name, "A tool.", {"type": "object"}) for name in ("read", "write")]

# Braces and quotes inside strings are what could be taken for the end of one call and the start of the next.
ARGUMENTS = st.dictionaries(st.sampled_from("abc"), st.text('{}" \\x\U0001f600', max_size=4), min_size=1)
CALLS = st.lists(st.tuples(st.sampled_from(["read", "write"]), ARGUMENTS), min_size=1, max_size=4)


def event(choice):
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(
    calls=CALLS,
    numbering=st.sampled_from(["by position", "always zero", "none"]),
    ids=st.sampled_from(["once", "in every fragment", "none"]),
    repeats_the_name=st.booleans(),
    data=st.data(),
)
def check_calls(server, runtime, calls, numbering, ids, repeats_the_name, data):
    chunks = []
    for position, (name, arguments) in enumerate(calls):
        written = json.dumps(arguments)
        cuts = sorted(data.draw(st.sets(st.integers(1, len(written) - 1), max_size=5)))
        for start, end in itertools.pairwise([0, *cuts, len(written)]):
            fragment = {"function": {"arguments": written[start:end]}}
            if start == 0 or repeats_the_name:
                fragment["function"]["name"] = name
            if ids == "in every fragment" or (ids == "once" and start == 0):
                fragment["id"] = f"call_{position}"
            if numbering != "none":
                fragment["index"] = position if numbering == "by position" else 0
            chunks.append(event({"delta": {"tool_calls": [fragment]}}))
    server.queue(Response([b"".join([*chunks, event({"finish_reason": "tool_calls"}), b"data: [DONE]\n\n"])]))

    found = SYNC.stream(runtime, tools=TOOLS).response.tool_calls
    assert [(call.name, call.arguments) for call in found] == calls
    assert len({call.id for call in found}) == len(calls)


def test_fragments_join_into_the_calls_that_were_cut(server, connect):
    check_calls(server, connect("openai-chat:gpt-4.1"))
