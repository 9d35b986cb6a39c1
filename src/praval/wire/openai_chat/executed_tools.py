"""The tools that Groq has run itself, which it lists in `executed_tools`."""

from typing import Any

from praval._json import Json, dumps_whole
from praval.models import HostedCall
from praval.wire.pieces import parse_arguments
from praval.wire.turn import Turn

_OUR_NAMES = {
    **dict.fromkeys(("search", "browser_search", "browser.search"), "web_search"),
    **dict.fromkeys(("visit", "browser.open"), "web_fetch"),
    **dict.fromkeys(("python", "code_interpreter"), "code_execution"),
}
_ABOUT_THE_CALL = ("index", "type", "name", "arguments")


class ExecutedTools:
    """A stream sends each entry when its tool starts, and again under the same `index` with its output."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._running: dict[Any, Json] = {}
        self._reported: set[bytes] = set()

    def read(self, entries: list[Json]) -> None:
        for entry in entries:
            given = {name: value for name, value in entry.items() if value is not None}
            earlier = self._running.pop(entry.get("index"), {})
            if _are_two_calls(earlier, given):
                self._report(earlier)
                earlier = {}
            if given.get("output"):
                self._report(earlier | given)
            else:
                self._running[entry.get("index")] = earlier | given

    def finish(self) -> None:
        for entry in self._running.values():
            self._report(entry)

    def _report(self, entry: Json) -> None:
        identity = dumps_whole([entry.get(name) for name in (*_ABOUT_THE_CALL, "output")])
        if identity in self._reported:
            return
        self._reported.add(identity)
        kind = entry.get("type") or "tool"
        name = _OUR_NAMES.get(entry.get("name") or "") or _OUR_NAMES.get(kind) or entry.get("name") or kind
        result = {field: value for field, value in entry.items() if field not in _ABOUT_THE_CALL}
        arguments = _arguments(entry.get("arguments") or "")
        self._turn.add_hosted_call(HostedCall(name=name, arguments=arguments, result=result or None))


def _are_two_calls(earlier: Json, later: Json) -> bool:
    both_have_arguments = earlier.get("arguments") and later.get("arguments")
    return bool(both_have_arguments) and earlier["arguments"] != later["arguments"]


def _arguments(written: str | Json) -> Json:
    if isinstance(written, dict):
        return written
    try:
        return parse_arguments(written)
    except ValueError:
        return {"input": written}  # Code comes as it is, with no JSON around it.
