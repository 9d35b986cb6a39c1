"""JSON Schema's `pattern`, with Python's syntax and a limit on the time that matching may take.

Checks run on the event loop, where no timeout can reach them, and a pattern as plain as `^(\\w+\\s?)*$` keeps
`re` busy for years on one sentence.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import regex

from praval.schemas.nodes import Schema, nodes

# The allowance grows with the text, so that only a pattern which does far more than read it runs out.
_SECONDS_AT_FIRST = 0.1
_SECONDS_PER_STRING = 50e-6
_SECONDS_PER_CHARACTER = 1e-6

# The compiler writes out each repetition that a pattern demands, at about 100 bytes for each character.
_MOST_CHARACTERS = 500_000
_PIECE = regex.compile(
    r"""
    (?P<comment> \(\?\# [^)]* \)? | \s )                    # a comment, or space that may be one
    | \{ (?P<count> \d+ ) (?: ,\d* )? \}                    # a repetition, and the least that it demands
    | \\[pPN] \{ [^}]* \}? | \\.                            # an escape
    | \[ \^? \]? (?: \[:\^?\w+:\] | \\. | [^\]] )*+ \]?     # a class of characters
    | .                                                     # any other character
    """,
    regex.VERBOSE | regex.DOTALL,
)
# A brace that opens no count is plain text to `re`, where `regex` reads `{id}` as leave to match loosely.
_ESCAPE_OR_PLAIN_BRACE = regex.compile(r"(?P<escape>\\[pPN]\{|\\.)|\{(?!\d*,?\d*\})")


@dataclass(slots=True)
class _Allowance:
    """The time that is left for all the patterns of one check."""

    seconds: float = _SECONDS_AT_FIRST
    used_up_by: str | None = None
    """The pattern that was being matched when the time ran out."""


# jsonschema-rs gives a keyword nothing but the value, so the allowance reaches it through the context.
_allowance: ContextVar[_Allowance] = ContextVar("praval_pattern_allowance")


@contextmanager
def limited_matching() -> Iterator[None]:
    """Give the matching inside the block one allowance of time, and raise `ValueError` if that runs out.

    To fail only the one match would not do, since under `not` a failed match passes for success.
    """
    allowance = _Allowance()
    token = _allowance.set(allowance)
    try:
        yield
    finally:
        _allowance.reset(token)
    if allowance.used_up_by is not None:
        raise ValueError(
            f"Matching a string against the pattern {allowance.used_up_by} took too long. "
            "It most likely does not match."
        )


def require_small(schema: Schema) -> None:
    """Raises `ValueError` if compiling the schema's patterns would take too much time and memory."""
    path_of_pattern = {
        node["pattern"]: path for node, path in nodes(schema) if isinstance(node.get("pattern"), str)
    }
    total = 0
    for pattern, path in path_of_pattern.items():
        total += _written_out_length(pattern)
        if total > _MOST_CHARACTERS:
            raise ValueError(
                f"with the one at {path}, its patterns pass {_MOST_CHARACTERS:,} characters once their "
                "repetitions are written out; use minLength"
            )


def _written_out_length(pattern: str) -> int:
    """The pattern's length with `(ab){3}` written as `(ab)(ab)(ab)`. It stops counting past the limit."""
    length = 0
    last_item = 0  # The length of what a repetition here would repeat.
    group_starts = []
    for piece in _PIECE.finditer(pattern):
        if piece["count"]:
            added = last_item * int(piece["count"])
            last_item += added
        elif piece[0] == "+":  # The compiler writes `a+` as `aa*`.
            added = last_item
        elif piece[0] == "(":
            group_starts.append(length)
            added = 1
            last_item = 0
        elif piece[0] == ")":
            added = 1
            group_start = group_starts.pop() if group_starts else 0
            last_item = length - group_start
        elif piece["comment"]:  # A count after it may repeat what came before.
            added = 1
            last_item += 1
        else:
            added = len(piece[0])
            last_item = added
        length += added
        if length > _MOST_CHARACTERS:
            break
    return length


def compiled(pattern: str) -> "regex.Pattern[str]":
    """Compile a pattern as `re` would read it. Raises `ValueError` for one that is not valid."""
    escaped = _ESCAPE_OR_PLAIN_BRACE.sub(lambda found: found["escape"] or r"\{", pattern)
    try:
        return regex.compile(escaped)
    except (regex.error, RecursionError) as error:
        raise ValueError(str(error)) from None


class PatternKeyword:
    """`pattern`, as a keyword for jsonschema-rs. It works only inside `limited_matching`."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._pattern = compiled(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(f'"{instance}" does not match the pattern {self._pattern.pattern}')

    def _matches(self, text: str) -> bool:
        allowance = _allowance.get()
        if allowance.used_up_by is not None:
            return False
        allowance.seconds += _SECONDS_PER_STRING + _SECONDS_PER_CHARACTER * len(text)
        started = time.thread_time()
        try:
            # The timeout counts the whole process's time, so other threads must not run meanwhile.
            found = self._pattern.search(text, timeout=allowance.seconds, concurrent=False)
        except TimeoutError:
            allowance.used_up_by = self._pattern.pattern
            return False
        spent = time.thread_time() - started
        allowance.seconds = max(allowance.seconds - spent, 0)
        return found is not None
