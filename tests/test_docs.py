"""The manual's examples run, its links lead somewhere, and its tables match the code."""

import inspect
import os
import re
import shutil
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

RUN_WITH_TOP_LEVEL_AWAIT = """
import ast, asyncio, sys
code = compile(open("example.py").read(), "example.py", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if awaitable := eval(code, vars(sys.modules["__main__"])):
    asyncio.run(awaitable)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run(server, tmp_path, page):
    server.default = oblige
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    (tmp_path / "chart.png").write_bytes(b"\x89PNG....")
    shutil.copy(ROOT / "tests" / "support" / "mcp_server.py", tmp_path)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-c", RUN_WITH_TOP_LEVEL_AWAIT]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment(server) | path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_config_example_loads(tmp_path):
    (tmp_path / "c.toml").write_text(blocks(ROOT / "docs" / "capabilities.md", "toml")[0])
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
    text = (ROOT / "docs" / "capabilities.md").read_text()
    assert [name for name in Capabilities.model_fields if f"`{name}`" not in text] == []


def describe(can):
    kinds = [kind for kind in ("image", "file", "audio") if getattr(can, f"{kind}_input")]
    reasoning = [*can.reasoning_levels, *["budget"] * bool(can.reasoning_budget)] if can.reasoning else []
    return (
        f"{can.context_window:,}" if can.context_window else "",
        f"{can.output_limit:,}" if can.output_limit else "",
        ", ".join(can.tool_choices) if can.tools else "no",
        "yes" if can.structured_output else "no",
        (", ".join(reasoning) or "no") + "; on when unset" * (can.reasoning and can.reasons_by_default),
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
        "# Models",
        "",
        "Generated from the built-in profiles, for chat models. `praval explain MODEL` has the rest.",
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


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text()
    exported = [
        name for module in (praval, praval.models) for name in module.__all__ if getattr(module, name)
    ]
    options = list(inspect.signature(ModelRuntime).parameters)[1:]
    methods = [name for name in dir(ModelRuntime) if name[0] != "_" and not hasattr(ModelRuntime, name[1:])]
    assert [name for name in exported + options + methods if not re.search(rf"`{name}\b", text)] == []
    failures = (ROOT / "docs" / "failures.md").read_text()
    kinds = [
        name
        for name, kind in vars(praval.errors).items()
        if isinstance(kind, type) and issubclass(kind, Exception)
    ]
    assert [name for name in kinds if name not in failures] == ["ToolError"]


if __name__ == "__main__":
    (ROOT / "docs" / "models.md").write_text(model_table())
