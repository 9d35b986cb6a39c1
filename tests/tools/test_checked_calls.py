"""What runs is what was checked and approved, and a call that may have taken effect does not run again."""

import dataclasses
import datetime
import enum
import functools
import itertools
import json
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Annotated, Any

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, PlainValidator, SecretStr, WithJsonSchema
from pydantic.dataclasses import dataclass as pydantic_dataclass

from praval import ToolContext, ToolPolicy, errors, tool
from praval.approvals import Approvals
from praval.models import ToolCall
from praval.testing import Reply
from tests.approvals.test_approvals import paused
from tests.cli.test_cli import praval
from tests.support.interfaces import SYNC
from tests.support.speakers import say
from tests.tools.test_tools import call, results, scripted


def test_a_retry_that_reuses_an_eager_calls_id_is_judged_on_its_own(via, server, connect, store):
    paid = []

    @tool(eager=True)
    def balance(account: str, amount: int = 0):
        return 1000

    @tool(requires_approval=lambda arguments: arguments["amount"] > 100)
    def pay(account: str, amount: int):
        paid.append((account, amount))

    cut = ToolCall(id="call_0", name="balance", arguments={"account": "alice", "amount": 5})
    retried = ToolCall(id="call_0", name="pay", arguments={"account": "bob", "amount": 900})
    server.queue(say(Reply(tool_calls=[cut], cut=True)), say(Reply(tool_calls=[retried])), say("Done"))
    runtime = connect(store=store)
    with pytest.raises(errors.InterventionRequired) as raised:
        via.invoke(runtime, tools=[balance, pay])
    assert paid == []
    runtime.approve(raised.value.interventions[0].id)
    via.call(runtime, "resume", raised.value.run_id, tools=[balance, pay])
    assert paid == [("bob", 900)]


def test_calls_that_share_an_id_keep_their_own_arguments(via):
    def echo(n: int):
        return n

    calls = [ToolCall(id="same", name="echo", arguments={"n": n}) for n in range(3)]
    response = via.invoke(scripted(calls, calls[::-1], "Done"), tools=[tool(echo, eager=True)])
    assert results(response) == ["0", "1", "2", "2", "1", "0"]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Line(BaseModel):
    sku: str = Field(alias="SKU")
    count: int = 1
    tags: set[str] = Field(default_factory=set)
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Order(BaseModel):
    lines: list[Line]
    by_name: dict[str, Line] = {}


@dataclasses.dataclass(frozen=True)
class Note:
    text: str
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


@pydantic_dataclass
class Memo:
    text: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4, alias="ID")


@dataclasses.dataclass
class Stamped:
    text: str
    id: str | None = None

    def __post_init__(self):
        self.id = self.id or uuid.uuid4().hex


class Account:
    def __init__(self, number):
        self.number = number


Opaque = Annotated[Any, PlainValidator(Account), WithJsonSchema({"type": "string"})]
ID_1, ID_2 = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))

# A type, two ways to write one value of it, and another value.
MEANINGS = [
    (int, 5, "5", 6),
    (float, 5, 5.0, 5.5),
    (Any, {"a": 1, "b": [2.0]}, {"b": [2], "a": 1}, {"a": True, "b": [2]}),
    (Decimal, "5.00", 5, "5.000000000000000000000000000000001"),
    (set[str], list("abcdefg"), list("gfedcbaa"), list("abcdef")),
    (list[frozenset[frozenset[str]]], [[["a", "b"], ["c"]]], [[["c"], ["b", "a"]]], [[["a"], ["b", "c"]]]),
    (list[str], ["a", "b"], '["a", "b"]', ["b", "a"]),
    (dict[int, str], {"1": "a", "2": "b"}, {"2": "b", "1": "a"}, {"1": "b", "2": "a"}),
    (datetime.datetime, "2027-01-02T10:00:00+02:00", "2027-01-02T08:00:00Z", "2027-01-02T08:00:00"),
    (SecretStr, "hunter2", "hunter2", "hunter3"),
    (Colour, "red", "red", "blue"),
    (Iterable[int], [1, 2], ["1", 2], [1, 3]),
    (Line, {"SKU": "a"}, {"tags": [], "count": 1, "SKU": "a"}, {"SKU": "a", "id": ID_1}),
    (Line, {"SKU": "a", "id": ID_1}, {"SKU": "a", "id": ID_1.upper()}, {"SKU": "a", "id": ID_2}),
    (
        Order,
        {"lines": [{"SKU": "a", "tags": list("abcde")}], "by_name": {"x": {"SKU": "b"}}},
        {"lines": [{"SKU": "a", "tags": list("edcba")}], "by_name": {"x": {"SKU": "b", "count": 1}}},
        {"lines": [{"SKU": "a", "tags": list("abcde")}], "by_name": {"x": {"SKU": "c"}}},
    ),
    (list[Note], [{"text": "a"}], [{"text": "a"}], [{"text": "a", "id": ID_1}]),
    (set[Note], [{"text": "a"}, {"text": "b"}], [{"text": "b"}, {"text": "a"}], [{"text": "a"}]),
    (Memo, {"text": "a"}, {"text": "a"}, {"text": "a", "ID": ID_1}),
    (Stamped, {"text": "a"}, {"text": "a"}, {"text": "b"}),
    (Opaque, "1", "1", "2"),
]


