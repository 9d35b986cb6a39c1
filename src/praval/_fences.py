"""Find the JSON in an answer that wraps it in a Markdown code block, with or without words around it."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from praval._json import loads

# A fence that a sentence only mentions is followed by words, and not by a new line or a value.
_OPENING = r"""(?ix)
    (?<![`~]) (?:`{3,}+|~{3,}+) [ \t]*+ (?P<language>json[c5]?|[a-z][\w+#-]*+)? [ \t]*+
    (?:\w++=[^\s`~]++[ \t]*+)*+
    (?=[\r\n{\["\d-]|(?:true|false|null)\b)"""
# A string is passed over whole, since it may hold a fence. It ends with its line at the latest.
_REST_OF_BLOCK = r'(?P<body>(?:[^"`~]++|"(?:[^"\\\n]++|\\.)*+"?|(?!```|~~~)[`~])*+)[`~]*+'
_MOST_FALSE_STARTS = 100


class _Piece(NamedTuple):
    """A code block of an answer, or the words between two."""

    text: str
    language: str | None
    """`None` for the words around the blocks."""

    @property
    def says_json(self) -> bool:
        return self.language in ("json", "jsonc", "json5")


def json_in(answer: str) -> str:
    """The answer's one JSON text, or else the whole answer. Raises `ValueError` if it has several."""
    if "```" not in answer and "~~~" not in answer:
        return answer
    if _spelled_alike(answer) is not None:
        return answer
    found: dict[str, str] = {}  # By spelling, so that a value which is given twice counts once.
    for piece in _pieces(answer):
        spelling = _spelled_alike(piece.text)
        if piece.says_json:
            # Even a broken block counts: it may be the answer, and the sound one only an example.
            found[spelling or piece.text] = piece.text
        elif spelling is not None:
            # Outside a block, a bare number or a quotation is more likely a part of a sentence.
            is_in_a_block = piece.language is not None
            if is_in_a_block or spelling.startswith(("{", "[")):
                found[spelling] = piece.text
    if len(found) > 1:
        raise ValueError(f"It has {len(found)} pieces of JSON that differ, and must have one.")
    return next(iter(found.values()), answer)


def closing_json(answer: str) -> str:
    """The JSON object that an answer ends with, or else the whole answer."""
    answer = answer.rstrip()
    decoder = json.JSONDecoder()
    start = answer.find("{")
    for _ in range(_MOST_FALSE_STARTS):
        if start < 0:
            break
        try:
            end = decoder.raw_decode(answer, start)[1]
        except json.JSONDecodeError as error:
            end = max(error.pos, start + 1)  # So a broken object's members are never taken for the answer.
        except RecursionError:
            break
        else:
            if end == len(answer):
                return answer[start:]
        start = answer.find("{", end)
    return answer


def json_so_far(answer: str) -> str:
    """The JSON that an unfinished answer has begun, or else the whole answer."""
    if answer.lstrip().startswith("{"):
        return answer
    for piece in _pieces(answer):
        if piece.language is not None and piece.text.lstrip().startswith(("{", "[")):
            return piece.text
    return answer


def _pieces(answer: str) -> Iterator[_Piece]:
    # Compiled on first use, and then from re's own cache, so that importing Praval does not pay for them.
    openings = re.compile(_OPENING)
    rest_of_block = re.compile(_REST_OF_BLOCK)
    position = 0
    while opening := openings.search(answer, position):
        block = rest_of_block.match(answer, opening.end())
        assert block is not None
        yield _Piece(answer[position : opening.start()], None)
        if block["body"].strip():
            yield _Piece(block["body"], (opening["language"] or "").lower())
        position = block.end()
    yield _Piece(answer[position:], None)


def _spelled_alike(text: str) -> str | None:
    """One spelling for all texts of the same value, and `None` for a text that is not JSON."""
    try:
        return json.dumps(loads(text), sort_keys=True)
    except ValueError:
        return None
