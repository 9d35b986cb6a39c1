"""Rules for the shape of the source files. The layers of packages are held by `lint-imports`."""

import ast
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import praval

PACKAGE = Path(praval.__file__).parent

MOST_LINES = 400

# All that may be imported inside a function. Each is a library that is optional or slow to load, or our
# module that wraps one. A module that loads in a millisecond or two is imported at the top.
LOADED_ON_FIRST_USE = {
    "filelock": "It is slow to load, and only stores and saved files need it.",
    "httpx2": "It comes with the extra `mcp`.",
    "huggingface_hub": "It comes with the extra `embedded`.",
    "mcp": "It comes with the extra `mcp`.",
    "mistralrs": "It comes with the extra `embedded`.",
    "opentelemetry": "It is of no use until the program has loaded it.",
    "readline": "Windows lacks it, and importing it changes `input`.",
    "trio": "It comes with the extra `trio`.",
    "praval.agent": "`praval.Agent` loads it on first use. With Reef, it adds 2% to `import praval`.",
    "praval.cache.file": "It wraps sqlite3.",
    "praval.cli.markdown": "It wraps rich, which only a terminal needs.",
    "praval.reef": "`praval.Reef` does the same.",
    "praval.runtime.map_jobs": "It loads `bulk/`, which only a `map` with a job needs.",
    "praval.bulk.operating": "It loads most of `bulk/` too.",
    "praval.ui": "It wraps starlette, which is an extra.",
    "praval.workers": "`praval.Worker` does the same.",
    "praval.workers.temporal.engine": "It wraps temporalio, which is an extra.",
    "praval.models.price_list": "It wraps genai-prices, which loads every listed price.",
    "praval.policies.quota.shared": "It wraps redis, which is an extra.",
    "praval.policies.telemetry": "It wraps opentelemetry.",
    "praval.providers.clouds.on_azure_identity": "It wraps azure-identity, which is an extra.",
    "praval.providers.clouds.on_botocore": "It wraps botocore, which is an extra.",
    "praval.providers.clouds.on_google_auth": "It wraps google-auth, which is an extra.",
    "praval.reef.on_redis": "It wraps redis, which is an extra.",
    "praval.schemas.checker": "It wraps jsonschema-rs and regex.",
    "praval.store.postgres": "It wraps psycopg, which is an extra.",
    "praval.store.sqlite": "It wraps sqlite3, which some builds of Python lack.",
    "praval.transport.on_aiohttp": "It wraps aiohttp, which trio has no use for.",
    "praval.transport.on_httpx": "It wraps httpx, which asyncio has no use for.",
}

# `PravalError.partial` is a response, and the parts of a response raise our errors when they are made. So
# this one import, which is for annotations and never runs, cannot point down.
ANNOTATION_ONLY = ("praval.errors", "praval.models")

INPUT_AND_OUTPUT = {
    *("aiohttp", "anyio", "asyncio", "httpcore", "httpx", "httpx2", "trio"),
    *("http", "select", "selectors", "socket", "ssl", "urllib.request"),
    *("filelock", "pathlib", "psycopg", "redis", "shutil", "sqlite3", "subprocess", "tempfile", "threading"),
    *("praval._background", "praval._concurrency", "praval._portal", "praval._task_group"),
}
CLOCKS_AND_CHANCE = {"os", "random", "secrets", "time", "uuid"}
CLOCK_READINGS = {"now", "utcnow", "today"}
PURE_RUN = ("praval.run.state", "praval.run.records", "praval.run.moves", "praval.run.planning")


@cache
def source():
    """The syntax tree of each of our modules, by its name."""
    trees = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_text("utf-8"))
    return trees


def parsed(**texts):
    return {name: ast.parse(text) for name, text in texts.items()}


