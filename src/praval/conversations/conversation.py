"""An agent's history, and how the turns that run beside each other begin from it and join it."""

import logging
import threading
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from praval.conversations import history as histories
from praval.conversations import refusals
from praval.conversations.abridged import WHOLE, Abridged
from praval.conversations.call_ids import CallIds
from praval.conversations.open_calls import Messages, is_answered, stand_ins, with_results
from praval.errors import ContextWindowError, InvalidRequestError, ProviderError
from praval.models import ModelMessage
from praval.models.compaction import Abridgement
from praval.models.messages import as_messages, is_message
from praval.run.agent_link import Ending, Origin

log = logging.getLogger("praval")

_FILTERED = ("refusal", "content_filter")


class Conversation:
    """Any number of tasks and threads may have a turn in it at once."""

    def __init__(self, *, takes_history_from_runs: bool = True) -> None:
        """If it `takes_history_from_runs`, then while it is empty a resumed turn brings its earlier turns."""
        self._takes_history_from_runs = takes_history_from_runs
        self.history: Messages = []
        """The caller may change it, or assign another, between any two of our steps."""
        self.lock = threading.RLock()
        self.call_ids = CallIds()
        self.abridged = WHOLE
        """What compaction last made of the history, which may have changed since."""
        self._being_answered: set[str | None] = set()
        """The ids of the calls whose results a running turn has brought."""

    def checked_history(self) -> Messages:
        """The caller may have put dicts or an SDK's objects there. They are converted in place."""
        with self.lock:
            if not isinstance(self.history, list):
                self.history = list(self.history)
            if set(map(type, self.history)) - {ModelMessage}:
                self.history[:] = as_messages(self.history)
            return self.history

    def trim(self, keep_turns: int) -> None:
        with self.lock:
            history = self.checked_history()
            history[:] = histories.last_turns(history, keep_turns)

    def replace(self, messages: Messages, abridged: Abridged) -> None:
        with self.lock:
            self.history[:] = messages
            self.abridged = abridged.with_windows_of(self.abridged)

    def as_it_stands(self) -> tuple[Messages, Abridged]:
        """A copy of the history, and what of its compaction is true of it."""
        with self.lock:
            history = list(self.checked_history())
            return history, self.abridged.true_of(history)

    def _keep_abridged(self, abridged: Abridged) -> None:
        """That of a turn which has just ended. Another turn may have joined the history meanwhile."""
        with self.lock:
            history, current = self.as_it_stands()
            self.abridged = abridged.true_of(history).or_better(current)

    def reserve_results(self, call_ids: set[str | None]) -> None:
        """Of two turns that bring the result of one call, only the first may run."""
        with self.lock:
            history = self.checked_history()
            for call_id in call_ids:
                if call_id in self._being_answered or is_answered(history, call_id):
                    raise InvalidRequestError(
                        f"The result for {call_id!r} answers no open call, since another turn has brought "
                        "one. Send it again only if that turn fails."
                    )
            self._being_answered |= call_ids

    def end_turn(self, call_ids: set[str], results: set[str | None]) -> None:
        """Give up the `call_ids` and `results` that a turn had reserved."""
        with self.lock:
            self._being_answered -= results
            self.call_ids.release(call_ids)

    def take_in(self, ending: Ending, began_with: Abridged) -> None:
        """Keep what a turn has added, and what its compaction has made of the history."""
        with self.lock:
            self._keep(ending)
            if ending.abridgement is not None:
                self._keep_abridged(began_with.followed_by(ending.abridgement, ending.sent + ending.added))

    def _keep(self, ending: Ending) -> None:
        """A turn that failed or was filtered is kept only if it made calls, so that none is made again."""
        added = ending.added
        was_filtered = ending.finish_reason in _FILTERED
        was_refused = isinstance(ending.error, refusals.FOR_ITS_CONTENT)
        if isinstance(ending.error, ContextWindowError) and ending.abridgement is not None:
            was_refused = False  # Compaction shortens results for the model, so the history can keep them.
        went_well = ending.is_whole and not was_filtered
        if not went_well and not any(message.tool_calls for message in added):
            if was_filtered:
                self._withhold_from_history(ending, None)
            elif was_refused and not added and isinstance(ending.error, ProviderError):
                self._withhold_from_history(ending, ending.error)
            return
        if was_filtered or was_refused:
            added = _withheld(ending, added, refusals.in_turn(added, filtered=was_filtered))

        start, end = ending.origin.history_span
        before = ending.sent[start:end]
        said = ending.sent[end:]
        if ending.was_resumed and not self.history and self._takes_history_from_runs:
            self.history += before
        if ending.is_news:
            histories.remove_continued_turns(self.history, said)
        if ending.is_whole and not ending.was_resumed:
            histories.append_turn(self.history, before, said + added)
        else:
            histories.place_turn(self.history, before, said + added, ending.run_id, is_news=ending.is_news)

    def _withhold_from_history(self, ending: Ending, error: ProviderError | None) -> None:
        _, end = ending.origin.history_span
        history = self.checked_history()
        refused = refusals.in_history(history, ending.sent, ending.sent[end:], error)
        history[:] = _withheld(ending, history, refused)