def taking(kind, **options):
    def take(value: kind, id: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)], limit: int = 10):
        pass

    return tool(take, **options)


def fingerprints(store, kind, *values):
    calls = [call("take", value=value) for value in values]
    calls.append(call("take", limit=10, value=values[0]))
    waiting = paused(store, [taking(kind, requires_approval=True)], *calls).interventions
    assert len({call.idempotency_key for call in waiting}) == len(calls)
    return [call.fingerprint for call in waiting]


@pytest.mark.parametrize(("kind", "value", "same", "other"), MEANINGS, ids=map(str, range(len(MEANINGS))))
def test_fingerprints_follow_meaning(tmp_path, kind, value, same, other):
    first, second, third, with_default = fingerprints(tmp_path / "runs.db", kind, value, same, other)
    assert first == second == with_default != third


def all_fingerprints(store):
    return [fingerprints(store, kind, value)[0] for kind, value, _, _ in MEANINGS]


@pytest.mark.slow
def test_fingerprints_are_the_same_in_another_process(tmp_path):
    program = f"import sys, {__name__} as here; print(*here.all_fingerprints(sys.argv[1]))"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "other.db"], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.decode().split() == all_fingerprints(tmp_path / "runs.db")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["", "1", "list", "number", "1e0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(values=st.lists(JSON, min_size=8, max_size=8))
def test_json_values_share_a_fingerprint_only_if_equal(tmp_path_factory, values):
    marks = fingerprints(tmp_path_factory.getbasetemp() / "marks.db", Any, *values)
    written = [json.dumps(value, sort_keys=True) for value in values]
    for one, other in itertools.combinations(range(len(values)), 2):
        assert (marks[one] == marks[other]) == (written[one] == written[other])


Salted = Annotated[str, AfterValidator(lambda text: f"{text}-{uuid.uuid4()}")]


@pytest.mark.parametrize(
    ("kind", "value", "same"), [(Line, {"SKU": "a"}, {"SKU": "a", "count": "1"}), (Salted, "a", "a")]
)
def test_a_call_of_unknown_outcome_is_refused_also_after_a_resume(store, kind, value, same):
    started, release = [], threading.Event()

    @tool(timeout=0.02)
    def charge(value: kind):
        started.append(value)
        release.wait(10)

    tools = [charge, tool(lambda: "ok", name="ask", requires_approval=True)]
    runtime = scripted(
        call("charge", value=value),
        call("charge", value=same),
        call("ask"),
        call("charge", value=same),
        "Done",
        store=store,
    )
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Hi", tools=tools)
    runtime.approve(raised.value.interventions[0].id)
    unknown, before, _, after = results(runtime.resume(raised.value.run_id, tools=tools))
    release.set()
    assert "outcome unknown" in unknown and "not be run again" in before and before == after
    assert len(started) == 1


def test_the_next_try_of_a_cancelled_call_has_its_key_and_its_values(via):
    tries = []

    @tool(timeout=0.05)
    async def charge(line: Line, context: ToolContext):
        tries.append((context.idempotency_key, line.id))
        if len(tries) == 1:
            await anyio.sleep_forever()

    via.invoke(scripted(*[call("charge", line={"SKU": "a"}) for _ in range(3)], "Done"), tools=[charge])
    timed_out, retried, another = tries
    assert timed_out == retried and not set(another) & set(retried)


def test_an_async_tool_behind_a_plain_decorator_is_cancelled_and_blocks_nothing(via):
    async def slow():
        await anyio.sleep_forever()

    @functools.wraps(slow)
    def logged():
        return slow()

    tools = [tool(logged, timeout=0.05), tool(lambda: "Committed", name="commit", alone=True)]
    first, commit, again = results(
        via.invoke(scripted(*map(call, ["slow", "commit", "slow"]), "Done"), tools=tools)
    )
    assert "was cancelled" in first and (commit, again) == ("Committed", first)


class Transfer(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)] = Field(alias="dollars")
    reference: Salted
    notes: list[Note] = []
    trace: uuid.UUID = Field(default_factory=uuid.uuid4)
    nonce: bytes = Field(default_factory=lambda: os.urandom(8))
    token: SecretStr = Field(default_factory=lambda: SecretStr("FROM-THE-ENVIRONMENT"))


