"""One tenant can neither see nor change another's runs, by any method."""

import enum
import inspect
import json
import threading
import time
from datetime import timedelta
from typing import NamedTuple

import anyio
import pytest

from praval import Agent, ModelRuntime, errors, tool
from praval.approvals import Approvals
from praval.durable import RunStore
from praval.store.log import Listing, Relisting, RunExists, Version, Write
from praval.store.opening import store_at
from praval.testing import ScriptedProvider
from tests.cli.test_cli import on_a_terminal, praval
from tests.store.helpers import load, log_of, sql
from tests.tools.test_tools import call, scripted

TABLES = ("praval_runs", "praval_requests", "praval_log", "praval_listings")


@tool(requires_approval=True)
def refund(amount: float):
    return f"Refunded {amount}"


def pause(store, tenant, calls=1, **fields):
    """The first call of a new run that waits. An agent has made it, so an agent may resume it too."""
    runtime = scripted([call("refund", amount=n) for n in range(calls)], store=store, tenant=tenant)
    with pytest.raises(errors.InterventionRequired) as raised:
        Agent("clerk", runtime, tools=[refund]).chat("Hi", **fields)
    return raised.value.interventions[0]


def rewrite(store, tenant, waiting, *records, status=None, tidy=True):
    """Append to a run's log as its process would have."""
    claim = store_at(store).seen_by(tenant).claim(waiting.run_id)
    claim.append(Write([json.dumps(record) for record in records], status=status))
    claim.release(tidy=tidy)


def crash_in_tool(store, tenant, waiting):
    """Leave the run as a process does that is killed while the tool runs."""
    Approvals(store, tenant=tenant).approve(waiting.id)
    runs = store_at(store).seen_by(tenant)
    listed = runs.listing(waiting.id)
    text = json.dumps(json.loads(listed.text) | {"state": "started"})
    started = Relisting(Listing(waiting.id, waiting.run_id, Version("started", 1), text), listed.version)
    claim = runs.claim(waiting.run_id)
    claim.append(Write([json.dumps({"type": "call_started", "call_id": waiting.id})], [started]))
    claim.release(tidy=False)


def runs_in_every_state(store, tenant):
    """A call of each, by the state of its run."""
    states = ("waiting", "approved", "busy", "crashed", "failed", "finished")
    calls = {state: pause(store, tenant, metadata={"of": tenant}) for state in states}
    for state in ("approved", "busy", "failed", "finished"):
        Approvals(store, tenant=tenant).approve(calls[state].id)
    crash_in_tool(store, tenant, calls["crashed"])
    rewrite(store, tenant, calls["failed"], {"type": "run_failed", "error": "Stuck"}, status="failed")
    scripted("Done", store=store, tenant=tenant).resume(calls["finished"].run_id, tools=[refund])
    return calls


def everything_in(store):
    return [sorted(sql(store, f"SELECT * FROM {table}")) for table in TABLES]


def viewers(store, tenant):
    def runtime():
        return ModelRuntime(ScriptedProvider("Done"), store=store, tenant=tenant)

    def derived():
        """From a runtime of no tenant, which has used the store."""
        shared = ModelRuntime(ScriptedProvider("Done"), store=store)
        shared.failed()
        return shared.with_options(tenant=tenant)

    return {
        Approvals: Approvals(store, tenant=tenant),
        RunStore: RunStore(store, tenant=tenant),
        ModelRuntime: runtime(),
        Agent: Agent("clerk", derived(), tools=[refund]),
    }


class Use(NamedTuple):
    """How to call a method with the id of a call or of a run."""

    id_of: str
    keywords: dict = {}  # noqa: RUF012


TAKE_AN_ID = {
    "pending": [Use("run_id")],
    "intervention": [Use("id")],
    "approve": [
        Use("id"),
        Use("id", {"arguments": {"amount": 1}}),
        Use("id", {"arguments": {"amount": "x"}}),
    ],
    "reject": [Use("id")],
    "settle": [Use("id", {"result": "Paid"}), Use("id", {"run_again": True})],
    "resume": [Use("run_id", {"tools": [refund]})],
    "resume_stream": [Use("run_id", {"tools": [refund]})],
    "follow": [Use("run_id")],
    "send": [Use("run_id", {"message": "Hello"})],
    "cancel": [Use("run_id")],
    "retry": [Use("run_id")],
    "list_runs": [Use("run_id")],
    "export_run": [Use("run_id")],
    "delete_run": [Use("run_id")],
}
"""Each also stands for its async form."""


