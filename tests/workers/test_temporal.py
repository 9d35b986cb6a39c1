"""What is particular to the Temporal engine: its settings, what it tells Temporal, and how much."""

import logging
import pickle
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
import pytest
import trustme
from anyio.abc import SocketAttribute
from anyio.streams.tls import TLSListener
from pydantic import SecretStr

from praval import ContentPart, errors
from praval.testing import Reply, ScriptedProvider
from praval.workers import Temporal
from tests.store.servers import Relay
from tests.workers.conftest import Gate, Site, Till, call, final_of, last_said, pause_of, status_of, until
from tests.workers.temporal_server import free_port, own_temporal

KEY = "CANARY-temporal-key"


def on_temporal(test):
    """The test gets a site with the Temporal engine."""
    for mark in (
        pytest.mark.live,
        pytest.mark.anyio,
        pytest.mark.parametrize("site", ["temporal"], indirect=True),
    ):
        test = mark(test)
    return test


@pytest.fixture
def anyio_backend():
    return "asyncio"  # For Temporal's client, which these tests look with. The contract runs on trio too.


class Workflows:
    """What Temporal holds about the runs."""

    def __init__(self, client):
        self.client = client

    @classmethod
    async def of(cls, site):
        from temporalio.client import Client

        return cls(await Client.connect(Temporal.from_url(site.engine).address))

    async def handle(self, run_id):
        """The workflow whose id ends with that of the run."""

        async def find():
            return {found.id async for found in self.client.list_workflows() if found.id.endswith(run_id)}

        (workflow_id,) = await until(find)
        return self.client.get_workflow_handle(workflow_id)

    async def closed_histories(self, run_id):
        """Once the run's workflow has completed, its history and those that it continued from, in order."""
        handle = await self.handle(run_id)
        with anyio.fail_after(30):
            await handle.result()
        histories = [await handle.fetch_history()]
        while (
            earlier := histories[0]
            .events[0]
            .workflow_execution_started_event_attributes.continued_execution_run_id
        ):
            histories.insert(
                0, await self.client.get_workflow_handle(handle.id, run_id=earlier).fetch_history()
            )
        return histories


def bytes_of(history):
    return b"".join(event.SerializeToString() for event in history.events)


def with_heartbeat_timeout(site, seconds):
    return replace(Temporal.from_url(site.engine), heartbeat_timeout=seconds)


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("temporal://host", Temporal("host:7233")),
        ("temporal://host:9/", Temporal("host:9")),
        ("temporal://[::1]/shop.a1", Temporal("[::1]:7233", "shop.a1")),
        ("temporal://host:9/shop?tls=true", Temporal("host:9", "shop", tls=True)),
        ("temporal://host?tls=false", Temporal("host:7233", tls=False)),
    ],
)
def test_a_url_gives_the_settings(url, settings):
    assert Temporal.from_url(url) == settings


@pytest.mark.parametrize(
    "make",
    [
        *(
            partial(Temporal.from_url, url)
            for url in (
                "host:7233",
                "http://host:7233",
                "temporal://",
                "temporal://host:port",
                "temporal://[::1",
                "temporal://host/a/b",
                "temporal://host?tls=maybe",
                f"temporal://host?api_key={KEY}",
                f"temporal://:{KEY}@host",
                f"temporal://user:{KEY}/x@host",
            )
        ),
        partial(Temporal, "temporal://host:7233"),
        partial(Temporal, f"{KEY}@host:7233"),
        partial(Temporal, "host"),
        partial(Temporal, "host:1", namespace=""),
        partial(Temporal, "host:1", api_key=f"{KEY}\n"),
        partial(Temporal, "host:1", api_key=""),
        partial(Temporal, "host:1", heartbeat_timeout=0.5),
        partial(Temporal, "host:1", heartbeat_timeout=float("nan")),
    ],
)
def test_wrong_settings_are_refused_without_being_quoted(make):
    with pytest.raises(errors.ConfigurationError) as refusal:
        make()
    assert KEY not in str(refusal.value)
    assert refusal.value.__context__ is None


def test_the_key_is_in_no_repr():
    assert KEY not in repr(Temporal("host:1", api_key=KEY))


@pytest.mark.slow
def test_the_settings_load_without_temporalio():
    code = "import sys, praval.workers; praval.Worker; assert 'temporalio' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_store_on_sqlite_is_refused(tmp_path):
    site = Site(str(tmp_path / "runs.db"), f"temporal://127.0.0.1:{free_port()}")
    with pytest.raises(errors.ConfigurationError, match="must be PostgreSQL"):
        async with site.worker(site.runtime()):
            pass
    site.close()


