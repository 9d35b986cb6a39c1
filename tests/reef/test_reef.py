"""One contract for a Reef in this process and a Reef on Redis."""

import os
import subprocess
import sys
import threading
from functools import partial

import anyio
import pytest

from praval import Agent, Reef, ToolError, errors
from praval.testing import ScriptedProvider
from praval.tools.key_source import KeySource, key_source
from tests.conftest import service
from tests.tools.test_tools import call, results, scripted

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["in-process", pytest.param("redis", marks=pytest.mark.live)])
def new_reef(request):
    return partial(
        Reef, service("redis") if request.param == "redis" else None, namespace=os.urandom(6).hex()
    )


async def test_messages_arrive_in_order_as_copies(new_reef):
    got, payload, before = [], {"items": (1,)}, len(anyio.get_running_tasks())

    async def handle(spore):
        got.append(spore)

    async with new_reef() as reef:
        ids = [await reef.send("b", payload, sender="a")]  # Before anyone has subscribed.
        await reef.subscribe("b", handle)
        ids += [await reef.send("b", n) for n in range(200)]
        payload["items"] = None
        await reef.wait_until_quiet()
        assert [spore.payload for spore in got] == [{"items": [1]}, *range(200)]
    assert [spore.id for spore in got] == ids and len(set(ids)) == 201
    assert (got[0].sender, got[0].recipient, got[0].delivery) == ("a", "b", 1)
    assert len(anyio.get_running_tasks()) == before


async def test_broadcast_reaches_each_member_once(new_reef):
    got = []
    async with new_reef() as reef:
        for name in ("a", "b", "b", "c"):
            last = await reef.subscribe(
                name, lambda spore: got.append((spore.recipient, spore.channel)), channels="news"
            )
        await reef.subscribe("outsider", pytest.fail)
        assert sorted(await reef.broadcast("news", "Hi", sender="a")) == ["b", "c"]
        await reef.wait_until_quiet()
        await last.cancel()
        assert (
            sorted(await reef.broadcast("news", "Hi")) == ["a", "b"]
            and await reef.broadcast("other", "Hi") == []
        )
        await reef.wait_until_quiet()
    assert sorted(got) == [(name, "news") for name in "abbc"]


async def test_request_and_reply(new_reef):
    async def divide(spore):
        if spore.payload == "never":
            await anyio.sleep(0.5)
        if spore.payload == "refuse":
            raise ToolError("Not today.")
        return {"half": spore.payload / 2, "to": spore.sender}

    async with new_reef() as reef:
        await reef.subscribe("b", divide, concurrency=2)
        await reef.subscribe("a", lambda spore: reef.sync.request("b", spore.payload))
        assert await reef.request("a", 3) == {"half": 1.5, "to": "a"}
        with pytest.raises(errors.HandlerError, match="Not today"):
            await reef.request("b", "refuse")
        with pytest.raises(errors.HandlerError, match=r"raised TypeError\.$"):
            await reef.request("b", "secret")
        with pytest.raises(errors.ReefTimeoutError, match="b did not reply"):
            await reef.request("b", "never", timeout=0.1)
        assert (await reef.request("b", 8))["half"] == 4


async def test_failing_handler_is_reported_and_harms_no_other(new_reef, caplog):
    got, reported = [], []
    async with new_reef(on_failure=reported.append) as reef:
        await reef.subscribe("b", lambda spore: got.append(1 / spore.payload))
        for n in (1, 0, 2):
            await reef.send("b", n)
        await reef.wait_until_quiet()
        [failure] = await reef.failures()
    assert got == [1, 0.5] and (failure.spore.payload, failure.reason) == (
        0,
        "Its handler raised ZeroDivisionError.",
    )
    assert isinstance(reported[0].error, ZeroDivisionError) and "ZeroDivisionError" in caplog.text


async def test_full_mailbox_holds_back_only_its_sender(new_reef):
    go, got = anyio.Event(), []

    async def slow(spore):
        await go.wait()
        got.append(spore.payload)

    async with new_reef(mailbox_size=2) as reef:
        await reef.subscribe("a-slow", slow, channels=["all"])
        await reef.subscribe("quick", lambda spore: got.append("quick"), channels=["all"])
        await reef.send("a-slow", 1), await reef.send("a-slow", 2)
        with pytest.raises(errors.ReefTimeoutError, match="a-slow stayed full"):
            await reef.broadcast("all", 0, timeout=0.3)
        with pytest.raises(errors.ReefTimeoutError):
            await reef.wait_until_quiet(timeout=0.05)
        go.set()
        await reef.send("a-slow", 3)
        await reef.wait_until_quiet()
    assert got == ["quick", 1, 2, 3]