def public_methods(viewer):
    names = [name for name in dir(viewer) if not name.startswith("_")]
    return {name: getattr(viewer, name) for name in names if inspect.isroutine(getattr(viewer, name))}


def is_an_id_of_ours(parameter):
    """A `batch_id` is the provider's, and goes with a job, which tests/bulk holds to its tenant."""
    return parameter != "batch_id" and (parameter == "id" or parameter.endswith(("_id", "_ids")))


def methods_with_an_id(viewer):
    return {
        name: method
        for name, method in public_methods(viewer).items()
        if any(map(is_an_id_of_ours, inspect.signature(method).parameters))
    }


def outcome_of(method, id, keywords, backend):
    """What the method gives or raises, with the id blanked out. A stream is read to its end."""

    async def finish(begun):
        return await begun if inspect.isawaitable(begun) else [event async for event in begun]

    try:
        result = method(run_id=id) if method.__name__.endswith("list_runs") else method(id, **keywords)
        if inspect.isawaitable(result) or hasattr(result, "__aiter__"):
            return anyio.run(finish, result, backend=backend)
        return list(result) if hasattr(result, "__next__") else result
    except errors.PravalError as error:
        return type(error), f"{error} {getattr(error, '__notes__', '')}".replace(id, "ID")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "stranger", "backend"),
    [
        ("acme", "globex", "asyncio"),
        ("acme", None, "trio"),
        (None, "acme", "asyncio"),
        pytest.param("acme", "Acme", "trio", marks=pytest.mark.slow),
    ],
)
def test_every_method_takes_anothers_id_for_one_that_does_not_exist(store, owner, stranger, backend):
    calls = runs_in_every_state(store, owner)
    busy = store_at(store).seen_by(owner).claim(calls["busy"].run_id)
    before = everything_in(store)
    tried = set()
    for kind, viewer in viewers(store, stranger).items():
        for name, method in methods_with_an_id(viewer).items():
            plain_name = name if name in TAKE_AN_ID else name.removeprefix("a")
            assert plain_name in TAKE_AN_ID, f"Add {kind.__name__}.{name} to TAKE_AN_ID."
            tried.add((kind, name))
            for id_of, keywords in TAKE_AN_ID[plain_name]:
                missing = outcome_of(method, "no_such_id", keywords, backend)
                assert (
                    missing == []
                    if plain_name in ("pending", "list_runs")
                    else missing[0] is errors.NotFoundError
                )
                for state, theirs in calls.items():
                    found = outcome_of(method, getattr(theirs, id_of), keywords, backend)
                    assert found == missing, f"{kind.__name__}.{name} on a run that is {state}"
    assert everything_in(store) == before
    busy.release(tidy=True)
    assert {name for _, name in tried} == {form + name for name in TAKE_AN_ID for form in ("", "a")}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Approvals, RunStore, ModelRuntime, Agent])
def test_the_same_methods_find_a_tenants_own_ids(store, kind):
    for name in methods_with_an_id(viewers(store, "acme")[kind]):
        plain_name = name if name in TAKE_AN_ID else name.removeprefix("a")
        id_of, keywords = TAKE_AN_ID[plain_name][0]
        own = pause(store, "acme")
        if plain_name == "settle":
            crash_in_tool(store, "acme", own)
        elif plain_name.startswith("resume"):
            Approvals(store, tenant="acme").approve(own.id)
        method = getattr(viewers(store, "acme")[kind], name)
        found = outcome_of(method, getattr(own, id_of), keywords, "asyncio")
        if plain_name == "retry":
            assert "No worker has started" in found[1]
            continue
        gives_nothing = plain_name in ("send", "cancel", "delete_run")
        assert found is None if gives_nothing else found and not isinstance(found, tuple), (name, found)


