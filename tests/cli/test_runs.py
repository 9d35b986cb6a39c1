"""`praval runs` and `praval conversations`, on stores that real runs have written."""

import json
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress

import anyio
import pytest

from praval import Agent, ModelRuntime, ToolContext, Worker, tool
from praval.approvals import Approvals
from praval.durable import RunStore
from praval.errors import InterventionRequired, PravalError
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from praval.ui import conversation_prefix
from tests.cli.test_cli import PRAVAL, on_a_terminal
from tests.support.server import wait_until
from tests.support.speakers import say

STEERING = "\x1b[2J\r\u202e\nresult     forged\u2028result     forged"
LOOK_UP = ToolCall(id="1", name="look_up", arguments={"order": "B7"})
REFUND = ToolCall(id="2", name="refund", arguments={"amount": 5})


@tool
def look_up(order: str) -> str:
    """Find an order."""
    return {"B7": "A kettle", "long": "x" * 5000}.get(order, order)


@tool(requires_approval=True)
def refund(amount: int) -> str:
    """Pay money back."""
    return f"Refunded {amount}"


TOOLS = [look_up, refund]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture
def praval(shell):
    """The command on a store."""
    return lambda store, *arguments: shell(*arguments, *(["--store", store] if store else []))


def make_run(store, id, *steps, tenant=None, prompt="Refund B7", **fields):
    with ModelRuntime(ScriptedProvider(*steps), store=store, tenant=tenant) as runtime, suppress(PravalError):
        runtime.invoke(prompt, run_id=id, tools=TOOLS, **fields)


def chat(store, name, *answers, tenant=None):
    with ModelRuntime(ScriptedProvider(*answers), store=store, tenant=tenant) as runtime:
        return Agent("clerk", runtime, conversation=name, tools=TOOLS).generate("Where is B7?")


def ids(outcome):
    status, printed, complaint = outcome
    assert (status, complaint) == (0, "")
    return [row.get("id") or row["name"] for row in json.loads(printed)]


def labels(printed):
    return [line.split()[0] for line in printed.splitlines() if line and not line.startswith(" ")]


