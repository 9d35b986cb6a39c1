"""Whatever is lost, repeated or read late, a reader ends with each turn exactly. The histories are random."""

import random

import pytest

from praval import ModelMessage, ModelResponse
from praval.durable.cursors import Cursor, cursor_in
from praval.durable.narrator import Narrator
from praval.models import DeltaEvent, ReasoningDeltaEvent
from praval.run import records
from praval.run.pieces import LiveOutput
from praval.run.stored_form import text_of
from praval.store.tails import LoggedWrite, Mark, News
from tests.durable.helpers import Screen

AGAIN = ModelMessage(role="user", content="Again")


class World:
    """A run and its store, with readers that look, and reconnect, at any moment."""

    def __init__(self, chance):
        self.chance = chance
        self.writes = []
        self.fence = 0
        self.change_owner()
        self.readers = [(Screen(), Narrator("r", Cursor()), [0]) for _ in range(3)]

    def change_owner(self):
        self.fence += 1
        self.output = LiveOutput()
        self.pieces = []
        self.written = 0

    def relay(self):
        texts, still_of_use = self.output.take_pieces()
        for text in texts:
            self.written += 1
            if self.chance.random() > 0.1:
                self.pieces.append((self.written, text))
        self.pieces = [piece for piece in self.pieces if piece[0] > self.written - still_of_use]

    def log(self, *noted):
        self.writes.append(LoggedWrite(0, [text_of(record) for record in noted]))
        self.let_time_pass()

    def let_time_pass(self):
        if self.chance.random() < 0.6:
            self.relay()
        for place in range(len(self.readers)):
            if self.chance.random() < 0.4:
                self.look(place, may_leave=True)

    def look(self, place, *, may_leave):
        screen, narrator, writes_read = self.readers[place]
        narrator.read(News(Mark(self.fence, True, 0, 0), self.writes[writes_read[0] :], self.pieces))
        writes_read[0] = len(self.writes)
        told = narrator.take_told()
        leaves = may_leave and self.chance.random() < 0.4
        for cursor, event in told[: self.chance.randrange(len(told) + 1)] if leaves else told:
            screen.show(cursor, event)
        if leaves:
            cursor = cursor_in(screen.cursor, "r") if screen.cursor else Cursor()
            self.readers[place] = (screen, Narrator("r", cursor), [0])

    def write_a_turn(self, step):
        """From a small alphabet, so that two tries often begin alike."""
        self.output.begin(step)
        turn = {"delta": "", "reasoning_delta": ""}
        for _ in range(self.chance.randrange(6)):
            event = self.chance.choice([DeltaEvent, DeltaEvent, ReasoningDeltaEvent])(
                self.chance.choice("a😀")
            )
            turn[event.type] += event.delta
            self.output.add([event])
            self.let_time_pass()
        return turn


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
def test_a_reader_ends_with_each_turn_exactly(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        world = World(chance)
        kept = []
        for step in range(1, 5):
            while chance.random() < 0.4:
                world.write_a_turn(step)
                if chance.random() < 0.5:
                    world.change_owner()
            turn = world.write_a_turn(step)
            message = ModelMessage(role="assistant", content=turn["delta"], reasoning=turn["reasoning_delta"])
            answer = ModelResponse(content=message.text, reasoning=message.reasoning, messages=[message])
            world.output.begin(0)
            world.log(records.ModelAnswered(answer))
            if step < 4 and chance.random() < 0.3:
                world.log(records.Reasked(AGAIN))
                continue
            kept.append(turn)
            goes_on = (records.MessageSent(AGAIN), records.MessagesDelivered())
            world.log(*goes_on) if step < 4 else world.log(records.RunFinished())
        for place, (screen, *_) in enumerate(world.readers):
            world.look(place, may_leave=False)
            assert screen.turns == kept, f"seed {seed}"
