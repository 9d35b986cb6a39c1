"""The manual's examples run, its links lead somewhere, and its tables match the code."""

import importlib
import json
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import praval
from praval import ModelRuntime
from praval.profiles import Capabilities
from praval.profiles.resolution import built_in_rows
from tests.support.obliging import environment, oblige

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_MODULES = (
    "praval",
    "praval.approvals",
    "praval.durable",
    "praval.models",
    "praval.profiles",
    "praval.providers",
    "praval.reef",
    "praval.testing",
    "praval.ui",
    "praval.workers",
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def example_runner():
    command = [sys.executable, "-m", "tests.support.example_runner"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True, process_group=0) as runner:
        yield runner
        # The whole group, since an example that hangs would outlive the runner.
        os.killpg(runner.pid, signal.SIGKILL)


@pytest.fixture
def run_examples(example_runner, server, tmp_path):
    """Runs blocks of code as one program, which must end well, and gives what it printed."""
    server.default = oblige
    (tmp_path / "chart.png").write_bytes(b"\x89PNG....")
    shutil.copy(ROOT / "tests" / "support" / "mcp_server.py", tmp_path)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(examples):
        (tmp_path / "example.py").write_text("\n".join(examples))
        order = {"folder": str(tmp_path), "environment": os.environ | environment(server) | path}
        print(json.dumps(order), file=example_runner.stdin, flush=True)
        status = int(example_runner.stdout.readline())
        assert (tmp_path / "stderr").read_text() == ""
        assert status == 0
        return (tmp_path / "stdout").read_text()

    return run


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run(run_examples, page):
    run_examples(blocks(page, "python"))


def test_the_tutorial_runs_without_its_stand_in(run_examples):
    examples = blocks(ROOT / "docs" / "tutorial.md", "python")
    printed = run_examples(example for example in examples if "stand_in" not in example)
    assert "Approving refund" in printed
    assert "The tool says" not in printed


def test_config_example_loads(tmp_path):
    (tmp_path / "c.toml").write_text(blocks(ROOT / "docs" / "profiles.md", "toml")[0])
    assert ModelRuntime("corp:gpt-6-sol", config=tmp_path / "c.toml").capabilities.output_limit == 128_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_capability_is_described():
    text = (ROOT / "docs" / "profiles.md").read_text()
    assert [name for name in Capabilities.model_fields if f"`{name}`" not in text] == []


def describe_reasoning(can):
    if not can.reasoning:
        return "no"
    settings = list(can.reasoning_levels)
    if can.reasoning_budget:
        settings.append("budget")
    text = ", ".join(settings) or "no"
    return f"{text}; on when unset" if can.reasons_by_default else text


def describe(can):
    kinds = [kind for kind in ("image", "file", "audio") if getattr(can, f"{kind}_input")]
    return (
        f"{can.context_window:,}" if can.context_window else "",
        f"{can.output_limit:,}" if can.output_limit else "",
        ", ".join(can.tool_choices) if can.tools else "no",
        "yes" if can.structured_output else "no",
        describe_reasoning(can),
        ", ".join(kinds) or "no",
        ", ".join([*can.hosted_tools, "logprobs"] if can.logprobs else can.hosted_tools),
        ", ".join(can.refused_parameters + can.ignored_parameters),
        "; ".join(can.unsupported_combinations).replace("|", "or"),
    )


def model_table():
    head = (
        "| Models | Window | Output | Tool choices | Schema | Reasoning | Media | Hosted tools, logprobs "
        "| Refused | Not together |"
    )
    lines = [
        "# What each model can do",
        "",
        "These tables show what each chat model can do, and are made from the built-in profiles. "
        "`praval explain MODEL` shows all of one model's [capabilities](capabilities.md).",
        "",
        "The window and the output are in tokens. A request is refused if it has a setting from the column "
        '"Refused", or a combination from the column "Not together".',
    ]
    families = [
        ("openai", "openai"),
        ("openai-chat", "openai"),
        *((n, n) for n in ("anthropic", "gemini", "cohere")),
    ]
    others = (
        "groq",
        "openrouter",
        "deepseek",
        "mistral",
        "cerebras",
        "together",
        "xai",
        "xai-responses",
        "ollama",
        "llama-cpp",
        "vllm",
    )
    sections = {"Other providers": [(name, f"{name}:any") for name in (*others, "lmstudio")]}
    for provider, table in families:
        listed = [row["model"] for row in built_in_rows(table) if "model" in row]
        names = dict.fromkeys(n for model in listed for n in ([model] if isinstance(model, str) else model))
        sections[provider] = [(name, f"{provider}:{name.replace('*', '')}") for name in [*names, "any other"]]
    for title in [*(provider for provider, _ in families), "Other providers"]:
        rows = {}
        for name, model in sections[title]:
            if "chat" in (can := ModelRuntime(model).capabilities).tasks:
                rows.setdefault(describe(can), []).append(name if " " in name else f"`{name}`")
        lines += ["", f"## {title}", "", head, "| --- | --: | --: |" + " --- |" * 7]
        lines += [f"| {', '.join(names)} | {' | '.join(cells)} |" for cells, names in rows.items()]
    return "\n".join(lines) + "\n"


def test_model_table_is_current():
    assert (ROOT / "docs" / "models.md").read_text() == model_table(), "run: python -m tests.test_docs"


def paths_in_the_reference():
    text = "\n".join(page.read_text() for page in (ROOT / "docs" / "reference").glob("*.md"))
    return re.findall(r"^::: (\S+)", text, re.MULTILINE)


def test_the_reference_has_every_public_name():
    listed = [pkgutil.resolve_name(path) for path in paths_in_the_reference()]
    missing = []
    for module in map(importlib.import_module, PUBLIC_MODULES):
        missing += [name for name in module.__all__ if getattr(module, name) not in listed]
    assert missing == []


@pytest.mark.slow
def test_the_reference_has_a_docstring_for_every_name_and_method():
    griffe = pytest.importorskip("griffe", reason="It needs the docs extra.")
    extensions = griffe.load_extensions(ROOT / "docs" / "_build" / "members.py")
    package = griffe.load("praval", search_paths=[ROOT / "src"], extensions=extensions)
    described = []
    for path in paths_in_the_reference():
        named = package[path.removeprefix("praval.")]
        members = [member for name, member in named.all_members.items() if not name.startswith("_")]
        described += [named, *(member for member in members if member.is_public and member.is_function)]
    assert len(described) > 300
    bare = [each.path for each in described if not each.docstring]
    # The methods of the contract suite are tests, which the reference leaves out.
    assert [path for path in bare if ".AdapterContract." not in path] == []


def test_examples_in_docstrings_are_fenced():
    """The reference would show any other as running text."""
    unfenced = re.compile(r"Example:\n(?! *```)")
    assert [path.name for path in (ROOT / "src").rglob("*.py") if unfenced.search(path.read_text())] == []


def test_the_home_page_leads_to_every_page():
    home = (ROOT / "docs" / "index.md").read_text()
    assert [page.name for page in PAGES if f"({page.name})" not in home] == ["README.md", "index.md"]


def test_every_error_is_described():
    failures = (ROOT / "docs" / "failures.md").read_text()
    kinds = [
        name
        for name, kind in vars(praval.errors).items()
        if isinstance(kind, type) and issubclass(kind, Exception)
    ]
    assert [name for name in kinds if name not in failures] == ["ToolError"]


if __name__ == "__main__":
    (ROOT / "docs" / "models.md").write_text(model_table())
