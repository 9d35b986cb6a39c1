"""What each run is to do. Its prompt holds the whole plan, so the model needs no memory of a run.

In "Task acme/run-7: look_up+charge delegate(refund)", a space parts the rounds and a plus the calls of one
round. `delegate` begins an inner run, with the plan in its brackets.
"""

import re
from dataclasses import dataclass

TENANTS = ("acme", "bolt")
IDEMPOTENT = ("look_up", "delegate")

_ROUNDS = (
    *("look_up", "look_up+look_up", "charge", "charge+look_up", "charge+ship"),
    *("refund", "refund+look_up", "delegate(look_up)", "delegate(charge)+look_up", "delegate(refund)"),
)


@dataclass(frozen=True)
class Job:
    tenant: str
    run_id: str
    plan: str
    conversation: str | None
    note_after: float | None
    """How many seconds after its start a message is sent in."""

    @property
    def task(self):
        return f"{self.tenant}/{self.run_id}"

    @property
    def prompt(self):
        return prompt_of(self.task, self.plan)

    @property
    def note(self):
        return f"Note for {self.task}."


def prompt_of(task, plan):
    return f"Task {task}: {plan}"


def task_in(text):
    """The name and the plan of a task, or `None` if the text is no prompt."""
    found = re.fullmatch(r"Task (\S+): (.+)", text)
    return found.groups() if found else None


def calls_of(task, plan, step):
    """The label, the tool and the inner plan of each call of a step. Steps count from 1."""
    rounds = plan.split()
    if step > len(rounds):
        return []
    calls = []
    for position, call in enumerate(rounds[step - 1].split("+")):
        tool, _, inner_plan = call.removesuffix(")").partition("(")
        calls.append((f"{task}/{step}.{position}", tool, inner_plan))
    return calls


def all_calls_of(task, plan):
    """The tool of each label, with those of inner runs. An inner task is named by its call's label."""
    tools = {}
    for step in range(1, len(plan.split()) + 1):
        for label, tool, inner_plan in calls_of(task, plan, step):
            tools[label] = tool
            tools |= all_calls_of(label, inner_plan)
    return tools


def jobs_of_lane(lane, chance):
    """Jobs without end. Neighbouring lanes use the same ids and names, each for a tenant of its own."""
    pair, side = divmod(lane, len(TENANTS))
    number = 0
    while True:
        conversation = f"chat-{pair}-{number}" if chance.random() < 0.3 else None
        for _ in range(3 if conversation else 1):
            plan = " ".join(chance.choices(_ROUNDS, k=chance.randint(2, 3)))
            note_after = chance.uniform(0, 2) if chance.random() < 0.4 else None
            yield Job(TENANTS[side], f"run-{pair}-{number}", plan, conversation, note_after)
            number += 1
