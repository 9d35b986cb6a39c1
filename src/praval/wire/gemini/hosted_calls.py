"""The parts in which Gemini shows what it has run itself: a call, and later its result."""

import re
from collections.abc import Iterable

from praval._json import Json
from praval.models import HostedCall
from praval.wire.turn import Turn

PARTS = frozenset(("executableCode", "codeExecutionResult", "toolCall", "toolResponse"))
_OUR_NAMES = {
    "GOOGLE_SEARCH_WEB": "web_search",
    "GOOGLE_SEARCH_IMAGE": "image_search",
    "URL_CONTEXT": "web_fetch",
    "FILE_SEARCH": "file_search",
}
_FILE_SEARCH_AS_CODE = r"""print\(file_search\.query\(query=["'](.*)["']\)\)\s*"""
_FAILED = ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")


def file_query_in(part: Json) -> str | None:
    """Gemini 2.5 streams a file search as code, which no result follows."""
    code = (part.get("executableCode") or {}).get("code") or ""
    search = re.fullmatch(_FILE_SEARCH_AS_CODE, code)
    return search[1] if search else None


class HostedCalls:
    """Pairs each call with its result, by their id or else in order."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._running: list[HostedCall] = []
        self._names: set[str] = set()

    def read(self, part: Json) -> None:
        if (query := file_query_in(part)) is not None:
            self._report(HostedCall(name="file_search", arguments={"queries": [query]}))
        elif (code := part.get("executableCode")) is not None:
            self._start("code_execution", code, _without_id(code))
        elif (outcome := part.get("codeExecutionResult")) is not None:
            self._end("code_execution", outcome, _without_id(outcome), outcome.get("outcome") in _FAILED)
        elif (call := part.get("toolCall")) is not None:
            self._start(_name_of(call), call, call.get("args") or {})
        else:
            response = part["toolResponse"]
            self._end(_name_of(response), response, response.get("response"), False)

    def finish(self, in_metadata: Iterable[HostedCall]) -> None:
        """The metadata tells again of the tools that had parts, and adds only which of them failed."""
        for call in self._running:
            self._report(call)
        for call in in_metadata:
            if call.is_error or call.name not in self._names:
                self._turn.add_hosted_call(call)

    def _start(self, name: str, fields: Json, arguments: Json) -> None:
        self._running.append(HostedCall(id=str(fields.get("id") or ""), name=name, arguments=arguments))

    def _end(self, name: str, fields: Json, result: object, is_error: bool) -> None:
        id = str(fields.get("id") or "")
        call = HostedCall(id=id, name=name)
        for position, running in enumerate(self._running):
            is_its_call = (running.id == id) if (running.id and id) else (running.name == name)
            if is_its_call:
                call = self._running.pop(position)
                break
        self._report(call.model_copy(update={"result": result, "is_error": is_error}))

    def _report(self, call: HostedCall) -> None:
        self._names.add(call.name)
        self._turn.add_hosted_call(call)


def _name_of(fields: Json) -> str:
    kind = str(fields.get("toolType") or "tool")
    return _OUR_NAMES.get(kind) or fields.get("toolName") or kind.lower()


def _without_id(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name != "id"}