async def test_quiet_means_the_whole_chain_has_ended(new_reef):
    hops = []

    async def bounce(spore):
        hops.append(spore.payload)
        with pytest.raises(errors.ReefError, match="itself"):
            await reef.wait_until_quiet()
        if spore.payload:
            await reef.send("ab"[spore.payload % 2], spore.payload - 1)

    async with new_reef() as reef:
        await reef.subscribe("a", bounce), await reef.subscribe("b", bounce)
        await reef.send("a", 30)
        await reef.wait_until_quiet()
        assert hops == list(range(30, -1, -1)) and await reef.failures() == []


async def test_sync_agent_asks_another_through_a_tool(new_reef):
    expert = Agent("expert", ScriptedProvider("Paris"))
    async with new_reef() as reef:
        steps = [
            call("ask_expert", message="The capital?"),
            lambda request: f"It is {request.messages[-1].text}.",
        ]
        guide = Agent("guide", ScriptedProvider(*steps), tools=[reef.tool_for("expert", "Knows places.")])
        await reef.subscribe("expert", lambda spore: expert.achat(f"{spore.sender}: {spore.payload}"))
        await reef.subscribe("guide", lambda spore: guide.chat(spore.payload))
        assert await reef.request("guide", "Where?") == "It is Paris."
    assert expert.history[0].text == "guide: The capital?"


async def test_error_in_the_block_cancels_handlers_and_comes_out_as_it_is(new_reef):
    started = anyio.Event()

    async def forever(spore):
        started.set()
        await anyio.sleep_forever()

    with pytest.raises(KeyError):
        async with new_reef() as reef:
            await reef.subscribe("b", forever)
            await reef.send("b", 1)
            await started.wait()
            raise KeyError
    with pytest.raises(errors.ReefError, match="not open"):
        await reef.send("b", 1)


async def test_misuse(new_reef):
    async with new_reef() as reef:
        for payload in (threading.Lock(), "x" * 17 * 2**20):
            with pytest.raises(errors.ReefError, match="payload"):
                await reef.send("b", payload)
        with pytest.raises(errors.ConfigurationError):
            await reef.send("a\nb", 1)
        with pytest.raises(errors.ReefError, match="Await"):
            reef.sync.send("b", 1)


def test_sync_program(new_reef):
    with new_reef().sync as reef:
        reef.subscribe("b", lambda spore: spore.payload * 2)
        reef.subscribe("a", lambda spore: reef.request("b", spore.payload))
        assert reef.request("a", 4) == 8
        reef.subscribe("c", print, channels="news").cancel()
        assert reef.broadcast("news", "Hi") == []


async def test_name_stays_on_a_channel_until_its_last_subscriber_cancels(new_reef):
    async with new_reef() as reef:
        first, second = [await reef.subscribe("a", id, channels="news") for _ in range(2)]
        await first.cancel()
        assert await reef.broadcast("news", 1) == ["a"]
        await reef.wait_until_quiet(), await second.cancel()
        assert await reef.broadcast("news", 2) == []


@pytest.mark.live
async def test_subscribers_in_other_reefs_keep_a_name_on_its_channel():
    new_reef = partial(Reef, service("redis"), namespace=os.urandom(6).hex())
    async with new_reef() as gone:
        await gone.subscribe("a", id, channels="news")
    async with new_reef() as one, new_reef() as other:
        assert await one.broadcast("news", 0) == ["a"]
        first, second = [await reef.subscribe("a", id, channels="news") for reef in (one, other)]
        await first.cancel()
        assert await one.broadcast("news", 1) == ["a"]
        await second.cancel()
        assert await one.broadcast("news", 2) == []


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (SystemExit(2), "SystemExit"),
        (ToolError("caf\udce9"), "caf"),
        (errors.InterventionRequired("run_7", []), "approval, as run_7"),
    ],
    ids=["exit", "half a character", "pause"],
)
async def test_unusual_failures_reach_the_requester(new_reef, error, told, caplog):
    caplog.set_level("CRITICAL", "praval")  # xdist cannot report a log that holds half a character.

    def handle(spore):
        raise error

    async with new_reef() as reef:
        await reef.subscribe("a", handle)
        for _ in range(2):
            with pytest.raises(errors.HandlerError, match=told):
                await reef.request("a", 1)