@pytest.mark.parametrize(("owner", "stranger"), [("acme", "globex"), ("acme", None), (None, "acme")])
def test_methods_without_an_id_leave_anothers_runs_out(store, owner, stranger):
    runs_in_every_state(store, owner)
    before = everything_in(store)
    for viewer in viewers(store, stranger).values():
        for name in ("pending", "resumable", "failed"):
            assert getattr(viewer, name)() == anyio.run(getattr(viewer, f"a{name}")) == []
        assert viewer.prune(timedelta(0)) == anyio.run(viewer.aprune, timedelta(0)) == 0
    assert Approvals(store, tenant=stranger).tenants() == []
    assert everything_in(store) == before


def test_each_tenant_lists_its_own_runs_and_an_operator_those_of_all(store):
    tenants = [None, "acme", "globex"]
    calls = {tenant: runs_in_every_state(store, tenant) for tenant in tenants}

    def check(viewer, seen):
        def run_ids(*states):
            return [calls[tenant][state].run_id for tenant in seen for state in states]

        waiting = viewer.pending()
        assert [each.run_id for each in waiting] == run_ids("waiting", "crashed")
        assert [(each.tenant, each.metadata, each.state) for each in waiting] == [
            (tenant, {"of": tenant}, state) for tenant in seen for state in ("pending", "unknown")
        ]
        assert (viewer.resumable(), viewer.failed()) == (run_ids("approved", "busy"), run_ids("failed"))
        assert viewer.tenants() == seen

    operator = Approvals(store, all_tenants=True)
    check(Approvals(store, tenant="acme"), ["acme"])
    check(operator, tenants)
    check(Approvals(store), [None])

    theirs = calls["globex"]
    decided = [
        operator.approve(theirs["waiting"].id, arguments={"amount": 7}),
        operator.settle(theirs["crashed"].id, result="Paid"),
        operator.reject(pause(store, "globex", metadata={"of": "globex"}).id),
        operator.intervention(theirs["finished"].id),
    ]
    assert [(each.tenant, each.metadata) for each in decided] == [("globex", {"of": "globex"})] * 4
    resumed = scripted("Done", store=store, tenant="globex").resume(theirs["waiting"].run_id, tools=[refund])
    assert "Refunded 7" in resumed.messages[1].text
    assert (Approvals(store, tenant="acme").prune(timedelta(0)), operator.prune(timedelta(0))) == (2, 5)


def copy_as(store, waiting, tenant, run_id, outer=None):
    """Store a paused run of no tenant again, under a chosen id. Gives the id of its call."""
    source = store_at(store)
    call_id = f"call-{tenant}-{run_id}"

    def renamed(text):
        return text.replace(waiting.id, call_id).replace(waiting.run_id, run_id)

    listed = source.listing(waiting.id)
    relisting = Relisting(Listing(call_id, run_id, listed.version, renamed(listed.text)), None)
    write = Write([renamed(record) for record in log_of(source, waiting.run_id)], [relisting])
    source.seen_by(tenant).add(run_id, source.request_of(waiting.run_id), write, outer)
    return call_id


def resume_copy(store, tenant):
    # The digest of the model's address is salted with the run's id, which the copy has changed.
    return scripted("Done", store=store, tenant=tenant).resume(
        "order-7", tools=[refund], accept_changed_model=True
    )


def test_two_tenants_may_have_one_run_id(store):
    original = pause(store, None)
    acme_call, globex_call = (copy_as(store, original, each, "order-7") for each in ("acme", "globex"))
    operator = Approvals(store, all_tenants=True)
    assert [each.tenant for each in operator.pending("order-7")] == ["acme", "globex"]

    operator.approve(acme_call)
    assert (operator.resumable(), Approvals(store, tenant="globex").resumable()) == (["order-7"], [])
    globex = store_at(store).seen_by("globex")
    busy = globex.claim("order-7")
    assert resume_copy(store, "acme").content == "Done"
    assert operator.prune(timedelta(0)) == 1
    busy.append(Write([], status="open"))
    busy.release(tidy=True)
    assert [each.id for each in operator.pending("order-7")] == [globex_call]

    with pytest.raises(RunExists):
        copy_as(store, original, "acme", "order-7")
    copy_as(store, original, "initech", "order-7")


