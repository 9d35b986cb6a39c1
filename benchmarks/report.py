"""The results as Markdown."""

import os
import platform
import ssl
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from .charts import Chart
from .clients import Client
from .harness import Sample
from .suite import COMPARISONS, Cell, Metric, Suite, Target
from .workload import Workload

# The median of each cell's repeats. A cell that failed is absent.
Results = dict[Cell, Sample]
Section = list[str | Chart]  # a string is a block of Markdown


def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or "unknown processor")


def conditions(clients: list[Client], method: str) -> str:
    packages = {package for client in clients for package in client.packages}
    packages |= {"aiohttp", "anyio", "httpx", "pydantic"}
    versions = ", ".join(f"{name} {version(name)}" for name in sorted(packages) if version(name))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    machine = (
        f"{processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}"
    )
    python = f"{platform.python_implementation()} {platform.python_version()}, {ssl.OPENSSL_VERSION}"
    return f"Method: {method}. Machine: {machine}. Versions: {python}, {versions}."


def table(head: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(head) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def figures(metrics: list[Metric], sample: Sample | None, workload: Workload) -> str | None:
    """The text of one cell, if it has any."""
    if sample is None:
        return None
    values = {metric: metric.read(sample, workload) for metric in metrics}
    if None in values.values():
        return None
    return " / ".join(f"{value:,.{metric.digits}f}" for metric, value in values.items())


def metric_table(suite: Suite, title: str, metrics: list[Metric], results: Results) -> str:
    columns = {}
    for workload in suite.workloads:
        samples = [results.get(Cell(client.name, workload.name)) for client in suite.clients]
        cells = [figures(metrics, sample, workload) for sample in samples]
        if any(cells):
            columns[workload.label] = [cell or "did not finish" for cell in cells]
    rows = zip((client.name for client in suite.clients), *columns.values(), strict=True)
    return f"### {title}\n\n{table(['Client', *columns], map(list, rows))}" if columns else ""


def judge(figure: float, comparison: str, bound: float) -> list[str]:
    """The last two cells of a target's row."""
    return [f"{comparison} {bound:,g}", "met" if COMPARISONS[comparison](figure, bound) else "**missed**"]


def target_table(suite: Suite, targets: list[Target], results: Results) -> str:
    workloads = {workload.name: workload for workload in suite.workloads}
    rows = []
    for target in targets:
        values = {
            cell: target.metric.read(found, workloads[cell.workload]) for cell, found in results.items()
        }
        measured = [cell for cell in target.cells if cell in values]
        if not measured or (target.over and target.over not in values):
            continue
        lowest = min(measured, key=values.get)
        ratio = values[lowest] / values[target.over] if target.over else values[lowest]
        title = target.title.format(client=lowest.client)
        label = workloads[lowest.workload].label
        rows.append([title, label, f"{ratio:.2f}", *judge(ratio, target.comparison, target.bound)])
    head = ["Measure", "Workload", "Ratio", "Target", "Result"]
    return f"### Targets\n\n{table(head, rows, text_columns=2)}" if rows else ""


def chart(suite: Suite, results: Results) -> Chart:
    """Of the suite's first metric. Clients that keep to plain HTTP would seem to lead, and are left out."""
    metric = suite.metrics[0]
    workloads = {workload.name: workload for workload in suite.workloads}
    plain = {client.name for client in suite.clients if client.plain}
    panels = {}
    for cell, sample in results.items():
        if cell.client in plain:
            continue
        workload = workloads[cell.workload]
        panels.setdefault(workload.label, {})[cell.client] = metric.read(sample, workload)
    return Chart(metric.title, panels, metric.digits)


def section(suite: Suite, results: Results) -> Section:
    blocks = [metric_table(suite, metric.title, [metric], results) for metric in suite.metrics]
    blocks.append(target_table(suite, suite.targets, results))
    return list(filter(None, blocks))


def section_for_a_page(suite: Suite, results: Results) -> Section:
    summary = suite.summary
    if summary is None:
        return section(suite, results)
    first = suite.metrics[0]
    blocks = [
        chart(suite, results),
        metric_table(suite, first.title, [first], results),
        metric_table(suite, summary.title, summary.metrics, results),
        target_table(suite, summary.targets, results),
    ]
    return list(filter(None, blocks))


def printed(title: str, section: Section) -> str:
    return "\n\n".join([f"## {title}", *(block for block in section if isinstance(block, str))])