def imports_in(tree, modules):
    """The line and the module of each import under `tree`, wherever it stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield node.lineno, alias.name
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"The import on line {node.lineno} is relative."
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield node.lineno, submodule if submodule in modules else node.module


def is_within(module, packages):
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def import_cycle(modules):
    """The modules of one cycle, each of which imports the next."""
    order = TopologicalSorter()
    for name, tree in modules.items():
        for _, imported in imports_in(tree, modules):
            if imported in modules and (name, imported) != ANNOTATION_ONLY:
                order.add(name, imported)
    try:
        order.prepare()
    except CycleError as cycle:
        return cycle.args[1][::-1]
    return []


def imports_in_functions(modules):
    """Each module that a function imports, with the places where one does."""
    places = defaultdict(set)
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                for line, imported in imports_in(node, modules):
                    places[imported].add(f"{name}:{line}")
    return dict(places)


def listed_as(module):
    """Our modules are allowed one by one, and a library as a whole."""
    return module if is_within(module, ["praval"]) else module.partition(".")[0]


def shared_class_names(modules):
    places = defaultdict(list)
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{name}:{node.lineno}")
    return {name: found for name, found in places.items() if len(found) > 1}


def crowded_assignments(modules):
    """The places of `a, b = x, y` and of `a = b = c`. Unpacking one value is fine."""
    places = []
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if not isinstance(node, ast.Assign):
                continue
            is_parallel = isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
            if is_parallel or len(node.targets) > 1:
                places.append(f"{name}:{node.lineno}")
    return places


def forbidden_imports(modules, within, forbidden):
    return [
        f"{name}:{line} imports {imported}"
        for name, tree in modules.items()
        if is_within(name, within)
        for line, imported in imports_in(tree, modules)
        if is_within(imported, forbidden)
    ]


def clock_readings(tree):
    """The lines that name `datetime.now` or its like, which no import gives away."""
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return [node.lineno for node in attributes if node.attr in CLOCK_READINGS]


def test_no_files_import_each_other():
    assert import_cycle(source()) == []


def test_only_heavy_or_optional_modules_are_imported_in_functions():
    places = imports_in_functions(source())
    assert {name: found for name, found in places.items() if listed_as(name) not in LOADED_ON_FIRST_USE} == {}


def test_each_module_that_may_be_imported_in_a_function_is():
    imported = {listed_as(name) for name in imports_in_functions(source())}
    assert LOADED_ON_FIRST_USE.keys() - imported == set()


def test_no_two_classes_share_a_name():
    assert shared_class_names(source()) == {}


def test_each_assignment_has_its_own_line():
    assert crowded_assignments(source()) == []


def test_files_are_short():
    lengths = {name: tree.body[-1].end_lineno for name, tree in source().items()}
    assert {name: lines for name, lines in lengths.items() if lines >= MOST_LINES} == {}


def test_the_wire_does_no_io():
    assert forbidden_imports(source(), ["praval.wire"], INPUT_AND_OUTPUT) == []


@pytest.mark.parametrize("name", PURE_RUN)
def test_the_state_of_a_run_needs_no_io_clock_or_chance(name):
    assert clock_readings(source()[name]) == []
    assert forbidden_imports(source(), [name], INPUT_AND_OUTPUT | CLOCKS_AND_CHANCE) == []


@pytest.mark.parametrize(
    "back",
    ["import first", "if TYPE_CHECKING:\n    from first import A", "def later():\n    from first import A"],
)
def test_a_cycle_is_found_wherever_its_import_stands(back):
    assert set(import_cycle(parsed(first="from second import B", second=back))) == {"first", "second"}


def test_the_other_checks_find_what_they_look_for():
    modules = parsed(
        first="class Same: ...\na, b = 1, 2\nc, d = pair\ne = f = 0",
        second="class Same:\n    def method(self):\n        from http.client import HTTPConnection",
    )
    assert imports_in_functions(modules) == {"http.client": {"second:3"}}
    assert shared_class_names(modules) == {"Same": ["first:1", "second:1"]}
    assert crowded_assignments(modules) == ["first:2", "first:4"]
    assert forbidden_imports(modules, ["second"], INPUT_AND_OUTPUT) == ["second:3 imports http.client"]
    assert clock_readings(ast.parse("at = datetime.now(UTC)")) == [1]
