"""Report what a Messages reply holds besides its text, its thinking and its calls of our tools."""

from functools import cached_property

from praval._json import Json, whole_characters
from praval.models import Downgrade
from praval.models.request import options_for
from praval.wire.anthropic.blocks import (
    CALLS,
    CONTAINER,
    blocks_in,
    hosted_call,
    housekeeping_call,
    is_result,
)
from praval.wire.anthropic.citations import Document, document_citation, documents_in, pages_in, web_citation
from praval.wire.anthropic.containers import last_container
from praval.wire.anthropic.tools import runs_code
from praval.wire.checked import CheckedRequest
from praval.wire.turn import Turn


class BlockReporter:
    """It is given each such block once that is whole. A plain reply never makes one of these."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        self._turn = turn
        self._checked = checked
        self._runs_code = runs_code(checked, options_for(checked.request, turn.provider))
        self._pages = pages_in(checked.earlier.items) if checked.earlier else []
        """Those that this turn has fetched."""

    def read(self, block: Json, start: int) -> None:
        """`start` is where the block began in the turn's text."""
        with self._turn.keeping_if_unreadable(block["type"], block):
            self._read(block, start)

    def _read(self, block: Json, start: int) -> None:
        turn = self._turn
        if block["type"] == "text":
            self._read_citations(block, start)
        elif is_result(block):
            self._pages += pages_in([block])
            turn.add_hosted_call(hosted_call(self._call_with(block["tool_use_id"]), block))
        elif call := housekeeping_call(block):
            turn.add_hosted_call(call)
        elif block["type"] not in CALLS:  # A call is reported with its result.
            turn.add_unknown(block["type"], block)

    def report_unanswered_calls(self) -> None:
        """For a turn that nothing goes on from. Otherwise each is reported when its result comes."""
        items = self._turn.items
        answered = {block["tool_use_id"] for block in items if is_result(block)}
        for block in items:
            if block["type"] in CALLS and block.get("id") not in answered:
                self._turn.add_hosted_call(hosted_call(block, None))

    def keep_container(self, container: Json) -> None:
        turn = self._turn
        previous = last_container(self._checked, turn.provider)
        if previous is not None and previous.has_expired and previous.id != container["id"]:
            reason = "The container of the earlier turns has expired, so their files and variables are gone."
            turn.note_downgrade(Downgrade(setting="container", action="drop", reason=reason))
        item = {"type": CONTAINER, "id": container["id"], "expires_at": container.get("expires_at")}
        turn.items[:] = [item, *(block for block in turn.items if block["type"] != CONTAINER)]

    def _call_with(self, id: str) -> Json | None:
        """A result may answer a call from before a pause, or one from the turn before."""
        return _call_among(self._turn.items, id) or _call_among(self._earlier_blocks, id)

    @cached_property
    def _earlier_blocks(self) -> list[Json]:
        return blocks_in(self._checked.dialogue.messages, self._turn.provider)

    @cached_property
    def _earlier_documents(self) -> list[Document]:
        return documents_in(self._checked.dialogue.messages, self._turn.provider, self._runs_code)

    def _read_citations(self, block: Json, start: int) -> None:
        """A citation has no offsets of its own. It is for the whole of its block."""
        turn = self._turn
        end = start + len(whole_characters(block["text"]))
        for cited in block["citations"]:
            if "document_index" in cited:
                documents = self._earlier_documents + self._pages
                turn.add_citation(document_citation(cited, start, end, documents))
            elif citation := web_citation(cited, start, end):
                turn.add_citation(citation)
            else:
                turn.add_unknown(cited.get("type"), cited)


def _call_among(blocks: list[Json], id: str) -> Json | None:
    for block in reversed(blocks):
        if block.get("type") in CALLS and block.get("id") == id:
            return block
    return None