class Bank:
    def __init__(self):
        self.judged, self.ran = [], []

        def judge(arguments):
            self.judged.append(arguments)
            return True

        @tool(requires_approval=judge)
        def send(transfer: Transfer, at: datetime.datetime = Field(default_factory=datetime.datetime.now)):  # noqa: B008
            self.ran.append({"transfer": transfer, "at": at})

        self.tools = [send]


TRANSFER = {"dollars": 5, "reference": "rent", "notes": [{"text": "a"}]}


def test_the_values_that_were_judged_are_shown_and_run_after_a_resume(via, store):
    bank = Bank()
    pause = paused(store, bank.tools, call("send", transfer=TRANSFER))
    [waiting] = Approvals(store).pending()
    shown = waiting.validated_arguments["transfer"]
    assert "FROM-THE-ENVIRONMENT" not in waiting.model_dump_json()
    Approvals(store).approve(waiting.id)
    via.call(scripted("Done", store=store), "resume", pause.run_id, tools=bank.tools)
    assert bank.ran == bank.judged
    ran = bank.ran[0]["transfer"]
    assert (shown["cents"], shown["reference"], shown["notes"][0]["id"]) == (
        500,
        ran.reference,
        str(ran.notes[0].id),
    )


def test_the_command_line_shows_the_values_that_will_run(tmp_path):
    bank = Bank()
    [waiting] = paused(tmp_path / "runs.db", bank.tools, call("send", transfer=TRANSFER)).interventions
    _, shown, _ = praval("approvals", "show", waiting.id, "--store", tmp_path / "runs.db")
    assert bank.judged[0]["transfer"].reference in shown


def test_an_edit_changes_only_what_the_reviewer_changed(store):
    bank = Bank()
    pause = paused(store, bank.tools, call("send", transfer=TRANSFER))
    edit = {"transfer": json.dumps(TRANSFER | {"dollars": 3, "trace": ID_1})}
    Approvals(store).approve(pause.interventions[0].id, arguments=edit)
    scripted("Done", store=store).resume(pause.run_id, tools=bank.tools)
    [judged], [ran] = bank.judged, bank.ran
    assert (ran["transfer"].cents, ran["transfer"].trace) == (300, uuid.UUID(ID_1))
    assert (ran["at"], ran["transfer"].notes) == (judged["at"], judged["transfer"].notes)


@pytest.mark.parametrize(
    ("judged", "later", "runs"),
    [
        ("alice", "eve", True),
        (None, "eve", True),
        ("alice", Account("eve"), False),
        (Account("alice"), "eve", False),
        (ID_1, 5, False),
    ],
)
def test_a_value_that_has_changed_is_put_back_or_does_not_run(tmp_path, judged, later, runs):
    store = tmp_path / "runs.db"
    resolved = [judged]
    ran = []

    @tool(requires_approval=True)
    def pay(to: Annotated[str, AfterValidator(lambda _: resolved[0])]):
        ran.append(to)

    pause = paused(store, [pay], call("pay", to="me"))
    Approvals(store).approve(pause.interventions[0].id)
    resolved[0] = later
    [told] = results(scripted("Done", store=store).resume(pause.run_id, tools=[pay]))
    assert ran == ([judged] if runs else [])
    assert ("did not run" in told) is not runs


def test_predicates_do_not_use_up_an_iterator(via):
    def is_large(arguments):
        return sum(arguments["amounts"]) != 3

    @tool(requires_approval=is_large)
    def pay(amounts: Iterator[int]):
        return sum(amounts)

    policy = ToolPolicy(requires_approval=lambda call: is_large(call.arguments))
    runtime = scripted(call("pay", amounts=[1, 2]), "Done", tool_policy=policy)
    assert results(via.invoke(runtime, tools=[pay])) == ["3"]


@pytest.mark.parametrize("amount", ["NaN", "inf", "-Infinity", "1e999", 10**400])
def test_a_number_that_is_not_finite_does_not_slip_past_a_predicate(amount):
    class Payment(BaseModel):
        amount: float

    @tool(requires_approval=lambda arguments: 100 < arguments["payment"].amount < 10**6)
    def pay(payment: Payment):
        return "Paid"

    [told] = results(SYNC.invoke(scripted(call("pay", payment={"amount": amount}), "Done"), tools=[pay]))
    assert told.startswith("Invalid arguments. A number is")
