"""The values of a call: which reach the tool untouched, which are stored, and which make it the same call."""

import dataclasses
import itertools
import math
import threading
import time
import uuid
from datetime import datetime
from typing import Annotated, Literal, NamedTuple
from zoneinfo import ZoneInfo

import anyio
import pytest
from pydantic import AfterValidator, AliasPath, BaseModel, ConfigDict, Field, Json, RootModel, SecretStr
from pydantic.json_schema import SkipJsonSchema

from praval import ToolContext, errors, tool
from praval.approvals import Approvals
from tests.approvals.test_approvals import approved, paused
from tests.tools.test_checked_calls import fingerprints
from tests.tools.test_tool_iterators import told
from tests.tools.test_tools import call, results, scripted


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@dataclasses.dataclass
class Account:
    name: str
    balance: float
    password: str = "HIDDEN-LOOKUP"


def test_a_live_object_reaches_the_tool_untouched(via, store):
    book = {"a": Account("a", 100)}
    judged = []

    def is_large(arguments):
        judged.append(arguments["account"])
        return arguments["amount"] > 50

    @tool(requires_approval=is_large, alone=True)
    def withdraw(account: Annotated[str, AfterValidator(book.get)], amount: int):
        account.balance -= amount

    small = [call("withdraw", account="a", amount=amount) for amount in (10, 20)]
    via.invoke(scripted(small, "Done"), tools=[withdraw])
    assert book["a"].balance == 70 and judged[0] is book["a"]

    run_id = approved(store, [withdraw], call("withdraw", account="a", amount=60))
    book["a"].balance = 500
    via.call(scripted("Done", store=store), "resume", run_id, tools=[withdraw])
    assert book["a"].balance == 440


def test_what_the_author_hides_or_looks_up_is_not_stored_or_restored(store):
    key = ["HIDDEN-OLD"]
    ran = []

    def current():
        return key[0]

    class Mail(BaseModel):
        to: str | SkipJsonSchema[None] = None
        skipped: SkipJsonSchema[str] | None = Field(default_factory=current)
        excluded: str = Field(default_factory=current, exclude=True)
        unprinted: str = Field(default_factory=current, repr=False)
        secret: SecretStr = Field(default_factory=lambda: SecretStr(current()))

    @dataclasses.dataclass
    class Server:
        skipped: SkipJsonSchema[str] = dataclasses.field(default_factory=current)
        excluded: Annotated[str, Field(exclude=True)] = dataclasses.field(default_factory=current)
        unprinted: str = dataclasses.field(default_factory=current, repr=False)

    @tool(requires_approval=True)
    def send(
        mail: Mail,
        server: Server,
        account: Annotated[str, AfterValidator(lambda name: Account(name, math.inf))],
        headers: Annotated[dict[str, str], AfterValidator(lambda given: {**given, "key": current()})],
        token: Annotated[SkipJsonSchema[str], Field(default_factory=current)],
    ):
        ran.extend([mail.skipped, mail.excluded, mail.unprinted, mail.secret.get_secret_value()])
        ran.extend([*dataclasses.astuple(server), headers["key"], token])

    pause = paused(store, [send], call("send", mail={"to": "b"}, server={}, account="a", headers={"x": "y"}))
    [waiting] = pause.interventions
    assert waiting.validated_arguments == {
        "mail": {"to": "b"},
        "server": {},
        "account": "<not shown>",
        "headers": {"x": "y"},
    }
    stored = b"".join(file.read_bytes() for file in store.parent.glob("runs.db*") if file.is_file())
    assert waiting.id.encode() in stored and b"HIDDEN" not in stored and "HIDDEN" not in repr(waiting)
    key[0] = "HIDDEN-NEW"
    Approvals(store).approve(waiting.id)
    scripted("Done", store=store).resume(pause.run_id, tools=[send])
    assert ran == ["HIDDEN-NEW"] * 9


class Node(BaseModel):
    children: list["Node"] = []


def test_a_deep_tree_of_defaults_is_checked():
    def save(tree: Node):
        return "Saved"

    tree = {}
    for _ in range(45):  # Work that doubled at each level would never end.
        tree = {"children": [tree]}
    assert told(save, tree=tree) == "Saved"


def test_a_default_factory_is_called_only_by_validation(store):
    numbers = itertools.count(1)

    class Invoice(BaseModel):
        number: int = Field(default_factory=lambda: next(numbers))

    first, second, _ = fingerprints(store, Invoice, {"number": 1}, {"number": 2})
    assert first != second and next(numbers) == 1


@dataclasses.dataclass
class Numbered:
    n: int
    m: int = 1
    id: str = dataclasses.field(init=False)

    def __post_init__(self):
        self.id = uuid.uuid4().hex


class Filled(BaseModel):
    n: int
    id: str | None = None

    def model_post_init(self, context):
        self.id = self.id or uuid.uuid4().hex


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Nested(BaseModel):
    amount: float = Field(0, validation_alias=AliasPath("total", "amount"))


