"""Every task has an owning block, and no dependency is used by its private names."""

import ast
from pathlib import Path

import pytest

import praval

SOURCE = Path(praval.__file__).parent

# Each of these starts a task or a thread that no block waits for, or is a second bridge between loops.
UNOWNED = {
    "BlockingPortal",
    "Task",
    "Thread",
    "ThreadPoolExecutor",
    "create_task",
    "ensure_future",
    "gather",
    "run_coroutine_threadsafe",
    "run_in_executor",
    "shield",
    "spawn_system_task",
    "start_blocking_portal",
    "start_new_thread",
    "start_thread_soon",
}
# Methods of a NamedTuple are public, and have an underscore only to stay clear of its fields.
NOT_PRIVATE = {"_asdict", "_fields", "_make", "_replace"}
LOOKUPS = {"attrgetter", "delattr", "getattr", "hasattr", "setattr"}


def calls_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            yield getattr(node.func, "attr", getattr(node.func, "id", "")), node


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NOT_PRIVATE


def unowned_starts(tree):
    found = [name for name, _ in calls_in(tree) if name in UNOWNED]
    # By its full name, since we have a Timer of our own.
    return found + ["Timer" for _, call in calls_in(tree) if ast.unparse(call.func) == "threading.Timer"]


def private_uses(tree):
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "super()"):
                found.append(node.attr)
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith(("praval", "__future__")):
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
            found += filter(is_private, names)
    for name, call in calls_in(tree):
        if name in LOOKUPS:
            texts = [
                value for argument in call.args[:2] if isinstance(value := getattr(argument, "value", 0), str)
            ]
            found += [part for text in texts for part in text.split(".") if is_private(part)]
    return found


@pytest.fixture(scope="module")
def trees():
    return {str(path.relative_to(SOURCE)): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}


def files_with(check, trees):
    return {name: found for name, tree in trees.items() if (found := check(tree))}


def test_only_one_module_starts_work_outside_a_block(trees):
    found = files_with(unowned_starts, trees)
    assert found.pop("_background.py")
    assert found.pop("_task_group.py") == ["create_task"]  # It is the method of anyio's task group.
    assert found == {"cli/ask.py": ["Timer"]}  # It is cancelled in the `finally` of the read that it watches.


def test_only_a_plain_loop_over_a_map_and_a_grown_pool_on_trio_borrow_that(trees):
    users = files_with(lambda tree: "start_without_block" in dict(calls_in(tree)), trees)
    assert set(users) == {"runtime/mapping.py", "transport/on_httpx.py"}


def test_every_task_group_is_ours(trees):
    users = files_with(lambda tree: "create_task_group" in dict(calls_in(tree)), trees)
    assert set(users) == {"_task_group.py"}


def test_no_private_name_of_another_object_is_used(trees):
    assert files_with(private_uses, trees) == {}


@pytest.mark.parametrize(
    ("check", "code"),
    [
        (unowned_starts, "loop.create_task(work())"),
        (unowned_starts, "Thread(target=work).start()"),
        (private_uses, "self._client._transport"),
        (private_uses, "getattr(client, '_pool', None)"),
        (private_uses, "attrgetter('stream._connection')"),
        (private_uses, "from httpcore._async import http11"),
    ],
)
def test_the_checks_find_what_they_are_for(check, code):
    assert check(ast.parse(code))