def test_an_inner_run_belongs_to_the_outer_run_of_its_own_tenant(store):
    original = pause(store, None)
    inner_call = copy_as(store, original, "acme", "inner", outer="order-7")
    operator = Approvals(store, all_tenants=True)
    for tenant in ("acme", "globex"):
        operator.approve(copy_as(store, original, tenant, "order-7"))
    acme = Approvals(store, tenant="acme")
    assert (acme.resumable(), operator.resumable()) == ([], ["order-7"])
    assert Approvals(store, tenant="globex").pending("order-7") == []

    resume_copy(store, "globex")
    assert operator.prune(timedelta(0)) == 1
    assert [(each.id, each.outer_run_id) for each in acme.pending("order-7")] == [(inner_call, "order-7")]
    assert acme.approve(inner_call).outer_run_id == "order-7"
    assert acme.resumable() == ["order-7"]


@pytest.mark.parametrize(
    ("tenant", "complaint"),
    [
        ("", "empty"),
        (7, "text, not int"),
        (0, "text, not int"),
        (b"acme", "text, not bytes"),
        ("a\0b", "NUL"),
        ("\ud83c", "surrogate"),
        ("t" * 257, "limit is 256"),
    ],
    ids=ascii,
)
def test_a_name_that_cannot_be_kept_exactly_is_refused_at_once(tenant, complaint):
    for make in (Approvals, lambda **given: ModelRuntime(ScriptedProvider(), **given)):
        with pytest.raises(errors.ConfigurationError, match=complaint):
            make(tenant=tenant)


@pytest.mark.parametrize("options", [{"all_tenants": True, "tenant": "acme"}, {"all_tenants": "false"}])
def test_all_tenants_must_be_meant(options):
    with pytest.raises(errors.ConfigurationError, match="all_tenants"):
        Approvals(**options)


def test_any_other_name_is_just_text(store):
    names = ["acme", "acme ", "ACME", "%", "*", "' OR ''='", "%s?", "None", "1", "01", "\xe9", "e\u0301"]
    names.append("".join(chr(0x20000 + n * 97) for n in range(256)))
    calls = [pause(store, name) for name in names]
    for name, own in zip(names, calls, strict=True):
        assert [(each.id, each.tenant) for each in Approvals(store, tenant=name).pending()] == [
            (own.id, name)
        ]
    customers = enum.Enum("Customers", {"ACME": "acme"}, type=str)
    assert [each.id for each in Approvals(store, tenant=customers.ACME).pending()] == [calls[0].id]


def test_metadata_is_stored_and_loaded_once_for_a_run(store):
    metadata = {"notes": "n" * 100_000, "odd": ["\0", "\ud83c", float("inf")]}
    first = pause(store, "acme", calls=20, metadata=metadata)
    approvals = Approvals(store, tenant="acme")
    assert approvals.approve(first.id).metadata == metadata
    assert sql(store, "SELECT max(length(text)) FROM praval_listings")[0][0] < 2000

    sql(store, "UPDATE praval_requests SET request = 'Lists do not read this.'")
    waiting = approvals.pending()
    assert (len(waiting), waiting[0].metadata) == (19, metadata)
    assert all(each.metadata is waiting[0].metadata for each in waiting)


def test_damaged_metadata_spoils_only_its_own_run(store, caplog):
    pause(store, None, metadata={"ticket": 1})
    sql(store, "UPDATE praval_requests SET metadata = '{'")
    sound = pause(store, None, metadata={"ticket": 2})
    assert [each.id for each in Approvals(store).pending()] == [sound.id]
    assert "damaged" in caplog.text


def test_runs_of_format_1_have_no_tenant_and_keep_their_metadata(store):
    load(store, "store-format-1.sql")
    assert Approvals(store, tenant="acme").pending() == []
    waiting = Approvals(store).pending()
    assert waiting
    assert [(each.tenant, each.metadata) for each in waiting] == [(None, {"ticket": 7})] * len(waiting)