@pytest.mark.parametrize(
    ("kind", "value", "same", "other"),
    [
        (Numbered, {"n": 1}, {"n": 1, "m": 1}, {"n": 1, "m": 2}),
        (Filled, {"n": 1}, {"n": 1, "id": None}, {"n": 1, "id": "a"}),
        (Cat | Dog, {"kind": "cat"}, {}, {"kind": "dog"}),
        (Nested, {"total": {"amount": 1}}, {"total": {"amount": 1.0}}, {"total": {"amount": 2}}),
        (RootModel[dict[str, Filled]], {"a": {"n": 1}}, {"a": {"n": "1", "id": None}}, {"b": {"n": 1}}),
    ],
)
def test_only_what_the_model_wrote_makes_a_call_different(store, kind, value, same, other):
    first, second, third, _ = fingerprints(store, kind, value, same, other)
    assert first == second != third


def test_a_retry_has_the_key_and_the_values_that_its_first_try_was_given(via):
    tries = []

    @tool(timeout=0.05)
    async def book(
        at: Annotated[str, AfterValidator(lambda _: time.time_ns())], seat: Filled, context: ToolContext
    ):
        tries.append((context.idempotency_key, at, seat.id, seat.n))
        seat.n += 1
        if len(tries) == 1:
            await anyio.sleep_forever()

    via.invoke(scripted(*[call("book", at="now", seat={"n": 1}) for _ in range(3)], "Done"), tools=[book])
    timed_out, retried, another = tries
    assert timed_out == retried and another[0] != retried[0]


def test_a_restored_time_keeps_its_zone(store):
    paris = ZoneInfo("Europe/Paris")
    ran = []

    @tool(requires_approval=True)
    def book(at: Annotated[datetime, Field(default_factory=lambda: datetime.now(paris))]):
        ran.append(at)

    [waiting] = paused(store, [book], call("book")).interventions
    Approvals(store).approve(waiting.id)
    scripted("Done", store=store).resume(waiting.run_id, tools=[book])
    assert ran == [datetime.fromisoformat(waiting.validated_arguments["at"])] and ran[0].tzinfo is paris


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True, frozen=True)
    amount: float = Field(1, alias="Amount")
    cap: float = math.inf


class Span(NamedTuple):
    start: float
    end: float = math.inf


@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (float | Literal["all"], lambda number: number),
        (Aliased, lambda number: {"amount": number}),
        (Nested, lambda number: {"total": {"amount": number}}),
        (Json[dict], lambda number: f'{{"a": {number}}}'),
        (Json[Aliased], lambda number: f'{{"Amount": {number}}}'),
        (set[Aliased], lambda number: [{"Amount": number}]),
        (Span, lambda number: [number]),
        (dict[float, int], lambda number: {number: 1}),
        (Annotated[list[Aliased], AfterValidator(lambda rows: rows[1:])], lambda n: [{}, {"Amount": n}]),
        (Annotated[list[Aliased], AfterValidator(lambda rows: rows[::-1])], lambda n: [{}, {"Amount": n}]),
    ],
)
def test_nan_is_refused_however_it_comes(kind, around):
    def pay(value: kind):
        return "Paid"

    assert told(pay, value=around("5")) == "Paid"
    assert told(pay, value=around("NaN")) == "Invalid arguments. A number is not finite."


class Payment(BaseModel):
    amount: int
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("amounts", [[2], [2, 1], [3, 1, 1]])
def test_an_edited_list_keeps_each_id_with_its_item(store, amounts):
    ran = []

    @tool(requires_approval=True)
    def pay(payments: list[Payment]):
        ran.extend(payments)

    [waiting] = paused(store, [pay], call("pay", payments=[{"amount": 1}, {"amount": 2}])).interventions
    shown = {(one["amount"], one["id"]) for one in waiting.validated_arguments["payments"]}
    Approvals(store).approve(waiting.id, arguments={"payments": [{"amount": n} for n in amounts]})
    scripted("Done", store=store).resume(waiting.run_id, tools=[pay])
    assert {(one.amount, str(one.id)) for one in ran} >= {one for one in shown if one[0] in amounts}
    assert [one.amount for one in ran] == amounts and len({one.id for one in ran}) == len(ran)


def edited_after_a_timeout(store, *, idempotent, asked, edit):
    """A charge of 5 has an unknown outcome. Then the model asks for another, and a reviewer edits that."""
    tries = []
    release = threading.Event()

    @tool(timeout=0.1, idempotent=idempotent, requires_approval=lambda _: bool(tries))
    def charge(payment: Payment, context: ToolContext):
        tries.append((context.idempotency_key, payment.id))
        if len(tries) == 1:
            release.wait(10)

    calls = [call("charge", payment={"amount": amount}) for amount in (5, asked)]
    runtime = scripted(*calls, "Done", store=store)
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Hi", tools=[charge])
    release.set()
    runtime.approve(raised.value.interventions[0].id, arguments={"payment": {"amount": edit}})
    return tries, results(runtime.resume(raised.value.run_id, tools=[charge]))[-1]


def test_an_edit_does_not_repeat_a_call_of_unknown_outcome(store):
    tries, result = edited_after_a_timeout(store, idempotent=False, asked=6, edit=5)
    assert len(tries) == 1 and "will not be run again" in result


def test_an_edit_into_an_idempotent_call_of_unknown_outcome_is_its_next_try(store):
    [first, second], _ = edited_after_a_timeout(store, idempotent=True, asked=6, edit=5)
    assert first == second


def test_an_edited_retry_does_not_reuse_the_key_or_the_ids_of_the_first_try(store):
    [first, second], _ = edited_after_a_timeout(store, idempotent=True, asked=5, edit=6)
    assert not set(first) & set(second)
