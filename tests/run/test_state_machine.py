"""The pure core under any order of answers, retries, decisions, cancels and crashes.

The machine is a careless driver: it offers any record for any call, and a tool takes effect whenever the fold
accepts its start. So the guarantees rest on the fold, and not on the good manners of this test.
"""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from praval.models import AttemptRecord, Decision, ModelMessage, ModelResponse, ToolCall, Usage
from praval.models.costs import Tariff
from praval.models.interventions import CallRecord
from praval.run import records
from praval.run.moves import IllegalMove
from praval.run.planning import interruption, next_action, resumption
from praval.run.responses import history_so_far, response_of
from praval.run.state import START, advance
from praval.run.stored_form import intervention_in, state_in, write_for
from tests.support.generated.drawing import FULL

FIRST_STATES = {
    "plain": "ready",
    "idempotent": "ready",
    "guarded": "pending",
    "broken": "done",
    "external": "external",
}
TOOLS = st.sampled_from([*FIRST_STATES, "plain", "guarded"])
POSITIONS = st.integers(0, 3)
ACTIONS = st.sampled_from(["approve", "reject", "settle", "run_again"])
MOVES = ["start", "crash", "retry", "start", "approve", "run_again", "finish", "settle", "reject"]
MOVES += ["pause", "replace"]
TEXTS = st.sampled_from(["", "Done.", "naïve 🍋", "half \ud83c"])


def attempt(outcome):
    usage = Usage(input_tokens=3, output_tokens=2)
    return AttemptRecord("test", "model", outcome, None, 0.5, usage, usage, Tariff(None, ("model",)), 1.0)


def result_for(call, text):
    return call.answer(text, is_error=False)