def test_all_tenants_share_connections_threads_and_one_lock(store):
    def claim_as(tenant):
        return Approvals(store, tenant=tenant).location.open().add_claimed("order-7", "{}")

    claims = [claim_as("first")]
    threads = threading.active_count()
    claims += [claim_as(f"tenant-{n}") for n in range(50)]
    assert threading.active_count() <= threads + 1  # That of PostgreSQL's idle connections may start late.
    assert sql(store, "SELECT count(*), count(DISTINCT owner) FROM praval_runs") == [(51, 1)]
    for claim in claims:
        claim.release(tidy=True)


def add_strangers(store, count):
    """Runs of 100 other tenants that are open, failed, claimed or inner, each with a call that waits."""
    numbers = f"WITH RECURSIVE ns(n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM ns WHERE n < {count + 999})"
    sql(
        store,
        f"""INSERT INTO praval_runs (number, tenant, id, status, created, updated, owner, outer_id)
        {numbers}
        SELECT n, 't' || (n - n / 100 * 100), 'r' || n, CASE n & 3 WHEN 0 THEN 'failed' ELSE 'open' END, n, n,
        CASE n & 3 WHEN 1 THEN 0 END, CASE n & 3 WHEN 2 THEN 'r' || (n + 1) END FROM ns""",
    )
    listings = f"INSERT INTO praval_listings {numbers} SELECT 'c' || n, n, 'pending', 0, n, 0, '{{}}' FROM ns"
    sql(store, listings)


@pytest.mark.slow
@pytest.mark.parametrize("tenant", ["acme", None])
def test_other_tenants_runs_do_not_slow_a_list(store, tenant):
    own = pause(store, tenant, metadata={"ticket": 7})
    approvals = Approvals(store, tenant=tenant)
    lists = [approvals.pending, lambda: approvals.pending(own.run_id), approvals.resumable]
    lists += [approvals.failed, approvals.tenants, approvals.prune]

    def seconds(method):
        start = time.perf_counter()
        method()
        return time.perf_counter() - start

    def fastest():
        return [min(seconds(method) for _ in range(20)) for method in lists]

    alone = fastest()
    add_strangers(store, 100_000)
    for analysed in (False, True):
        if analysed:
            for table in TABLES:
                sql(store, f"ANALYZE {table}")
        assert max(crowded / before for crowded, before in zip(fastest(), alone, strict=True)) < 3


@pytest.mark.slow
def test_the_command_sees_every_tenant_or_the_one_that_is_named(tmp_path):
    store = str(tmp_path / "runs.db")
    plain = pause(store, None)
    acme = pause(store, "acme", metadata={"ticket": 7})
    rows = praval("approvals", "--store", store, "list")[1].splitlines()
    assert [row.split()[0] for row in rows] == ["ID", plain.id, acme.id]
    assert rows[2][rows[0].index("TENANT") :].startswith('"acme"')
    assert rows[2][rows[0].index("METADATA") :] == '{"ticket": 7}'

    listed = json.loads(praval("approvals", "--store", store, "list", "--tenant", "acme", "--json")[1])
    assert [(each["tenant"], each["metadata"]) for each in listed] == [("acme", {"ticket": 7})]


@pytest.mark.slow
def test_the_command_decides_only_for_the_tenant_that_is_named(tmp_path):
    store = str(tmp_path / "runs.db")
    acme = pause(store, "acme")
    for tenant, complaint in [("globex", "has no intervention"), ("", "empty")]:
        code, _, error = praval("approvals", "--store", store, "--tenant", tenant, "approve", acme.id)
        assert code != 0 and complaint in error
    assert 'tenant: "acme"' in praval("approvals", "--store", store, "approve", acme.id)[1]


@pytest.mark.slow
def test_a_tenant_and_its_metadata_cannot_steer_a_terminal(tmp_path):
    store = str(tmp_path / "runs.db")
    odd = "\x1b[2J\nFORGED\u202e\x9b"
    waiting = pause(store, odd, metadata={odd: "\ud83c"})
    for arguments in (["list"], ["show", waiting.id], ["list", "--json"]):
        shown = on_a_terminal("approvals", "--store", store, *arguments)
        assert shown.count("FORGED") == 2
        assert [mark for mark in ("\x1b", "\nFORGED", "\u202e", "\x9b") if mark in shown] == []