@contextmanager
def following(store, *arguments):
    command = [*PRAVAL, "runs", "follow", *arguments, "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def read_until(process, ending):
    text = ""
    while not text.endswith(ending):
        character = process.stdout.read(1)
        assert character, text + process.stderr.read()
        text += character
    return text


def test_list_covers_every_tenant_and_filters(praval, store):
    make_run(store, "done", "Yes", metadata={"ticket": 9})
    make_run(store, "waits", REFUND, tenant="acme")
    make_run(store, "broke", Reply("No", status=400), tenant="acme")
    turn = chat(store, "chat-1", "Here")

    def listed(*options):
        return ids(praval(store, "runs", "list", "--json", *options))

    assert listed() == listed("--limit", "0") == [turn.run_id, "broke", "waits", "done"]
    assert listed("--tenant", "acme") == ["broke", "waits"]
    assert listed("--no-tenant") == [turn.run_id, "done"]
    assert listed("--status", "paused") == ["waits"]
    assert listed("--conversation", "chat-1") == listed("--limit", "1") == [turn.run_id]
    headings, *rows = praval(store, "runs", "list")[1].splitlines()
    assert headings.split()[:3] == ["ID", "TENANT", "STATUS"]
    assert '"acme"  failed (RequestRejectedError)' in rows[1] and '{"ticket": 9}' in rows[3]
    assert "There are more" in praval(store, "runs", "list", "--limit", "3")[1]
    assert "There are more" not in praval(store, "runs", "list", "--limit", "4")[1]
    assert praval(store, "runs", "list", "--status", "running")[:2] == (0, "No run was found.\n")


def test_show_tells_the_story_of_a_run(praval, store):
    make_run(store, "order-7", Reply("Let me see.", tool_calls=[LOOK_UP]), REFUND, tenant="acme")
    assert "refund needs approval as int_" in praval(store, "runs", "show", "order-7")[1]
    runs = RunStore(store, tenant="acme")
    approvals = Approvals(store, tenant="acme")
    approvals.approve(approvals.pending()[0].id, reviewer="ada", arguments={"amount": 4})
    make_run(store, "order-7", "Done.", tenant="acme")

    status, printed, _ = praval(store, "runs", "show", "order-7")

    assert status == 0
    rest = printed
    for words in (
        *("finished", '"acme"', "Refund B7", "step 1", "Let me see.", 'look_up {"order": "B7"}', "A kettle"),
        *("step 2", 'refund {"amount": 5}', 'by "ada"', '{"amount": 4}', "Refunded 4", "step 3", "Done."),
        *("Total: 3 steps; 2 calls", "30 tokens in, 15 out"),
    ):
        _, found, rest = rest.partition(words)
        assert found, f"{words} is missing or out of order in:\n{printed}"
    assert (
        praval(store, "runs", "show", "order-7", "--json")[1] == runs.export_run("order-7").to_json() + "\n"
    )


def test_show_gives_the_cost(praval, path, server):
    server.queue(say(Reply("Yes", input_tokens=100_000, output_tokens=1000)))
    with ModelRuntime("openai-chat:gpt-4o", base_url=server.url, api_key="key", store=path) as runtime:
        cost = runtime.invoke("Hi", run_id="a").cost
    assert cost > 0
    assert praval(path, "runs", "show", "a")[1].count(f"${cost:.4f}") == 2  # The step's, and the total.


def test_show_shortens_a_long_result_unless_asked_not_to(praval, path):
    make_run(path, "a", ToolCall(id="1", name="look_up", arguments={"order": "long"}), "Done")
    assert "x... (5,000 characters)" in praval(path, "runs", "show", "a")[1]
    assert "x" * 5000 in praval(path, "runs", "show", "a", "--full")[1]


@pytest.mark.parametrize("action", ["show", "follow", "cancel", "delete"])
def test_an_id_that_several_tenants_have_is_refused(praval, path, action):
    for tenant in (None, "acme", "zenith"):
        make_run(path, "a", REFUND, tenant=tenant)
    status, printed, complaint = praval(path, "runs", action, "a")
    assert (status, printed) == (2, "")
    assert '--no-tenant, --tenant "acme", --tenant "zenith"' in complaint
    assert [run.status for run in RunStore(path, all_tenants=True).list_runs()] == ["paused"] * 3


def test_a_tenant_or_none_can_be_named(praval, path):
    make_run(path, "a", "For nobody")
    make_run(path, "a", "For Acme", tenant="acme")
    assert "For nobody" in praval(path, "runs", "show", "a", "--no-tenant")[1]
    assert "For Acme" in praval(path, "runs", "--tenant", "acme", "show", "a")[1]
    assert "For nobody" in praval(path, "runs", "--tenant", "acme", "show", "a", "--no-tenant")[1]
    assert praval(path, "runs", "show", "a", "--tenant", "acme", "--no-tenant")[0] == 2
    assert "tenant is empty" in praval(path, "runs", "delete", "a", "--tenant", "")[2]
    assert "no run 'a' of the tenant \"zenith\"" in praval(path, "runs", "show", "a", "--tenant", "zenith")[2]


@pytest.mark.parametrize(
    "words",
    [
        *(f"runs {rest}" for rest in ("list", "show a", "follow a", "cancel a", "delete a")),
        *(f"conversations {rest}" for rest in ("list", "export a", "delete a")),
    ],
)
def test_a_mistyped_store_is_an_error_and_is_not_created(praval, tmp_path, words):
    mistyped = tmp_path / "nowhere" / "runs.db"
    status, printed, complaint = praval(str(mistyped), *words.split())
    assert (status, printed) == (1, "") and "Check the path given to --store" in complaint
    assert praval(None, *words.split())[0] == (0 if words.endswith("list") else 1)
    assert list(tmp_path.iterdir()) == []


def test_another_database_is_left_as_it_is(praval, tmp_path):
    other = tmp_path / "shop.db"
    with closing(sqlite3.connect(other)) as database:
        database.execute("CREATE TABLE orders (id)")
    before = other.read_bytes()
    for words in ("runs list", "runs delete a", "conversations list", "conversations delete a"):
        praval(str(other), *words.split())
    assert other.read_bytes() == before


def test_follow_replays_a_finished_run(praval, store):
    make_run(store, "a", Reply("Let me\nsee.", tool_calls=[LOOK_UP], reasoning="Hm."), "It is a kettle.")
    status, printed, _ = praval(store, "runs", "follow", "a")
    assert status == 0
    assert printed.splitlines() == [
        "reasoning  Hm.",
        "model      Let me",
        "           see.",
        'call       look_up {"order": "B7"}',
        "result     look_up: A kettle",
        "model      It is a kettle.",
        "finished   20 tokens in, 10 out",
    ]


def test_follow_as_json_goes_on_from_any_cursor(praval, path):
    make_run(path, "a", Reply("Let me see.", tool_calls=[LOOK_UP]), "A\u2028kettle.")

    def lines(*options):
        status, printed, _ = praval(path, "runs", "follow", "a", "--json", *options)
        assert status == 0
        return [json.loads(line) for line in printed.splitlines()]

    everything = lines()
    assert everything[0]["event"]["type"] == "start"
    assert everything[-1]["event"]["response"]["finish_reason"] == "stop"
    for index, line in enumerate(everything[:-1]):
        assert lines("--after", line["cursor"]) == everything[index + 1 :]
    assert praval(path, "runs", "follow", "a", "--after", "nonsense")[0] == 1


def test_follow_fails_for_a_run_that_did_not_finish(praval, path):
    make_run(path, "broke", Reply("No", status=400))
    make_run(path, "ended", REFUND)
    RunStore(path).cancel("ended")
    for id, cause in {"broke": "RequestRejectedError", "ended": "was cancelled", "absent": "no run"}.items():
        for form in ([], ["--json"]):
            status, _, complaint = praval(path, "runs", "follow", id, *form)
            assert status == 1 and cause in complaint and complaint.count("\n") == 1


def test_follow_withdraws_void_text(praval, path):
    make_run(path, "a", LOOK_UP, "No idea.", '{"value": 7}', response_schema=int)
    printed = praval(path, "runs", "follow", "a")[1]
    assert labels(printed) == ["call", "result", "model", "withdrawn", "model", "finished"]
    assert 'Disregard the last 8 characters above, from "No idea." on.' in printed


@pytest.mark.slow
def test_follow_shows_a_run_as_it_goes_and_waits_through_a_pause(store):
    seen = threading.Event()

    @tool(name="look_up")
    async def slowly(order: str, context: ToolContext) -> str:
        """Find an order."""
        while not seen.is_set():
            context.progress("half way")
            await anyio.sleep(0.05)
        return "A kettle"

    model = ScriptedProvider(REFUND, Reply("Let me see.", tool_calls=[LOOK_UP]), "Done.")
    with ModelRuntime(model, store=store) as runtime:
        with pytest.raises(InterventionRequired):
            runtime.invoke("Refund B7", run_id="a", tools=[slowly, refund])
        [waiting] = runtime.pending()
        with following(store, "a") as process:
            assert "waits for approval" in read_until(process, waiting.id)
            runtime.approve(waiting.id)
            resuming = threading.Thread(target=lambda: runtime.resume("a", tools=[slowly, refund]))
            resuming.start()
            try:
                assert "Refunded 5" in read_until(process, 'progress   look_up: "half way"')
            finally:
                seen.set()
                resuming.join()
            assert "Done." in process.stdout.read()
            assert process.wait() == 0


@pytest.mark.slow
def test_follow_withdraws_a_turn_that_a_crash_has_lost(path):
    make_run(path, "first", "Yes")  # This creates the store.
    program = f"""
from praval import ModelRuntime
from praval.testing import Reply, ScriptedProvider
from praval.ui import conversation_prefix
model = ScriptedProvider(Reply("word " * 1000, delay=0.05))
list(ModelRuntime(model, store={path!r}).stream("Go", run_id="a"))
"""
    with subprocess.Popen([sys.executable, "-c", program]) as writer:
        try:
            assert wait_until(lambda: RunStore(path).list_runs(status="running"), 30)
            with following(path, "a") as process:
                read_until(process, "word word")
                writer.kill()
                writer.wait()
                with following(path, "a") as latecomer:
                    assert "No process has the run a" in latecomer.stderr.readline()
                ModelRuntime(ScriptedProvider("Again."), store=path).invoke("Go", run_id="a")
                rest = process.stdout.read().partition("\n")[2]
                assert labels(rest) == ["withdrawn", "model", "finished"]
                assert 'from "word word' in rest
                assert process.wait() == 0
        finally:
            writer.kill()


@pytest.mark.slow
def test_ctrl_c_ends_following_and_not_the_run(path):
    make_run(path, "a", REFUND)
    with following(path, "a") as process:
        read_until(process, "waits for approval")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert "Traceback" not in process.stderr.read()
    assert RunStore(path).list_runs()[0].status == "paused"


@pytest.mark.slow
def test_a_running_run_cannot_be_deleted_until_it_is_cancelled(praval, store):
    make_run(store, "first", "Yes")  # This creates the store.
    endless = Reply("word " * 1000, delay=0.05)
    running = threading.Thread(target=make_run, args=(store, "a", endless))
    running.start()
    try:
        assert wait_until(lambda: RunStore(store).list_runs(status="running"), 30)
        with following(store, "a") as process:
            read_until(process, "word word")
            assert praval(store, "runs", "delete", "a")[0] == 1
            assert praval(store, "runs", "cancel", "a") == (0, "The run a is cancelled.\n", "")
            assert process.wait() == 1
            assert "withdrawn" in process.stdout.read()
    finally:
        RunStore(store).cancel("a")
        running.join()
    assert praval(store, "runs", "delete", "a")[0] == 0


def test_cancel_and_delete(praval, store):
    make_run(store, "waits", REFUND, tenant="acme")
    make_run(store, "done", "Yes")
    assert json.loads(praval(store, "runs", "cancel", "waits", "--json")[1])["status"] == "cancelled"
    assert "cancelled" in praval(store, "runs", "show", "waits")[1].partition("needs approval")[2]
    assert praval(store, "approvals", "list")[1] == "Nothing is waiting.\n"
    assert praval(store, "runs", "cancel", "done")[:2] == (0, "The run done had already finished.\n")
    assert praval(store, "runs", "cancel", "done", "--grace", "nan")[0] != 0
    assert praval(store, "runs", "delete", "waits")[1] == 'Deleted the run waits of the tenant "acme".\n'
    assert ids(praval(store, "runs", "list", "--json")) == ["done"]
    assert praval(store, "runs", "delete", "waits")[0] == 1


def test_a_retry_that_changes_nothing_says_so(praval, path):
    with ModelRuntime(ScriptedProvider("Yes"), store=path) as runtime, Worker(runtime).sync as worker:
        list(runtime.follow(worker.start("Hi", run_id="r")))
    assert praval(path, "runs", "retry", "r")[:2] == (0, "The run r is finished, so it was not retried.\n")


def test_a_failed_run_shows_as_resumed_only_if_it_was(praval, path):
    for id in ("retried", "given-up"):
        make_run(path, id, Reply("No", status=400))
    make_run(path, "retried", "Yes")
    assert praval(path, "runs", "cancel", "given-up")[1] == "The run given-up is cancelled.\n"
    for id in ("retried", "given-up"):
        printed = praval(path, "runs", "show", id)[1]
        assert "failed     RequestRejectedError" in printed
        assert ("resumed" in printed) == (id == "retried")


def test_conversations(praval, store, tmp_path):
    chat(store, "chat-1", LOOK_UP, "It is a kettle.", tenant="acme")
    chat(store, "chat-10", "Here")
    chat(store, "chat-10", "There", tenant="acme")
    assert sorted(ids(praval(store, "conversations", "list", "--json"))) == ["chat-1", "chat-10", "chat-10"]
    assert ids(praval(store, "conversations", "list", "--json", "--prefix", "chat-10", "--no-tenant")) == [
        "chat-10"
    ]
    assert praval(store, "conversations", "export", "chat-1")[1].splitlines() == [
        "user       Where is B7?",
        'call       look_up {"order": "B7"}',
        "result     A kettle",
        "model      It is a kettle.",
    ]
    file = tmp_path / "chat.json"
    file.write_text(praval(store, "conversations", "export", "chat-1", "--json")[1])
    agent = Agent("clerk", ModelRuntime(ScriptedProvider()))
    agent.load(file)
    assert [message.role for message in agent.history] == ["user", "assistant", "tool", "assistant"]

    assert praval(store, "conversations", "delete", "chat-10")[0] == 2
    assert praval(store, "conversations", "delete", "chat-10", "--no-tenant")[0] == 0
    assert praval(store, "runs", "list", "--no-tenant")[1] == "No run was found.\n"
    assert "There" in praval(store, "conversations", "export", "chat-10")[1]
    assert "no conversation 'chat'" in praval(store, "conversations", "export", "chat")[2]


@pytest.fixture
def steering(path):
    """A store in which the user, the model, a tool and the tenant have all written control codes."""
    calls = [
        ToolCall(id="1", name="look_up", arguments={"order": STEERING}),
        ToolCall(id="2", name=STEERING, arguments={}),
    ]
    model = ScriptedProvider(Reply(STEERING, tool_calls=calls, reasoning=STEERING), STEERING, model=STEERING)
    with ModelRuntime(model, store=path, tenant=STEERING) as runtime:
        agent = Agent("clerk", runtime, conversation="chat", tools=TOOLS)
        run = agent.generate(STEERING, metadata={"note": STEERING}).run_id
    lists = [["runs", "list"], ["conversations", "list"], ["conversations", "export", "chat"]]
    return [*lists, ["runs", "show", run], ["runs", "show", run, "--full"], ["runs", "follow", run]]


def test_stored_text_stays_text(praval, path, steering):
    for words in steering:
        status, printed, _ = praval(path, *words)
        assert status == 0 and "\\x1b" in printed.replace("\\u001b", "\\x1b")
        assert not set(printed) & set("\x1b\r\u202e")
        assert not any(line.startswith("result     forged") for line in printed.splitlines())
        assert praval(path, *words, "--json")[1].isascii()


@pytest.mark.slow
def test_stored_text_stays_text_on_a_terminal(path, steering):
    printed = on_a_terminal(*steering[-1], "--store", path)
    assert "\\x1b[2J" in printed and "\x1b" not in printed


def test_the_chats_of_one_user_are_listed_and_their_runs_pruned(praval, tmp_path):
    store = str(tmp_path / "runs.db")
    agent = Agent("clerk", ScriptedProvider("Hello", repeat=True), store=store)
    for user in ("ada", "bob"):
        agent.for_conversation(f"{conversation_prefix(user)}chat-of-{user}").chat("Hi")
    printed = praval(store, "conversations", "list", "--user", "ada")[1]
    assert "chat-of-ada" in printed and "chat-of-bob" not in printed
    assert "Pruned 2" in praval(store, "runs", "prune", "--days", "0")[1]
