"""Decide what to cut, clear and summarise. All sizes are estimates, and there is no I/O."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

from praval.models import ModelRequest
from praval.models.compaction import Cut, Outline
from praval.profiles.sections import Messages
from praval.run.compaction import shortening
from praval.run.compaction.sizes import (
    estimate_of_definitions,
    estimate_of_message,
    estimate_of_messages,
    estimate_of_text,
)
from praval.run.compaction.view import form_of, in_outline, opening_length
from praval.wire.turn import BYTES_PER_TOKEN

# These are shares of what the target leaves beside the system text, the tools and the task.
_FOR_THE_LATEST_ROUNDS = 0.5
_FOR_A_ROUND_THAT_IS_CUT = 0.7
_FOR_THE_SUMMARY = 0.25
_FOR_SENT_MESSAGES = 0.2
_LEAST_GAIN = 0.2
"""Each change costs the provider's cache, so a smaller one waits."""


class Sizes(NamedTuple):
    """Four sizes of a prompt, from the smallest up."""

    target: int
    """What to shrink to."""
    trigger: int
    """Where compaction begins."""
    ceiling: int
    """Up to here, the latest round is not cut."""
    room: int
    """The most that fits."""

    def above(self, fixed: int) -> "Sizes":
        """With space to work in, even if what cannot be shortened takes up most of the window."""
        spare = max(min(self.trigger, self.room - fixed), 0)
        target = max(self.target, fixed + spare // 5)
        trigger = max(self.trigger, fixed + spare * 3 // 5)
        return Sizes(target, trigger, max(self.ceiling, trigger), self.room)


class Plan(NamedTuple):
    outline: Outline
    """With all that needs no model."""
    summarise_to: int | None = None


class Planner:
    """For one request, which has the whole history. The run has added the last `added` of its messages."""

    def __init__(self, request: ModelRequest, added: int, sizes: Sizes) -> None:
        opening = opening_length(request.messages)
        self.history = request.messages[opening:]
        self.task = _task_in(self.history, len(self.history) - added)
        self.unanswered = _unanswered_in(self.history, self.task.stop)
        self._preamble = estimate_of_definitions(request) + estimate_of_messages(request.messages[:opening])
        staying = [m for at, m in enumerate(self.history) if self._is_fixed(at)]
        self.fixed = self._preamble + estimate_of_messages(staying)
        """What no compaction can shorten."""
        self.sizes = sizes.above(self.fixed)
        self._free = self.sizes.target - self.fixed
        self.summary_size = int(self._free * _FOR_THE_SUMMARY)
        self._latest = self._start_of_the_latest_round()

    def size_in(self, outline: Outline) -> int:
        return self._preamble + estimate_of_messages(in_outline(self.history, outline))

    def plan(self, outline: Outline, *, must_shrink: bool) -> Plan:
        least_gain = 1 if must_shrink else max(self._free * _LEAST_GAIN, 1)
        with_cut = self._with_latest_round_cut(outline)
        end = self._start_of_the_rounds_that_stay(with_cut)
        with_clearing = _cleared_to(with_cut, end)
        size = self.size_in(with_clearing)
        gains_enough = self.size_in(with_cut) - size >= least_gain
        planned = with_clearing if gains_enough else with_cut

        has_shrunk = planned is not outline
        is_enough = size <= self.sizes.target and (has_shrunk or not must_shrink)
        if is_enough:
            return Plan(planned)
        for position in (end, self._latest):
            if position > outline.summarised and self._size_before(position, with_clearing) >= least_gain:
                return Plan(planned, position)
        # As a last resort, the latest round is summarised too.
        has_rounds = self.unanswered.start > max(self.task.stop, outline.summarised)
        if must_shrink and has_rounds and not has_shrunk:
            return Plan(planned, self.unanswered.start)
        return Plan(planned)

    def kept_before(self, end: int) -> tuple[int, ...]:
        """The task, and as many as fit of the latest messages that the user has sent after it."""
        sent = []
        spare = self._free * _FOR_SENT_MESSAGES
        for position in reversed(range(self.task.stop, end)):
            message = self.history[position]
            if message.role == "user" and (size := estimate_of_message(message)) <= spare:
                spare -= size
                sent.append(position)
        task = [position for position in self.task if position < end]
        return (*task, *reversed(sent))

    def may_part_at(self, position: int) -> bool:
        """A call stays with its results, and the task in one piece."""
        if position == len(self.history):
            return True
        return self.history[position].role != "tool" and position not in self.task[1:]

    def _start_of_the_latest_round(self) -> int:
        """The model has yet to see its results. Until there is one, the task takes its place."""
        for position in reversed(range(self.task.stop, len(self.history))):
            if self.history[position].role == "assistant":
                return position
        return self.task.start

    def _is_fixed(self, position: int) -> bool:
        return position in self.task or position in self.unanswered or self.history[position].role == "system"

    def _size_at(self, position: int, outline: Outline) -> int:
        """Nothing for a message that is among the `fixed`."""
        if self._is_fixed(position):
            return 0
        return estimate_of_message(form_of(self.history, position, outline))

    def _size_from(self, start: int, outline: Outline) -> int:
        positions = range(max(start, outline.summarised), len(self.history))
        return sum(self._size_at(position, outline) for position in positions)

    def _size_before(self, end: int, outline: Outline) -> int:
        """Of the messages that a summary up to `end` would take the place of."""
        positions = {*outline.kept, *range(outline.summarised, end)}.difference(self.kept_before(end))
        return sum(self._size_at(position, outline) for position in positions)

    def _with_latest_round_cut(self, outline: Outline) -> Outline:
        size = self._size_from(self._latest, outline)
        kept = sum(self._size_at(position, outline) for position in outline.kept)
        if self.fixed + kept + estimate_of_text(outline.summary) + size <= self.sizes.ceiling:
            return outline
        earlier_cuts = [cut for cut in outline.cuts if cut.start != self._latest]

        def cut_to(limit: int) -> Outline:
            return replace(outline, cuts=(*earlier_cuts, Cut(self._latest, len(self.history), limit)))

        # One limit holds for all the round's results, so the short ones among them stay whole.
        allowed = int(self._free * _FOR_A_ROUND_THAT_IS_CUT)
        limits = range(shortening.SHORT, max(allowed * BYTES_PER_TOKEN, shortening.SHORT) + 1)
        fitting = bisect_right(
            limits, allowed, key=lambda limit: self._size_from(self._latest, cut_to(limit))
        )
        shorter = cut_to(limits[max(fitting - 1, 0)])
        return shorter if self._size_from(self._latest, shorter) < size else outline

    def _start_of_the_rounds_that_stay(self, outline: Outline) -> int:
        start = max(self._latest, outline.summarised)
        size = self._size_from(start, outline)
        for position in reversed(range(outline.summarised, start)):
            size += self._size_at(position, outline)
            if size > self._free * _FOR_THE_LATEST_ROUNDS:
                break
            if self.may_part_at(position):
                start = position
        return start


def _cleared_to(outline: Outline, end: int) -> Outline:
    cuts = tuple(cut for cut in outline.cuts if cut.end > end)
    return replace(outline, cleared=max(end, outline.cleared), cuts=cuts)


def _unanswered_in(history: Messages, task_end: int) -> range:
    """What the user has added since the model's last turn. It must reach the model as it was written."""
    start = len(history)
    while start > task_end and history[start - 1].role == "user":
        start -= 1
    return range(start, len(history))


def _task_in(history: Messages, given: int) -> range:
    """The last of the user's messages among the `given` that the run began with, and any just before it."""
    end = given
    while end > 0 and history[end - 1].role != "user":
        end -= 1
    start = end
    while start > 0 and history[start - 1].role == "user":
        start -= 1
    return range(start, end)
