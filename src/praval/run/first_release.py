"""Runs of format 1, which kept totals in place of a log, and whose fingerprints may be of an older kind."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from praval._json import loads_whole
from praval.models import ModelMessage, ModelResponse, ToolCall
from praval.models.interventions import CallRecord
from praval.run import records
from praval.run.records import Destination, Record
from praval.run.state import RunState
from praval.tools import Tool
from praval.tools.checking import checked
from praval.tools.fingerprints import literal_fingerprint
from praval.tools.keys import KeyChanges, RunKeys

_EDIT = r"A reviewer changed the arguments to (.*)\.\n"


def records_of(progress: dict[str, Any], calls: list[dict[str, Any]]) -> list[Record]:
    """A short log that adds up to a format 1 run's `progress`, and the `calls` of its latest round."""
    # It has all the run's messages and attempts, which the fold takes as it would those of one turn.
    answer = ModelResponse.model_validate(progress["response"])
    log: list[Record] = [records.ModelAnswered(answer)]
    round_is_open = bool(answer.messages[-1].tool_calls)
    if round_is_open:
        log.append(records.RoundOpened([CallRecord.model_validate(call) for call in calls]))
    log.append(records.DestinationChanged(_destination_in(progress, answer)))
    if progress["span"]:
        log.append(records.SpanChanged(progress["span"]))

    has_old_fingerprints = "fingerprints" not in progress
    keys = KeyChanges(
        scope=progress["key_scope"],
        counts=progress["key_counts"],
        unknown={} if has_old_fingerprints else progress["unresolved"],
        stopped=progress.get("stopped", {}),
        snapshots=progress.get("snapshots", {}),
    )
    old_keys = progress["unresolved"] if has_old_fingerprints else None
    log.append(records.KeysChanged(keys))
    log.append(records.RunImported(progress["rounds"], progress["reasks"], old_keys))
    return log


def _destination_in(progress: dict[str, Any], answer: ModelResponse) -> Destination:
    model = progress["model"]
    if "destination" not in progress:
        tried = [f"{attempt.provider}:{attempt.model}" for attempt in answer.attempts]
        return Destination(model, allowed=[model, *tried])
    local = progress.get("local_server", {})
    return Destination(
        model, progress["destination"], progress["destinations"], local.get("port"), local.get("rest")
    )


class _LostCall(NamedTuple):
    old_fingerprint: str
    fingerprints: list[str]


def carry_keys_over(state: RunState, tools: Mapping[str, Tool[Any]], keys: RunKeys) -> None:
    """Tell `keys` of the calls whose outcome is unknown, which were stored under the old fingerprints.

    That needs the run's tools, so it waits for a resume. Other keys stay as they are: a new key cannot equal
    one of them, since it comes from a fingerprint of the new kind.
    """
    old_keys = dict(state.old_keys or {})
    lost = [_with_fingerprints(tools, call) for call in _calls_of_unknown_outcome(state.messages)]
    for call in state.calls.values():
        if call.may_have_run:
            old_keys.setdefault(call.fingerprint, call.idempotency_key)
            as_run = call.tool_call.model_copy(update={"arguments": call.final_arguments})
            lost.append(_LostCall(call.fingerprint, _with_fingerprints(tools, as_run).fingerprints))

    # An old fingerprint cannot be made again if a set or a default factory went into it. Those were
    # stored in the order of their calls.
    found = {one.old_fingerprint for one in lost}
    other_keys = (key for old, key in old_keys.items() if old not in found)
    for old, new in lost:
        key = old_keys.get(old) or keys.key_of_unknown(new[0]) or next(other_keys, None)
        keys.note_unknown_key(new, key or keys.source.next_key(new[0]))


def _calls_of_unknown_outcome(messages: Iterable[ModelMessage]) -> Iterator[ToolCall]:
    """Rounds before a run's first pause have no records, so only their results tell."""
    asked: list[ToolCall] = []
    for message in messages:
        if message.tool_calls:
            asked = list(message.tool_calls)
        elif message.role == "tool" and asked:
            call = asked.pop(0)  # Results are in call order.
            if message.is_error and _says_unknown(message.text):
                edit = re.match(_EDIT, message.text)
                if edit:
                    call = call.model_copy(update={"arguments": loads_whole(edit[1])})
                yield call


def _says_unknown(result: str) -> bool:
    is_ours = "The tool timed out" in result or "The MCP call failed" in result
    return is_ours and (result.endswith(": outcome unknown.") or "[Truncated" in result)


def _with_fingerprints(tools: Mapping[str, Tool[Any]], call: ToolCall) -> _LostCall:
    """The call's fingerprint of the old kind, and its new ones."""
    old = ""
    new = [literal_fingerprint(call.name, call.arguments)]
    with suppress(Exception):  # Its tool may be gone or changed.
        values, fingerprint = checked(tools[call.name], call.arguments)
        new.insert(0, fingerprint)
        old = _old_fingerprint(call.name, values)
    return _LostCall(old, new)


def _old_fingerprint(name: str, values: dict[str, Any]) -> str:
    plain = to_jsonable_python([name, values], bytes_mode="hex", fallback=lambda value: type(value).__name__)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]
