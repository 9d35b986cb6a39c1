"""Carry a run that the first release paused over to today's fingerprints.

Its keys stay as they are. A new key cannot equal one of them, since it comes from a fingerprint of the new
kind. But the calls whose outcome is unknown were stored under the old kind, and must be found again.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from praval._json import loads_whole
from praval.models import ModelMessage, ToolCall
from praval.models.interventions import CallRecord
from praval.tools.checking import checked
from praval.tools.executor import Executor
from praval.tools.fingerprints import literal_fingerprint

_EDIT = re.compile(r"A reviewer changed the arguments to (.*)\.\n")


def upgrade(executor: Executor, messages: list[ModelMessage], records: list[CallRecord]) -> None:
    """`messages` are the run's own, and `records` are those of the round that it paused in."""
    old_keys = executor.keys.unknown
    executor.keys.unknown = {}
    calls = [_with_fingerprints(executor, call) for call in _calls_of_unknown_outcome(messages)]
    for record in records:
        if record.may_have_run:
            old = record.fingerprint
            old_keys.setdefault(old, record.idempotency_key)
            call = record.tool_call.model_copy(update={"arguments": record.final_arguments})
            new = _with_fingerprints(executor, call)[1]
            record.fingerprint = new[0]
            calls.append((old, new))

    # An old fingerprint cannot be made again if a set or a default factory went into it. Those were
    # stored in the order of their calls.
    found = {old for old, _ in calls}
    other_keys = (key for old, key in old_keys.items() if old not in found)
    for old, new in calls:
        key = old_keys.get(old) or executor.keys.unknown.get(new[0]) or next(other_keys, None)
        key = key or executor.keys.source.next_key(new[0])
        executor.keys.unknown.update(dict.fromkeys(new, key))


def _calls_of_unknown_outcome(messages: list[ModelMessage]) -> Iterator[ToolCall]:
    """Rounds before a run's first pause have no records, so only their results tell."""
    asked: list[ToolCall] = []
    for message in messages:
        if message.tool_calls:
            asked = list(message.tool_calls)
        elif message.role == "tool" and asked:
            call = asked.pop(0)  # Results are in call order.
            if message.is_error and _says_unknown(message.text):
                if edit := _EDIT.match(message.text):
                    call = call.model_copy(update={"arguments": loads_whole(edit[1])})
                yield call


def _says_unknown(result: str) -> bool:
    is_ours = "The tool timed out" in result or "The MCP call failed" in result
    return is_ours and (result.endswith(": outcome unknown.") or "[Truncated" in result)


def _with_fingerprints(executor: Executor, call: ToolCall) -> tuple[str, list[str]]:
    """The call's fingerprint of the old kind, and its new ones."""
    old = ""
    new = [literal_fingerprint(call.name, call.arguments)]
    with suppress(Exception):  # Its tool may be gone or changed.
        values, fingerprint = checked(executor.tools[call.name], call.arguments)
        new.insert(0, fingerprint)
        old = _old_fingerprint(call.name, values)
    return old, new


def _old_fingerprint(name: str, values: dict[str, Any]) -> str:
    plain = to_jsonable_python([name, values], bytes_mode="hex", fallback=lambda value: type(value).__name__)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:32]
