"""A model that says some words and calls one tool, round after round, and checks what it is sent."""

import json
from collections.abc import Iterator

from ..calling import CALLING, ScriptedCall
from ..frames import QUESTION, framed, refusal
from ..long_task import DESCRIPTION, RESULT_MARK, TOKENS, TOOL_NAMES, TOOLS, Shape, arguments, call_id
from ..wire import PROTOCOLS
from ..workload import answer


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from strings_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)


class LongRun:
    """The number of the question says how many rounds to make. The tally has the last request's size."""

    def __init__(self, protocol: str, shape: list) -> None:
        self.protocol = PROTOCOLS[protocol]
        self.shape = Shape(*shape)
        self.tally = {"last_bytes": 0}
        self.replies = []
        for round in range(self.shape.rounds):
            call = ScriptedCall(call_id(round), TOOL_NAMES[round % TOOLS], arguments(round))
            self.replies.append(self.framed(CALLING[protocol](answer(round, TOKENS), call)))

    def framed(self, reply) -> bytes:
        return framed(reply, self.protocol.stream_type).complete(stream=True)

    def handle(self, transport, path: str, body: bytes) -> None:
        if path.endswith("/api/show"):
            transport.write(refusal("This server does not describe its models.", b"404 Not Found"))
            return
        rounds = int(QUESTION.search(body)[2])
        # A client that left a result out would be given an earlier round again, and fail its own check.
        done = body.count(RESULT_MARK.encode())
        if body.count(DESCRIPTION.encode()) != TOOLS:
            transport.write(refusal("a tool is missing"))
        elif done < rounds:
            transport.write(self.replies[done])
        elif problem := self.problem_in_last(body, rounds):
            transport.write(refusal(problem))
        else:
            self.tally["last_bytes"] = len(body)
            transport.write(self.framed(self.protocol.reply(answer(rounds, TOKENS))))

    def problem_in_last(self, body: bytes, rounds: int) -> str | None:
        """Only the last request is parsed, so that the server leaves the processor to the client."""
        strings = list(strings_in(json.loads(body)))
        results = [text for text in strings if text.startswith(RESULT_MARK)]
        if results != [self.shape.result(round) for round in range(rounds)]:
            return "the results are wrong, or out of order"
        said = ["".join(answer(round, TOKENS)) for round in range(rounds)]
        known = set(said)
        if [text for text in strings if text in known] != said:
            return "the model's earlier words are incomplete"
        if not {call_id(round) for round in range(rounds)} <= set(strings):
            return "a call is missing"
        return None