async def test_timed_out_request_is_not_reported_again_on_leaving():
    async with Reef() as reef:
        with pytest.raises(errors.ReefTimeoutError):
            await reef.request("nobody", 1, timeout=0.01)


async def test_an_id_follows_its_payload_when_a_handler_runs_again():
    ids = []
    async with Reef() as reef:
        await reef.subscribe("bank", id)
        for order in ("AB", "BA"):
            token = key_source.set(KeySource("one message"))
            ids.append({name: await reef.send("bank", name) for name in order})
            key_source.reset(token)
    assert ids[0] == ids[1] and len(set(ids[0].values())) == 2


async def test_leaving_in_process_finishes_the_work_or_says_what_is_stranded():
    got = []
    with pytest.raises(errors.ReefError, match="'typo'"):
        async with Reef() as reef:
            await reef.subscribe("b", got.append)
            await reef.send("b", 1), await reef.send("typo", 2)
    assert len(got) == 1


async def test_redis_that_is_down(server):
    server.close()
    with pytest.raises(errors.ReefError, match="Cannot use Redis") as raised:
        async with Reef(f"redis://:CANARY@127.0.0.1:{server.port}"):
            pass
    assert "CANARY" not in str(raised.value)


WORKER = """
import os, signal, sys, time
from praval import Agent, Reef, ToolContext
from praval.models import ToolCall
from praval.testing import ScriptedProvider

url, namespace, dies_on = sys.argv[1:]

def charge(order: str, context: ToolContext):
    reef.request("ledger", [order, context.idempotency_key])
    if order == dies_on:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(1.5 * (order == "slow"))

def handle(spore):
    made = ToolCall(id=os.urandom(4).hex(), name="charge", arguments={"order": spore.payload})
    return Agent("cashier", ScriptedProvider(made, f"Charged {spore.payload}"), tools=[charge]).chat("Go")

with Reef(url, namespace=namespace, takeover_after=0.5, max_deliveries=2).sync as reef:
    reef.subscribe("cashier", handle)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.live
class TestAcrossProcesses:
    @pytest.fixture
    async def shop(self):
        """The Reef of this process, what its ledger was told, and a function that starts a cashier."""
        url, namespace, ledger, workers = service("redis"), os.urandom(6).hex(), [], []

        async def start(dies_on=""):
            command, pipe = [sys.executable, "-c", WORKER, url, namespace, dies_on], subprocess.PIPE
            workers.append(worker := subprocess.Popen(command, stdin=pipe, stdout=pipe))
            await anyio.to_thread.run_sync(worker.stdout.readline)
            return worker

        async with Reef(url, namespace=namespace) as reef:
            await reef.subscribe("ledger", lambda spore: ledger.append((*spore.payload, spore.id)))
            yield reef, ledger, start
        for worker in workers:
            worker.kill(), worker.communicate()

    async def test_task_finishes_though_a_worker_is_killed_mid_message(self, shop):
        reef, ledger, start = shop
        doomed, orders = await start(dies_on="3"), [str(n) for n in range(8)]
        steps = [[call("ask_cashier", message=order) for order in orders], "All charged"]
        manager = Agent("manager", scripted(*steps), tools=[reef.tool_for("cashier", "Charges.")])

        async def replace_it():
            await anyio.to_thread.run_sync(doomed.wait)
            await start()

        async with anyio.create_task_group() as group:
            group.start_soon(replace_it)
            response = await manager.agenerate("Charge them all.")
        assert results(response) == [f"Charged {order}" for order in orders]
        # The redelivered message gave its tool the same key, and the message that it sent the same id.
        assert sorted(order for order, *_ in ledger) == sorted([*orders, "3"]) and len(set(ledger)) == 8

    async def test_slow_worker_keeps_its_message(self, shop):
        reef, ledger, start = shop
        await start(), await start()
        assert await reef.request("cashier", "slow") == "Charged slow" and len(ledger) == 1

    async def test_poison_message_is_set_aside(self, shop):
        reef, _, start = shop
        for _ in range(3):
            await start(dies_on="poison")
        with pytest.raises(errors.HandlerError, match="2 workers died"):
            await reef.request("cashier", "poison")
        assert await reef.request("cashier", "fine") == "Charged fine"
        assert [failure.spore.payload for failure in await reef.failures()] == ["poison"]
