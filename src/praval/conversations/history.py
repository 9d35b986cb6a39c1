"""How a turn joins a history, so that the next turn is always accepted, and how a history is trimmed."""

from praval.conversations.open_calls import Messages, messages_of, stand_ins, unsigned, waiting_turn, without
from praval.models import ModelMessage


def append_turn(history: Messages, before: Messages, turn: Messages) -> None:
    """`before` is the history that the turn was asked on. Another turn may have joined it since."""
    history += stand_ins(history)
    if history == before:
        history += turn
    else:
        history += _with_own_ids(unsigned(turn), history)


def place_turn(history: Messages, before: Messages, turn: Messages, run_id: str, *, is_news: bool) -> None:
    """Put a turn that can be resumed in place of its earlier state, or else at the end."""
    turn = [message.model_copy(update={"run_id": run_id}) for message in turn]
    places = [position for position, message in enumerate(history) if message.run_id == run_id]
    if not places:
        # An old answer that is only read again has been trimmed away, unless the history stops just short.
        if is_news or unsigned(history + stand_ins(history)) == unsigned(before):
            append_turn(history, before, turn)
        return
    earlier = history[: places[0]]
    later = history[places[-1] + 1 :]
    if later and later[0].role == "tool":
        return  # The caller has answered the turn's last calls, so the history is ahead of the run.
    if earlier != before:
        turn = unsigned(turn)
    turn = _with_own_ids(turn, earlier + later)
    if later:
        turn += stand_ins(turn)
    if unsigned(turn) != unsigned(history[places[0] : places[-1] + 1]):
        history[places[0] :] = turn + unsigned(later)


def remove_continued_turns(history: Messages, said: Messages) -> None:
    """A turn that brings the results of a waiting turn begins with a copy of it, and takes its place."""
    for message in said:
        if not message.tool_calls:
            continue
        waiting = waiting_turn(history, {call.id for call in message.tool_calls})
        if waiting is None:
            continue
        copies = _bare(said)
        if all(original in copies for original in _bare(messages_of(history, waiting))):
            history[:] = without(history, waiting)


def _bare(messages: Messages) -> Messages:
    """Without what a copy of a turn may lack."""
    return [message.model_copy(update={"provider_state": None, "run_id": None}) for message in messages]


def _with_own_ids(turn: Messages, others: Messages) -> Messages:
    """Turns that did not see each other may have the same call ids, which providers refuse."""
    answered = {message.tool_call_id for message in turn}
    taken = {call.id for message in others for call in message.tool_calls}
    made = {call.id for message in turn for call in message.tool_calls}
    # A call that is still open keeps its id, since the caller has been told it.
    clashes = made & answered & taken
    if not clashes:
        return turn
    in_use = taken | answered
    new_ids = {call_id: _unused_id(call_id, in_use) for call_id in clashes}
    return [_with_ids_replaced(message, new_ids) for message in turn]


def with_ids_restored(turn: Messages, as_made: Messages) -> Messages:
    """The reverse of `_with_own_ids`, given the turn as its run has it."""
    made = {call.id for message in as_made for call in message.tool_calls}
    changed = {call.id for message in turn for call in message.tool_calls} - made
    stems = {call_id: call_id.rpartition("_")[0] for call_id in changed}
    old_ids = {call_id: stem for call_id, stem in stems.items() if stem in made}
    return [_with_ids_replaced(message, old_ids) for message in turn] if old_ids else turn


def _unused_id(call_id: str, in_use: set[str | None]) -> str:
    number = 2
    while f"{call_id}_{number}" in in_use:
        number += 1
    return f"{call_id}_{number}"


def _with_ids_replaced(message: ModelMessage, new_ids: dict[str, str]) -> ModelMessage:
    calls = [call.model_copy(update={"id": new_ids.get(call.id, call.id)}) for call in message.tool_calls]
    answers = message.tool_call_id
    if answers in new_ids:
        answers = new_ids[answers]
    return message.model_copy(update={"tool_calls": calls, "tool_call_id": answers})


def last_turns(history: Messages, count: int) -> Messages:
    """A turn begins at a user message, so a call is never parted from its result."""
    starts = [position for position, message in enumerate(history) if message.role == "user"]
    if count >= len(starts):
        return list(history)
    if count <= 0:
        return []
    return unsigned(history[starts[-count] :])
