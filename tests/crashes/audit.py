"""Holds what the store says of a trial to what the model, the tools and the readers have seen."""

from collections import Counter, defaultdict
from itertools import groupby
from operator import attrgetter

from praval.durable import RunStore
from tests.crashes.model import serial_in
from tests.crashes.plans import IDEMPOTENT, all_calls_of, task_in
from tests.crashes.program import result_of
from tests.store.helpers import sql

_WAKING_SECONDS = 3


class Audit:
    """Each check gives a sentence for each breach that it finds."""

    def __init__(self, trial):
        self._trial = trial
        self._store = trial.deployment.store
        self._turns = {turn.serial: turn for turn in trial.model.turns}
        self._entries = trial.ledger.entries("entered")
        self._tools = {}
        for run in trial.watched:
            self._tools |= all_calls_of(run.job.task, run.job.plan)
        self._stored = [
            RunStore(self._store, tenant=tenant).export_run(run_id)
            for tenant, run_id in sql(self._store, "SELECT tenant, id FROM praval_runs")
        ]
        self._exports = {_task_of(export): export for export in self._stored}
        """By task, with the inner runs."""

    def breaches(self):
        checks = (
            self.every_run_ends,
            self.tools_run_once,
            self.starts_are_stored_first,
            self.finished_turns_stand,
            self.readers_have_the_final_text,
            self.notes_are_delivered_once,
            self.conversations_are_whole,
            self.no_piece_is_left,
        )
        return {check.__name__: found for check in checks if (found := list(check()))}

    def figures(self):
        trial = self._trial
        logged = {serial_in(text) for export in self._stored for text in _texts_of(export)}
        lost = [turn for turn in self._turns.values() if turn.serial not in logged]
        return {
            **trial.figures,
            "runs": len(trial.watched),
            "inner runs": len(self._stored) - len(trial.watched),
            "calls": len(self._tools),
            "calls cut off": len(self._entries) - len(trial.ledger.entries("left")),
            "unknown outcomes": len(trial.unknown_calls),
            "turns": len(logged),
            "turns lost": len(lost),
            "of those sent whole": sum(turn.ended_at is not None for turn in lost),
            "requests for a finished turn": len(list(self._repeated_requests())),
            "turns withdrawn": sum(run.attached.withdrawals for run in trial.watched),
            "reconnections": sum(run.reconnecting.connections - 1 for run in trial.watched),
            "notes": sum(run.was_sent_note for run in trial.watched),
            "conversations": len(trial.conversations),
        }

    def every_run_ends(self):
        for broken, messages in self._trial.model.refused:
            yield f"A request broke {broken}: {messages}"
        inner_tasks = [label for label, tool in self._tools.items() if tool == "delegate"]
        expected = [run.job.task for run in self._trial.watched] + inner_tasks
        yield from _differences("stored runs", map(_task_of, self._stored), expected)
        for task, export in self._exports.items():
            if (export.info.status, export.response.finish_reason) != ("finished", "stop"):
                yield f"{task} is {export.info.status}, with {export.response.finish_reason}."
            messages = export.response.messages
            labels = [call.arguments["label"] for message in messages for call in message.tool_calls]
            results = [message.text for message in messages if message.role == "tool"]
            if results != list(map(result_of, labels)):
                yield f"{task} has the results {results}."

    def tools_run_once(self):
        """Calls are told apart by their place in the plan, since a repeated turn would give them new ids."""
        keys = defaultdict(list)
        for entry in self._entries:
            keys[entry.label].append(entry.facts["key"])
        yield from _differences("calls that ran", keys.keys(), self._tools.keys())
        for label, tool in self._tools.items():
            if len(keys[label]) > 1 and tool not in IDEMPOTENT:
                yield f"{tool} ran {len(keys[label])} times for {label}."
            if len(set(keys[label])) > 1:
                yield f"{label} ran with different idempotency keys."
        for key, uses in Counter(key for own in keys.values() for key in set(own)).items():
            if uses > 1:
                yield f"{uses} calls share the key {key}."
        for call in self._trial.unknown_calls:
            if call.tool_call.name in IDEMPOTENT:
                yield f"A person had to settle the idempotent {call.tool_call.arguments['label']}."

    def starts_are_stored_first(self):
        """Each tool has looked for its own start. That must also have outlasted every fault since."""
        for entry in self._trial.ledger.entries("unsaved"):
            yield f"{entry.label} was running while the store had no start of it."
        starts = defaultdict(list)
        for export in self._stored:
            for logged in export.timeline:
                if logged.kind == "call_started":
                    starts[logged.tool_call.arguments["label"]].append(logged.at.timestamp())
        entries = Counter()
        for entry in self._entries:
            entries[entry.label] += 1
            if sum(at <= entry.at for at in starts[entry.label]) < entries[entry.label]:
                yield f"The log has no start before entry {entries[entry.label]} of {entry.label}."

    def finished_turns_stand(self):
        """A turn is finished once it has had any effect but its live text. See `_witnesses`.

        Each step must have one finished turn, and no request after that turn's last byte. A turn that was
        sent whole, but whose process died before the commit, is not finished. `figures` counts those.
        """
        for (task, step), turns in self._finished_turns().items():
            if len(turns) > 1:
                seen = {turn.serial: witness for turn, witness in turns.items()}
                yield f"Step {step} of {task} was finished more than once: {seen}"
            for turn in turns:
                if turn.ended_at is None:
                    yield f"Turn {turn.serial} counts as finished, but was never sent whole."
        for request in self._repeated_requests():
            if not self._was_frozen_on_its_way(request):
                yield f"Step {request.step} of {request.task} was requested again, by {request.pid}."

    def _finished_turns(self):
        """For each task and step, its finished turns with their first witness."""
        finished = defaultdict(dict)
        for witness, serial in self._witnesses():
            if turn := self._turns.get(serial):
                finished[turn.task, turn.step].setdefault(turn, witness)
        return finished

    def _repeated_requests(self):
        finished = self._finished_turns()
        for request in self._turns.values():
            ends = [turn.ended_at for turn in finished[request.task, request.step] if turn.ended_at]
            if ends and request.asked_at > min(ends):
                yield request

    def _was_frozen_on_its_way(self, request):
        """A worker may be frozen after its last look at the store and before its request is out. No lock can
        prevent that, so a task's first request after a waking is excused, and `figures` counts those.
        """
        same = [turn for turn in self._turns.values() if (turn.pid, turn.task) == (request.pid, request.task)]
        for pid, woke_at in self._trial.wakings:
            first = next((turn for turn in same if turn.asked_at > woke_at), None)
            if pid == request.pid and first is request and request.asked_at < woke_at + _WAKING_SECONDS:
                return True
        return False

    def _witnesses(self):
        for export in self._stored:
            for text in _texts_of(export):
                yield "it is in the log", serial_in(text)
        for run in self._trial.watched:
            for text in run.attached.ended_turns + run.reconnecting.ended_turns:
                yield "a reader saw it end", serial_in(text)
        for entry in self._entries:
            yield "one of its calls started", entry.facts["turn"]
        for entry in self._trial.ledger.entries("answered"):
            yield "a caller got it", serial_in(entry.facts["text"])
        for turn in self._turns.values():
            for role, text in turn.history:
                if role == "assistant":
                    yield "a later request had it", serial_in(text)

    def readers_have_the_final_text(self):
        for task, export in self._exports.items():
            for text in _texts_of(export):
                turn = self._turns.get(serial_in(text))
                if turn is None or (turn.task, turn.text) != (task, text):
                    yield f"The log of {task} has a turn that the model never gave it: {text!r}"
        for run in self._trial.watched:
            export = self._exports[run.job.task]
            yield from _misreadings(f"The attached reader of {run.job.task}", run.attached, export)
            yield from _misreadings(f"The reconnecting reader of {run.job.task}", run.reconnecting, export)
        answers = self._trial.ledger.entries("answered")
        for entry in answers:
            if entry.facts["text"] != self._exports[entry.label].response.content:
                yield f"The caller of {entry.label} got {entry.facts['text']!r}."
        if not self._trial.deployment.has_workers:
            yield from _differences(
                "answered calls", {entry.label for entry in answers}, self._exports.keys()
            )

    def notes_are_delivered_once(self):
        """Once in the run's messages and in its last request. Or never, if `send` refused it."""
        for run in self._trial.watched:
            response = self._exports[run.job.task].response
            expected = 1 if run.was_sent_note else 0
            kept = [message.text for message in response.messages].count(run.job.note)
            shown = self._turns[serial_in(response.content)].history.count(("user", run.job.note))
            if (kept, shown) != (expected, expected) or response.undelivered:
                yield f"{run.job.task} was sent {expected} notes, has {kept} and showed the model {shown}."

    def conversations_are_whole(self):
        for (tenant, name), turns in self._trial.conversations.items():
            history = RunStore(self._store, tenant=tenant).export_conversation(name).messages
            found = [(run_id, _said_in(group)) for run_id, group in groupby(history, attrgetter("run_id"))]
            exports = [self._exports[turn.job.task] for turn in turns]
            expected = [(each.info.id, _said_in(each.prompt + each.response.messages)) for each in exports]
            yield from _differences(f"turns of {tenant}/{name}", found, expected)
        runs = {run.job.task: run for run in self._trial.watched}
        for turn in self._turns.values():
            *recalled, _ = [task[0] for _, text in turn.history if (task := task_in(text))]
            run = runs.get(turn.task)
            if run is None:
                continue  # An inner run has no conversation.
            is_right = run.must_recall <= set(recalled) <= run.may_recall
            if not is_right or len(set(recalled)) < len(recalled):
                yield f"For step {turn.step} of {turn.task}, the model was shown the turns {recalled}."

    def no_piece_is_left(self):
        query = """SELECT tenant, id, count(*) FROM praval_pieces
            LEFT JOIN praval_runs ON number = run GROUP BY tenant, id"""
        for tenant, run_id, rows in sql(self._store, query):
            yield f"{tenant}/{run_id} has left {rows} rows in praval_pieces."


def _task_of(export):
    return task_in(export.prompt[-1].text)[0]


def _texts_of(export):
    return [entry.text for entry in export.timeline if entry.kind == "step"]


def _said_in(messages):
    return tuple((message.role, message.text) for message in messages)


def _misreadings(name, reader, export):
    texts = _texts_of(export)
    if (reader.ended_turns, reader.open_text) != (texts, ""):
        yield f"{name} has {[*reader.ended_turns, reader.open_text]}, and not {texts}."
    if reader.withdrawals_of_ended_turns:
        yield f"{name} was told to drop a turn that had ended."
    if reader.final.content != texts[-1]:
        yield f"{name} has the answer {reader.final.content!r}."
    calls = [call.id for message in export.response.messages for call in message.tool_calls]
    yield from _differences(f"{name}: calls", reader.calls, calls)
    yield from _differences(f"{name}: results", reader.results, calls)


def _differences(what, found, expected):
    found = Counter(found)
    expected = Counter(expected)
    if found != expected:
        yield f"{what}: {list(expected - found)} are missing, and {list(found - expected)} too many."
