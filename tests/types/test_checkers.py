"""mypy --strict and pyright both accept right programs, and both reject each mistake on its own line.

Each mistake is checked beside its correction, so that a line cannot be rejected for some other reason.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.types

ROOT = Path(__file__).parents[2]
RIGHT_PROGRAM = Path(__file__).with_name("right_program.py")

# In each form, `...` stands for keywords.
GIVE_A_RESPONSE = [
    'runtime.invoke("Hi", ...)',
    '(await runtime.ainvoke("Hi", ...))',
    'runtime.prepare("Hi", ...).result()',
    'runtime.resume("run", ...)',
    '(await runtime.aresume("run", ...))',
    'clerk.generate("Hi", ...)',
    '(await guide.agenerate("Hi", ...))',
    'clerk.resume("run", ...)',
    '(await clerk.aresume("run", ...))',
    'Agent("a", runtime, ...).generate("Hi")',
]
GIVE_EVENTS = [
    'for event in runtime.stream("Hi", ...)',
    'async for event in runtime.astream("Hi", ...)',
    'for event in runtime.resume_stream("run", ...)',
    'async for event in runtime.aresume_stream("run", ...)',
    'for event in clerk.stream("Hi", ...)',
    'async for event in clerk.astream("Hi", ...)',
    'for event in clerk.resume_stream("run", ...)',
    'async for event in clerk.aresume_stream("run", ...)',
    'async for event in Agent("a", runtime, ...).astream("Hi")',
]
GIVE_RESULTS = ['for result in runtime.map(["Hi"], ...)', 'async for result in runtime.amap(["Hi"], ...)']
OTHER_FORMS = [
    'runtime.generate_text("Hi", ...)',
    'await runtime.agenerate_text("Hi", ...)',
    'runtime.explain("Hi", ...)',
    'clerk.chat("Hi", ...)',
    'await clerk.achat("Hi", ...)',
    'ModelRequest(messages="Hi", ...)',
    'ModelRequest(messages="Hi").replace(...)',
]

# `<right|wrong>` marks where a line and its mistake differ.
KEYWORDS = [
    "<temperature|temprature>=0.5",
    '<max_output_tokens=9|max_output_tokens="9">',
    'response_schema=City, reasoning=<"low"|"lowish">',
]
OTHER_LINES = [
    "context.deps.<x|y>",
    'stock(<"B7"|7>, context)',
    'stock("B7"<, context|>)',
    'stock("B7", <context|other_context>)',
    'await weigh("B7", <exact|exactly>=True)',
    'Shop().price(<"B7"|7>)',
    'await Shop().order("B7"<|, 2>)',
    "tool(<timeout|time_out>=5)",
    'Agent("a", "openai:gpt-6.2-sol", <retry|retries>=Retry())',
    'Agent("a", "openai:gpt-6.2-sol", retry=<Retry()|3>)',
    'Agent("a", "openai:gpt-6.2-sol", response_schema=City, <base_url|baseurl>="http://localhost")',
    'Agent("a", runtime, <system_message|system_prompt>="Be brief.")',
    'runtime.invoke("Hi", tools=<[stock]|stock>)',
    'runtime.invoke("Hi", tools=[WebSearch(<max_uses|max_use>=2)])',
    'runtime.count_tokens("Hi", <tools|tool>=[stock])',
    'ModelRuntime("bedrock:us.amazon.nova-pro-v1:0", cloud=<AWS("us-east-1")|"us-east-1">)',
    'runtime.invoke("Hi", response_schema=<City|City(name="Paris")>)',
    'runtime.<resume|invoke>("run", accept_changed_tools=True)',
    'runtime.resume("run", <accept_changed_model|accept_changed_models>=True)',
    'runtime.map(["Hi"], concurrency=<2|"2">)',
    'runtime.approve("id", <reviewer|reviwer>="ada")',
    'guide.generate("Hi", response_schema=Point).parsed.<x|name>',
]
HEADER = [
    "from praval import AWS, Agent, ModelRequest, ModelRuntime, Retry, ToolContext, WebSearch, tool",
    "from tests.types.right_program import City, Point, Shop, clerk, guide, runtime, stock, weigh",
    "async def main(context: ToolContext[Point], other_context: ToolContext[City]) -> None:",
]


def marked_lines():
    loops = [f"[1 {loop}]" for loop in GIVE_EVENTS + GIVE_RESULTS]
    for form in GIVE_A_RESPONSE + OTHER_FORMS + loops:
        for keywords in KEYWORDS:
            yield form.replace("...", keywords)
    attribute = "parsed.<name|nmae>"
    answers = [
        *(f"{form}.{attribute}" for form in GIVE_A_RESPONSE),
        *(f'[event.response.{attribute} {loop} if event.type == "final"]' for loop in GIVE_EVENTS),
        *(f"[result.response.{attribute} {loop} if result.response]" for loop in GIVE_RESULTS),
    ]
    for answer in answers:
        yield answer.replace("...", "response_schema=City")
    yield from OTHER_LINES


def run_mypy(paths):
    command = [sys.executable, "-m", "mypy", "--strict", "--output=json", *paths]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    for finding in map(json.loads, done.stdout.splitlines()):
        if finding["severity"] == "error":
            yield Path(finding["file"]).name, finding["line"], finding["message"]


def run_pyright(paths):
    # With --outputjson, the launcher does not ask the network for a newer version.
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, *paths]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    for finding in json.loads(done.stdout)["generalDiagnostics"]:
        if finding["severity"] == "error":
            yield Path(finding["file"]).name, finding["range"]["start"]["line"] + 1, finding["message"]


@pytest.mark.parametrize("check", [run_mypy, run_pyright])
def test_each_mistake_is_rejected_and_nothing_else(check, tmp_path):
    lines = list(HEADER)
    mistakes = {}
    for marked in marked_lines():
        before, right, wrong, after = re.fullmatch(r"(.*)<(.*)\|(.*)>(.*)", marked).groups()
        lines.append(f"    {before}{right}{after}")
        lines.append(f"    {before}{wrong}{after}")
        mistakes["mistakes.py", len(lines)] = lines[-1]
    (tmp_path / "mistakes.py").write_text("\n".join(lines))

    findings = {
        (name, line): message for name, line, message in check([RIGHT_PROGRAM, tmp_path / "mistakes.py"])
    }

    assert {place: message for place, message in findings.items() if place not in mistakes} == {}
    assert [line for place, line in mistakes.items() if place not in findings] == []
