"""Turns a run's log and pieces into one reader's events, from wherever its cursor stands. It does no I/O.

A turn's text reaches a reader twice: in pieces while the model writes, and whole in the turn's record. The
cursor has the length and a checksum of what was told. So the record gives just the rest if it begins with
that, and otherwise withdraws it. Whatever was lost or repeated before, the reader then has the turn exactly.
"""

from collections.abc import Iterable

from praval.durable import retelling
from praval.durable.cursors import Cursor, checksum, not_a_cursor
from praval.models import DeltaEvent, ModelEvent, ModelResponse, ReasoningDeltaEvent, event_from_json
from praval.run.pieces import Piece, piece_in
from praval.run.records import Record
from praval.run.state import RunState
from praval.run.stored_form import LogReader
from praval.store.tails import News
from praval.wire.extras import extra_events_for

Told = tuple[str, ModelEvent]
"""An event, after the cursor from which a reader would go on just behind it."""

_LOST = "The turn was lost before it was finished."


class Narrator:
    def __init__(self, run_id: str, cursor: Cursor) -> None:
        self.cursor = cursor
        self._run_id = run_id
        self._log = LogReader(run_id)
        self._records_read = 0
        self._told: list[Told] = []

    @property
    def state(self) -> RunState:
        return self._log.state

    def tell(self, event: ModelEvent) -> None:
        self._told.append((self.cursor.written_for(self._run_id), event))

    def take_told(self) -> list[Told]:
        told = self._told
        self._told = []
        return told

    def read(self, news: News) -> None:
        for write in news.writes:
            for record in self._log.records_in(write.records):
                self._read_record(record)
        if self._records_read < self.cursor.records:
            raise not_a_cursor(self._run_id)
        claim = checksum(str(news.mark.fence))
        has_lost_its_writer = claim != self.cursor.claim or self.state.phase == "finished"
        if has_lost_its_writer:
            self._withdraw()
            self.cursor.claim = claim
            self.cursor.position = 0
        self._read_pieces(news.pieces)

    def _read_record(self, record: Record) -> None:
        cursor = self.cursor
        before = self.state
        self._log.advance(record)
        self._records_read += 1
        if self._records_read <= cursor.records:
            return
        turn = retelling.turn_shown_by(record, before, self.state)
        events = retelling.events_of(record, before, self.state)
        if turn is not None:
            self._tell_the_rest_of(turn)
            events = extra_events_for(turn) + events
        for event in events[cursor.events :]:
            cursor.events += 1
            self.tell(event)
        if turn is not None:
            cursor.forget_output()
        cursor.records += 1
        cursor.events = 0

    def _tell_the_rest_of(self, turn: ModelResponse) -> None:
        cursor = self.cursor
        has_same_text = checksum(turn.content[: cursor.text_length]) == cursor.text_sum
        has_same_reasoning = checksum(turn.reasoning[: cursor.reasoning_length]) == cursor.reasoning_sum
        if not (has_same_text and has_same_reasoning):
            self._withdraw()
        self._tell_reasoning(turn.reasoning[cursor.reasoning_length :])
        self._tell_text(turn.content[cursor.text_length :])

    def _read_pieces(self, pieces: Iterable[tuple[int, str]]) -> None:
        for position, text in pieces:
            if position > self.cursor.position:
                self._read_piece(position, piece_in(text))

    def _read_piece(self, position: int, piece: Piece) -> None:
        state = self.state
        if state.phase == "finished":
            return
        if piece.kind == "tool_progress":
            self.cursor.position = position
            self._tell_progress(piece)
            return
        if piece.step != state.steps + 1:
            return  # Its turn is in the log.
        if piece.offset == 0:
            self._withdraw()
        self.cursor.position = position
        if piece.offset != self.cursor.output_length:
            return  # An earlier piece was lost, so the rest must wait for the turn's record.
        if piece.kind == "delta":
            self._tell_text(piece.text)
        else:
            self._tell_reasoning(piece.text)

    def _tell_progress(self, piece: Piece) -> None:
        event = event_from_json(piece.text)
        assert event.type == "tool_progress"
        running = {call.tool_call.id for call in self.state.calls_in("started")}
        if piece.step == self.state.steps and event.tool_call.id in running:
            self.tell(event)

    def _tell_text(self, text: str) -> None:
        if text:
            self.cursor.text_length += len(text)
            self.cursor.text_sum = checksum(text, self.cursor.text_sum)
            self.tell(DeltaEvent(text))

    def _tell_reasoning(self, text: str) -> None:
        if text:
            self.cursor.reasoning_length += len(text)
            self.cursor.reasoning_sum = checksum(text, self.cursor.reasoning_sum)
            self.tell(ReasoningDeltaEvent(text))

    def _withdraw(self) -> None:
        if self.cursor.output_length:
            self.cursor.forget_output()
            self.tell(retelling.withdrawal(self.state, _LOST))