@on_temporal
async def test_a_server_that_is_not_there_is_named_at_entry(site, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    address = f"127.0.0.1:{free_port()}"
    told = f"{address}, in the namespace 'default'. Check that the server is up"
    with pytest.raises(errors.ConfigurationError, match=told) as refusal:
        async with site.worker(site.runtime(), engine=Temporal(address, api_key=SecretStr(KEY))):
            pass
    assert KEY.encode() not in pickle.dumps(refusal.value)
    assert KEY not in caplog.text + "".join(capfd.readouterr())


@on_temporal
@pytest.mark.parametrize("concurrency", [0, 1])
async def test_a_namespace_that_is_not_there_is_named_at_entry(site, concurrency):
    with pytest.raises(errors.ConfigurationError, match=r"'nowhere'.* Create that namespace"):
        async with site.worker(site.runtime(), engine=f"{site.engine}/nowhere", concurrency=concurrency):
            pass


@on_temporal
async def test_a_server_behind_tls_is_used_only_with_its_certificate_authority(site):
    from temporalio.service import TLSConfig

    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("127.0.0.1").configure_cert(context)
    host, port = Temporal.from_url(site.engine).address.split(":")

    async def copy(source, target):
        with suppress(anyio.BrokenResourceError):
            async for data in source:
                await target.send(data)

    async def pass_on(client):
        async with (
            client,
            await anyio.connect_tcp(host, int(port)) as server,
            anyio.create_task_group() as both,
        ):
            both.start_soon(copy, client, server)
            both.start_soon(copy, server, client)

    runtime = site.runtime("Done.")
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as group:
        group.start_soon(TLSListener(listener, context, standard_compatible=False).serve, pass_on)
        address = f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        with pytest.raises(errors.ConfigurationError, match="UnknownIssuer"):
            async with site.worker(runtime, engine=f"temporal://{address}?tls=true"):
                pass
        tls = TLSConfig(server_root_ca_cert=authority.cert_pem.bytes())
        async with site.worker(runtime, engine=Temporal(address, tls=tls)) as worker:
            assert (await final_of(runtime, await worker.start("Go."))).content == "Done."
        group.cancel_scope.cancel()


@on_temporal
async def test_temporal_is_told_ids_and_nothing_else(site, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    till = Till()
    steps = [
        Reply("CANARY-text", [call("refund", order="CANARY-argument")]),
        Reply("CANARY-error", status=400),
    ]
    runtime = site.runtime(*steps, tenant="acme")
    engine = replace(Temporal.from_url(site.engine), api_key=KEY, tls=False)
    async with site.worker(runtime, tools=[till.tool], engine=engine) as worker:
        run_id = await worker.start("CANARY-prompt", tenant="acme", metadata={"note": "CANARY-metadata"})
        waiting = await pause_of(runtime, run_id)
        await runtime.asend(run_id, "CANARY-message")
        await runtime.aapprove(waiting.id, reviewer="CANARY-reviewer")
        with pytest.raises(errors.RequestRejectedError):
            await final_of(runtime, run_id)
        (history,) = await (await Workflows.of(site)).closed_histories(run_id)
    assert history.workflow_id.endswith(f"/acme/{run_id}")
    assert run_id.encode() in bytes_of(history)
    assert b"CANARY" not in bytes_of(history)
    assert KEY not in caplog.text + "".join(capfd.readouterr())


@on_temporal
async def test_the_longest_names_stay_apart(site):
    tenants = ["語" * 255 + last for last in "ab"]
    run_id = "r" * 200
    async with site.worker(site.runtime(last_said, last_said), name="語" * 100) as worker:
        for tenant in tenants:
            await worker.start(tenant[-1], run_id=run_id, tenant=tenant)
        assert [(await final_of(site.outside(tenant), run_id)).content for tenant in tenants] == ["a", "b"]


@on_temporal
async def test_a_paused_run_has_no_activity_and_its_workflow_ends_with_a_cancel(site):
    runtime = site.runtime(call("refund", order="B7"), "Hello.")
    workflows = await Workflows.of(site)
    async with site.worker(runtime, tools=[Till().tool], concurrency=1) as worker:
        run_id = await worker.start("Refund B7.")
        await pause_of(runtime, run_id)
        assert (await final_of(runtime, await worker.start("Hi."))).content == "Hello."
        handle = await workflows.handle(run_id)

        async def is_waiting():
            return (await handle.fetch_history()).events[-1].HasField("timer_started_event_attributes")

        await until(is_waiting)
        description = await handle.describe()
        assert (description.status.name, list(description.raw_description.pending_activities)) == (
            "RUNNING",
            [],
        )
        await runtime.acancel(run_id)
        assert len(await workflows.closed_histories(run_id)) == 1


@on_temporal
async def test_a_worker_of_concurrency_0_polls_no_task_queue(site):
    from temporalio.api.enums.v1 import TaskQueueType
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

    workflows = await Workflows.of(site)
    async with site.worker(site.runtime(), name="shop", concurrency=0) as worker:
        handle = await workflows.handle(await worker.start("Go."))
        queue = TaskQueue(name=(await handle.describe()).task_queue)
        for kind in (TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY):
            request = DescribeTaskQueueRequest(namespace="default", task_queue=queue, task_queue_type=kind)
            assert list((await workflows.client.workflow_service.describe_task_queue(request)).pollers) == []
    assert queue.name.split("/")[2] == "shop"


async def measured_history(site, prompt, steps, **options):
    runtime = site.runtime(*steps, "Done.")
    async with site.worker(runtime, **options) as worker:
        run_id = await worker.start(prompt)
        with anyio.fail_after(100):
            await (await (await Workflows.of(site)).handle(run_id)).result()
        (history,) = await (await Workflows.of(site)).closed_histories(run_id)
    print(f"The history has {len(history.events)} events and {len(bytes_of(history))} bytes.")
    assert len(history.events) < 20
    assert len(bytes_of(history)) < 4000
    return (await runtime.aexport_run(run_id)).response


@on_temporal
async def test_the_history_of_2000_steps_is_small(site):
    async def count() -> int:
        """Count one."""
        return 1

    steps = [call("count") for _ in range(1999)]
    response = await measured_history(site, "Count.", steps, tools=[count], max_tool_rounds=2000)
    assert (response.content, len(response.messages)) == ("Done.", 3999)


@on_temporal
async def test_the_history_of_a_run_with_20_mb_attached_is_small(site):
    report = b"%PDF-1.7\n" + bytes(range(256)) * 80_000
    received = []

    def read(request):
        received.append(request.messages[-1].content[-1])
        return "Read."

    prompt = [{"role": "user", "content": ["Read this.", ContentPart.file(report)]}]
    assert (await measured_history(site, prompt, [read])).content == "Read."
    assert received == [ContentPart.file(report)]


@on_temporal
async def test_many_pauses_continue_as_new(site):
    till = Till()
    orders = [f"B{number}" for number in range(22)]
    runtime = site.runtime(*[call("refund", order=order) for order in orders], "Done.")
    workflows = await Workflows.of(site)
    async with site.worker(runtime, tools=[till.tool], max_tool_rounds=50) as worker:
        run_id = await worker.start("Refund them all.")
        for _ in orders:
            (waiting,) = await until(lambda: runtime.apending(run_id))
            await runtime.aapprove(waiting.id)
        histories = await workflows.closed_histories(run_id)
    print(
        "The histories have",
        [(len(one.events), len(bytes_of(one))) for one in histories],
        "events and bytes.",
    )
    assert (till.refunded, await status_of(runtime, run_id)) == (orders, "finished")
    assert len(histories) > 1
    assert max(len(history.events) for history in histories) < 230


@on_temporal
async def test_a_flood_of_wakes_continues_as_new_and_lets_the_tool_finish(site):
    gate = Gate()
    runtime = site.runtime(call("wait"), last_said)
    workflows = await Workflows.of(site)
    async with site.worker(runtime, tools=[gate.tool], engine=with_heartbeat_timeout(site, 3)) as worker:
        run_id = await worker.start("Wait.")
        await until(lambda: gate.entered)
        handle = await workflows.handle(run_id)
        while (await handle.describe()).history_length < 1000:
            async with anyio.create_task_group() as group:
                for _ in range(50):
                    group.start_soon(handle.signal, "wake")  # As a `send` does, but faster.

        async def is_being_halted():
            events = (await handle.fetch_history()).events
            return any(event.HasField("activity_task_cancel_requested_event_attributes") for event in events)

        await until(is_being_halted)
        await gate.open_after(2)  # The cancel comes with the next heartbeat.
        histories = await workflows.closed_histories(run_id)
    assert ((await final_of(runtime, run_id)).content, gate.entered) == ("Passed.", 1)
    assert len(histories) == 2


@on_temporal
async def test_heartbeats_go_on_while_a_leaving_worker_finishes_a_tool(site):
    gate = Gate()
    options = {"tools": [gate.tool], "engine": with_heartbeat_timeout(site, 2)}
    runtime = site.runtime(call("wait"))
    may_leave = anyio.Event()

    async def work():
        async with site.worker(runtime, **options) as worker:
            await worker.start("Wait.", run_id="order-7")
            await may_leave.wait()

    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await until(lambda: gate.entered)
        async with site.worker(site.runtime(last_said), **options):
            may_leave.set()
            await gate.open_after(4.5)
            assert (await final_of(runtime, "order-7")).content == "Passed."
    assert gate.entered == 1


@on_temporal
async def test_a_run_that_was_left_is_taken_up_long_before_the_heartbeat_timeout(site):
    gate = Gate()
    options = {"tools": [gate.tool], "engine": with_heartbeat_timeout(site, 600)}
    runtime = site.runtime(call("wait"), last_said)
    async with anyio.create_task_group() as group, site.worker(runtime, **options) as worker:
        run_id = await worker.start("Wait.")
        await until(lambda: gate.entered)
        group.start_soon(gate.open_after, 0.05)
    left_at = time.monotonic()
    async with site.worker(runtime, **options):
        assert (await final_of(runtime, run_id)).content == "Passed."
        print(f"The run ended {time.monotonic() - left_at:.2f} seconds after the first worker had left.")


@on_temporal
async def test_a_live_worker_that_is_cut_off_from_temporal_is_displaced(site):
    relay = Relay(site.engine)
    model = ScriptedProvider(Reply("word " * 10_000, delay=0.01))
    runtime = site.runtime_with(model)
    engine = replace(Temporal.from_url(relay.url), heartbeat_timeout=1.5)
    async with site.worker(runtime, engine=engine, concurrency=1) as worker:
        run_id = await worker.start("Talk.")
        await until(lambda: model.requests)
        relay.is_down = True
        with anyio.fail_after(5.5):  # After 6.5 seconds the first worker would leave by itself.
            async with site.worker(site.runtime("Taken over.")):
                assert (await final_of(runtime, run_id)).content == "Taken over."
        relay.is_down = False
    relay.close()


@on_temporal
async def test_a_terminated_workflow_halts_its_run_and_retry_goes_on_with_it(site):
    model = ScriptedProvider(Reply("word " * 10_000, delay=0.01), "Done.")
    runtime = site.runtime_with(model)
    workflows = await Workflows.of(site)
    async with site.worker(runtime, engine=with_heartbeat_timeout(site, 2)) as worker:
        run_id = await worker.start("Talk.")

        async def is_halted():
            return await status_of(runtime, run_id) != "running"

        await until(lambda: model.requests)
        await (await workflows.handle(run_id)).terminate()
        await until(is_halted)
        await worker.retry(run_id)
        assert (await final_of(runtime, run_id)).content == "Done."


@on_temporal
async def test_an_outage_of_the_server_loses_no_start_no_decision_and_no_result(site, tmp_path, caplog):
    gate = Gate()
    till = Till()

    def answer(request):
        last = request.messages[-1]
        return {"Wait.": call("wait"), "Refund.": call("refund", order="B7")}.get(last.text, last.text)

    runtime = site.runtime(*[answer] * 5)
    with own_temporal(tmp_path) as server:
        engine = Temporal(server.address, heartbeat_timeout=2)
        async with site.worker(runtime, tools=[gate.tool, till.tool], engine=engine) as worker:
            await worker.start("Wait.", run_id="running")
            waiting = await pause_of(runtime, await worker.start("Refund.", run_id="paused"))
            await until(lambda: gate.entered)
            server.kill()
            await runtime.aapprove(waiting.id)
            await worker.start("Hello.", run_id="new")
            await anyio.sleep(2)
            await anyio.to_thread.run_sync(server.start)
            assert (await final_of(runtime, "new")).content == "Hello."
            assert (await final_of(runtime, "paused")).content == "Refunded B7."
            await gate.open_after(2)  # By now Temporal has timed its attempt out, and begun another.
            assert (await final_of(runtime, "running")).content == "Passed."
            server.kill()
            leaving_at = time.monotonic()
    assert time.monotonic() - leaving_at < 8
    assert (gate.entered, till.refunded) == (1, ["B7"])