def _withheld(ending: Ending, messages: Messages, results: Messages) -> Messages:
    if results:
        log.warning("%s keeps a note in place of a tool result that was refused.", ending.origin.agent)
    return refusals.with_notes(messages, results)


class AgentTurn:
    """One exchange of an agent with its user. It is the `AgentLink` of that exchange's run."""

    stored_history = None

    def __init__(
        self,
        conversation: Conversation,
        origin: Origin,
        defaults: Mapping[str, Any],
        turns_seen: int | None = None,
        results: set[str | None] | None = None,
        abridged: Abridged = WHOLE,
    ) -> None:
        """`turns_seen` had ended when it read the history. `results` has the calls that it answers."""
        self.origin = origin
        self.defaults = defaults
        self.abridgement: Abridgement | None = None if abridged is WHOLE else abridged.abridgement
        self._abridged = abridged
        self._conversation = conversation
        self._turns_seen = turns_seen
        self._results = results or set()
        self._reserved_results: set[str | None] = set()
        self._reserved_ids: set[str] = set()

    def on_start(self) -> None:
        # Not before the turn starts, since a stream that is never read would hold them for good.
        if self._results:
            self._conversation.reserve_results(self._results)
            self._reserved_results = self._results

    def reserve_id(self, call_id: str) -> bool:
        conversation = self._conversation
        with conversation.lock:
            return conversation.call_ids.reserve(
                call_id, self._reserved_ids, conversation.history, self._turns_seen
            )

    def on_end(self, ending: Ending | None) -> None:
        conversation = self._conversation
        with conversation.lock:
            conversation.end_turn(self._reserved_ids, self._reserved_results)
            if ending is not None:
                conversation.take_in(ending, self._abridged)


def new_turn(
    conversation: Conversation, agent: str, system_message: str | None, said: Any, fields: Mapping[str, Any]
) -> tuple[AgentTurn, list[Any]]:
    """A turn for what the user has `said` with these request `fields`, and the messages that it sends."""
    with conversation.lock:
        history = list(conversation.checked_history())
        turns_seen = conversation.call_ids.turns_ended
        abridged = conversation.abridged
    results: set[str | None] = set()
    said = _as_sequence(said)
    if isinstance(said, list | tuple) and said and is_message(said[0]):
        said = as_messages(said)
        results = {result.tool_call_id for result in takewhile(lambda message: message.role == "tool", said)}
        history, said = with_results(history, said)
    else:
        said = [{"role": "user", "content": said}]
    # A result that is still in front answers no call. The runtime's error should name the right ids.
    begins_with_a_result = isinstance(said[0], ModelMessage) and said[0].role == "tool"
    if not begins_with_a_result:
        history += stand_ins(history)
    system = [{"role": "system", "content": system_message}] if system_message else []
    origin = Origin(agent, (len(system), len(system) + len(history)), fields.keys())
    if abridged is not WHOLE:
        abridged = abridged.true_of([*history, *_readable(said)])
    return AgentTurn(conversation, origin, {}, turns_seen, results, abridged), [*system, *history, *said]


def _readable(said: list[Any]) -> Messages:
    """What the user has said in plain words is still a dict, which the runtime checks."""
    return said if isinstance(said[0], ModelMessage) else []


def _as_sequence(said: Any) -> Any:
    if isinstance(said, Iterator):
        return list(said)
    if not isinstance(said, str) and (isinstance(said, Mapping) or is_message(said)):
        return [said]
    return said
