"""No call runs without passing `before_call` and approval with the very arguments that it gets.

Each seed draws a run: eager and ordinary calls, attempts that are cut and retried, hooks whose rules change
between resumes, reviewers who edit or reject, and cancels in the middle of a tool.
"""

import random
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from praval import Hooks, ModelRuntime, Retry, ToolContext, ToolError, tool
from praval.errors import HookError, InterventionRequired
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.support.generated.drawing import FULL

NEEDS_APPROVAL_ABOVE = 40
CAPS = (30, 60, 90, 1000)


class World:
    """The hooks, the tools and the reviewer, who all write down what they have seen."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seen = Counter()
        self.passed_the_guard = set()
        self.left_the_rewriter = set()
        self.approved = set()
        self.first_tries = {}
        self.cut_short = set()
        self.this_entry = set()
        self.wanted = {}
        """By call, what the model last wrote, or the reviewer."""
        self.runs = Counter()
        self.leave_to_repeat = Counter()
        self.violations = []
        self.scope = None
        self.new_rules()

    def new_rules(self):
        """What a hook said before a resume counts for nothing after it."""
        self.passed_the_guard.clear()
        self.left_the_rewriter.clear()
        self.this_entry.clear()
        if self.random.random() < 0.5 or not hasattr(self, "cap"):
            self.cap = self.random.choice(CAPS[1:] * 2 + CAPS[:1])
            self.banned = self.random.randrange(5)

    def turns(self):
        for _ in range(self.random.randint(1, 4)):
            calls = [
                ToolCall(id=f"c{self.random.getrandbits(40)}", name=name, arguments={"amount": self.amount()})
                for name in self.random.choices(
                    ["peek", "pay", "sync_pay", "put"], k=self.random.randint(1, 4)
                )
            ]
            if self.random.random() < 0.3:
                # The attempt that is cut has the same ids, and other arguments.
                others = [call.model_copy(update={"arguments": {"amount": self.amount()}}) for call in calls]
                self.seen["cut"] += 1
                yield Reply("one two three", others, cut=True)
            self.wanted |= {call.id: int(call.arguments["amount"]) for call in calls}
            yield Reply("one two", calls)
        yield "Done."

    def amount(self):
        number = self.random.randrange(100)
        return self.random.choice([number, number, str(number)])

    def hooks(self):
        world = self

        class Guard(Hooks):
            async def before_call(self, call, context):
                for _ in range(world.random.randrange(3)):
                    await anyio.lowlevel.checkpoint()
                if world.scope and world.random.random() < 0.02:
                    raise KeyError
                if call.arguments["amount"] % 5 == world.banned:
                    raise ToolError("No.")
                world.passed_the_guard.add((call.id, call.arguments["amount"]))

        class Rewriter(Hooks):
            def before_call(self, call, context):
                amount = min(call.arguments["amount"], world.cap)
                world.left_the_rewriter.add((call.id, amount))
                return {"amount": amount}

        return Guard(), Rewriter()

    def tools(self):
        def effect(name, amount, context):
            what = (context.call_id, amount)
            self.seen[name] += 1
            # A call that a cancel cut short passed with these arguments before its first entry.
            is_again = what in self.cut_short or (name != "peek" and self.runs[context.call_id] > 0)
            as_entered = (amount, context.idempotency_key)
            if name != "peek" and self.first_tries.setdefault(context.call_id, as_entered) != as_entered:
                self.violations.append(f"{name} was entered again as another call")
            has_passed = what in self.passed_the_guard and what in self.left_the_rewriter
            if not (has_passed or is_again):
                self.violations.append(f"{name} ran unguarded with {amount}")
            if name != "peek" and amount > NEEDS_APPROVAL_ABOVE and what not in self.approved:
                self.violations.append(f"{name} ran unapproved with {amount}")
            if name != "peek" and not is_again and amount != min(self.wanted[context.call_id], self.cap):
                self.violations.append(f"{name} ran with {amount}, which nobody asked for")
            self.runs[context.call_id] += 1
            self.this_entry.add(what)
            if "pay" in name and self.runs[context.call_id] > 1 + self.leave_to_repeat[context.call_id]:
                self.violations.append(f"{name} ran twice")

        def async_tool(name):
            async def function(amount: int, context: ToolContext):
                effect(name, amount, context)
                if self.scope and self.random.random() < 0.15:
                    self.seen["cancel"] += 1
                    self.cut_short |= self.this_entry
                    self.scope.cancel()
                    await anyio.sleep_forever()
                return amount

            return function

        def sync_pay(amount: int, context: ToolContext):
            effect("sync_pay", amount, context)

        async def is_large(arguments):
            return arguments["amount"] > NEEDS_APPROVAL_ABOVE

        return [
            tool(async_tool("peek"), name="peek", eager=True),
            tool(async_tool("pay"), name="pay", requires_approval=is_large),
            tool(async_tool("put"), name="put", requires_approval=is_large, idempotent=True),
            tool(sync_pay, requires_approval=is_large),
        ]

    def review(self, runtime, waiting):
        call_id = waiting.tool_call.id
        choice = self.random.random()
        if waiting.state == "unknown":
            self.leave_to_repeat[call_id] += 1
            runtime.settle(waiting.id, reviewer="ada", run_again=True)
        elif choice < 0.15:
            runtime.reject(waiting.id, reason="No.", reviewer="ada")
        elif choice < 0.5:
            self.seen["edit"] += 1
            amount = self.random.randrange(100)
            self.wanted[call_id] = amount
            self.approved.add((call_id, amount))
            runtime.approve(waiting.id, reviewer="ada", arguments={"amount": amount})
        elif choice < 0.9:  # Otherwise it is left waiting.
            self.approved.add((call_id, waiting.validated_arguments["amount"]))
            runtime.approve(waiting.id, reviewer="ada")


async def play(seed, store):
    world = World(seed)
    guard, rewriter = world.hooks()
    retry = Retry(initial_delay=0)
    runtime = ModelRuntime(ScriptedProvider(*world.turns()), hooks=[guard], retry=retry, store=store)
    options = {"tools": world.tools(), "hooks": [rewriter]}
    response = None
    try:
        response = await runtime.ainvoke("Go.", **options)
    except InterventionRequired as pause:
        run_id = pause.run_id
    ids_by_call = {}
    while response is None:
        for waiting in runtime.pending(run_id):
            world.seen["void"] += ids_by_call.setdefault(waiting.tool_call.id, waiting.id) != waiting.id
            world.review(runtime, waiting)
        world.new_rules()
        with anyio.CancelScope() as world.scope, suppress(InterventionRequired, HookError):
            response = await runtime.aresume(run_id, **options)
    assert (response.content, world.violations) == ("Done.", []), f"seed {seed}"
    for message in response.messages:  # No result comes from a call of an attempt that was cut.
        if message.role == "tool" and message.text.isdigit():
            assert int(message.text) in (world.wanted[message.tool_call_id], *CAPS), f"seed {seed}"
    return world.seen


@pytest.mark.anyio
@pytest.mark.timeout(600)
async def test_every_call_that_runs_was_guarded_and_approved_as_it_is(tmp_path):
    seen = Counter()
    for seed in range(1000 if FULL else 60):
        seen += await play(seed, tmp_path / "runs.db")
    print(dict(seen))
    assert seen.keys() == {"peek", "pay", "sync_pay", "put", "cut", "edit", "void", "cancel"}