class CarelessDriver(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state = START
        self.max_rounds = 2
        self.stored = []
        self.listings = {}
        self.status = "open"
        self.ids = 0
        # What has happened in the world, which no crash undoes.
        self.effects = Counter()
        self.leave_to_repeat = Counter()
        self.approved = set()
        self.running = set()
        self.attempts = 0
        self.sent = []

    def note(self, record):
        """Every record is stored at once, so a crash may come after any of them."""
        before = self.state
        unchanged = repr(before)
        self.state = advance(before, record)
        assert repr(before) == unchanged
        write = write_for(before, [record])
        self.stored += write.records
        self.status = write.status or self.status
        for relisting in write.relistings:
            earlier = self.listings.get(relisting.listing.id)
            assert relisting.replaces == (earlier.version if earlier else None)
            self.listings[relisting.listing.id] = relisting.listing

    def offer(self, record):
        try:
            self.note(record)
        except IllegalMove:
            return False
        return True

    def call_at(self, position):
        calls = list(self.state.calls.values())
        return calls[position % len(calls)]

    def action(self):
        if self.state.calls_in("started"):
            return "wait"
        return next_action(self.state, runs_calls=True, max_rounds=self.max_rounds)

    @initialize(tools=st.lists(TOOLS, min_size=1, max_size=4))
    def begin_with_a_round(self, tools):
        self.answer(tools, "", 0)
        self.open_round()

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS, moves=st.lists(st.sampled_from(MOVES), min_size=3, max_size=6))
    def move_one_call(self, position, moves):
        """Faults take several steps of one call to show, which the other rules alone seldom draw."""
        for move in moves:
            if move == "start":
                self.start(position, False)
            elif move == "finish":
                self.finish(position)
            elif move == "retry":
                self.retry_unasked(position)
            elif move == "pause":
                self.pause_inside(position)
            elif move == "replace":
                self.replace(position)
            elif move == "crash":
                self.crash_and_resume(0, True)
            else:
                self.decide(position, move)

    @precondition(lambda self: self.action() == "ask_model")
    @rule(tools=st.lists(TOOLS, max_size=4), text=TEXTS, retries=st.integers(0, 2))
    def answer(self, tools, text, retries):
        # The model numbers its calls from zero in every turn.
        calls = [ToolCall(id=f"c{n}", name=name, arguments={"n": n}) for n, name in enumerate(tools)]
        attempts = [attempt("error")] * retries + [attempt("ok")]
        message = ModelMessage(role="assistant", content=text, tool_calls=calls)
        answer = ModelResponse(content=text, tool_calls=calls, messages=[message], attempts=attempts)
        self.note(records.ModelAnswered(answer))
        self.attempts += len(attempts)

    @precondition(lambda self: self.action() == "ask_model")
    @rule(is_stuck=st.booleans())
    def fail_to_answer(self, is_stuck):
        self.note(records.TurnFailed([attempt("error")]))
        self.attempts += 1
        if is_stuck:
            self.note(records.RunFailed("ContextWindowError"))

    @precondition(lambda self: self.action() == "check_answer")
    @rule(verdict=st.sampled_from(["reask", "reask", "fail", "finish"]))
    def check_answer(self, verdict):
        correction = ModelMessage(role="user", content="Again.")
        endings = {
            "reask": records.Reasked(correction),
            "fail": records.RunFailed("StructuredOutputError"),
            "finish": records.RunFinished(),
        }
        self.note(endings[verdict])

    @precondition(lambda self: self.action() in ("open_round", "refuse_round"))
    @rule()
    def open_round(self):
        if self.action() == "refuse_round":
            assert self.state.rounds == self.max_rounds
            self.note(records.RunFailed("ToolRoundLimitError"))
            self.max_rounds += 2
            return
        calls = []
        for tool_call in self.state.answer.tool_calls:
            self.ids += 1
            call = CallRecord(
                id=f"int_{self.ids}",
                run_id="run_1",
                tool_call=tool_call,
                state=FIRST_STATES[tool_call.name],
                idempotent=tool_call.name == "idempotent",
            )
            if call.state == "done":
                call.result = result_for(call, "Invalid arguments.")
            calls.append(call)
        self.note(records.RoundOpened(calls))

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS, is_cancelled_first=st.sampled_from([False, False, False, True]))
    def start(self, position, is_cancelled_first):
        call = self.call_at(position)
        if not self.offer(records.CallStarted(call.id)):
            return
        if is_cancelled_first:
            self.note(records.CallWithdrawn(call.id))
            return
        assert call.tool_call.name != "guarded" or call.id in self.approved, "it started unapproved"
        assert call.tool_call.name not in ("broken", "external")
        self.effects[call.id] += 1
        self.running.add(call.id)
        if call.tool_call.name != "idempotent":
            assert self.effects[call.id] <= 1 + self.leave_to_repeat[call.id], "it started twice"

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS)
    def finish(self, position):
        call = self.call_at(position)
        accepted = self.offer(records.CallFinished(call.id, result_for(call, f"Result of {call.id}")))
        assert accepted or call.id not in self.running
        assert not (accepted and call.result is not None), "it got a second result"
        self.running.discard(call.id)

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS, action=ACTIONS)
    def decide(self, position, action):
        call = self.call_at(position)
        result = result_for(call, action) if action in ("reject", "settle") else None
        if not self.offer(records.DecisionMade(call.id, Decision(action=action, reviewer="r"), result)):
            return
        assert call.result is None and call.id not in self.running
        if action == "approve":
            self.approved.add(call.id)
        if action == "run_again":
            self.leave_to_repeat[call.id] += 1

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS)
    def pause_inside(self, position):
        call = self.call_at(position)
        if self.offer(records.CallPaused(call.id)):
            self.running.remove(call.id)
            self.leave_to_repeat[call.id] += 1  # What it has done so far is in the inner run's log.

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS)
    def replace(self, position):
        call = self.call_at(position)
        self.ids += 1
        fresh = {"id": f"int_{self.ids}", "state": FIRST_STATES[call.tool_call.name], "decisions": []}
        if self.offer(records.CallReplaced(call.id, call.model_copy(update=fresh))):
            assert call.state == "ready" and not self.offer(records.CallStarted(call.id))

    @precondition(lambda self: self.action() != "end")
    @rule(is_stop=st.sampled_from([False] * 7 + [True]))
    def send_or_stop(self, is_stop):
        if is_stop:
            self.note(records.RunStopped("Enough."))
        else:
            self.sent.append(f"Message {len(self.sent)}")
            self.note(records.MessageSent(ModelMessage(role="user", content=self.sent[-1])))

    @precondition(lambda self: self.action() == "deliver")
    @rule()
    def deliver(self):
        self.note(records.MessagesDelivered())

    @precondition(lambda self: self.state.phase == "answered" and self.action() not in ("end", "finish"))
    @rule(withholds_answer=st.booleans())
    def refuse_the_turn(self, withholds_answer):
        self.note(records.Reasked(ModelMessage(role="user", content="No."), withholds_answer))

    @invariant()
    def each_message_is_answered_or_handed_back_in_order(self):
        response = response_of(self.state, "run_1", ModelResponse(finish_reason="incomplete"))
        texts = [message.text for message in response.messages + response.undelivered]
        assert [text for text in texts if text.startswith("Message")] == self.sent

    @precondition(lambda self: self.state.calls)
    @rule(position=POSITIONS)
    def retry_unasked(self, position):
        self.offer(records.CallRetried(self.call_at(position).id))

    @precondition(lambda self: self.state.calls and self.state.stop_reason is None)
    @rule(is_last=st.sampled_from([False, False, False, True]))
    def close_round(self, is_last):
        due = self.action()
        accepted = self.offer(records.RunFinished() if is_last else records.RoundEnded())
        assert accepted == (due == "end_round" or (due == "finish" and is_last))

    @precondition(lambda self: self.running)
    @rule()
    def cancel(self):
        for record in interruption(self.state):
            self.note(record)
        assert {call.id for call in self.state.calls_in("unknown")} >= self.running
        self.running.clear()

    @precondition(lambda self: self.state.phase != "finished")
    @rule(survivors=st.integers(0, 6), is_still_idempotent=st.booleans())
    def crash_and_resume(self, survivors, is_still_idempotent):
        self.running.clear()
        self.state = state_in("run_1", self.stored)
        if self.state.phase == "finished":
            return
        tools = ["idempotent", "plain"] if is_still_idempotent else []
        # The resume may itself die part of the way, and another then begins.
        for record in resumption(self.state, tools)[:survivors]:
            self.note(record)
        for record in resumption(self.state, tools):
            self.note(record)
        assert self.action() not in ("wait", "end")

    @precondition(lambda self: self.state.phase == "finished")
    @rule()
    def read_the_answer_again(self):
        assert not self.offer(records.RunReopened())

    @invariant()
    def the_log_folds_to_the_state(self):
        assert state_in("run_1", self.stored) == self.state
        assert len(self.state.attempts) == self.attempts

    @invariant()
    def every_call_gets_one_result(self):
        owed = []
        for message in history_so_far(self.state, runs_calls=True):
            if message.role == "tool":
                assert owed.pop(0).id == message.tool_call_id
            else:
                assert not owed
                owed = list(message.tool_calls)
                if (
                    self.state.phase == "finished"
                    and self.state.stop_reason is None
                    and message.tool_calls is self.state.answer.messages[0].tool_calls
                ):
                    owed = [call for call in owed if call.name != "external"]
        assert not owed

    @invariant()
    def reviewers_see_what_waits(self):
        listed = {id: intervention_in(listing) for id, listing in self.listings.items()}
        waiting = {id for id, call in listed.items() if call.state in ("pending", "unknown")}
        assert waiting == {call.id for call in self.state.calls_in("pending", "unknown")}
        assert self.action() != "pause" or waiting or self.state.calls_in("paused")
        assert (self.status == "finished") == (self.state.phase == "finished")
        assert (self.status == "failed") == (self.state.failure is not None)

    def teardown(self):
        """From any state, a careful driver and a willing reviewer bring the run to its end."""
        self.max_rounds += 1
        self.crash_and_resume(0, True)
        while (action := self.action()) != "end":
            if action == "ask_model":
                self.answer([], "Done.", 0)
            elif action == "open_round":
                self.open_round()
            elif action == "end_round":
                self.note(records.RoundEnded())
            elif action == "deliver":
                self.deliver()
            elif action in ("check_answer", "finish"):
                if self.state.stop_reason is not None:
                    for call in self.state.calls_in("pending", "paused", "unknown", "external"):
                        self.note(records.CallDropped(call.id, result_for(call, "Stopped.")))
                self.note(records.RunFinished())
            else:
                self.move_each_call(action)
        assert self.state.phase == "finished"
        self.every_call_gets_one_result()
        self.the_log_folds_to_the_state()

    def move_each_call(self, action):
        before = self.state
        for position, call in enumerate(before.calls.values()):
            if action == "pause":
                self.decide(position, "approve" if call.state == "pending" else "run_again")
            elif call.state == "ready":
                self.start(position, False)
                self.finish(position)
        assert self.state != before, f"{action} had nothing to do"


TestCarelessDriver = pytest.mark.timeout(600)(CarelessDriver.TestCase)
TestCarelessDriver.settings = settings(
    max_examples=2000 if FULL else 100,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
