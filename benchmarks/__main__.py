"""Measure Praval and its peers against a loopback server, and print a Markdown report.

A wrong answer or a failed call makes the exit status 1. A missed target is only reported.
"""

import argparse
import os
import sys
from pathlib import Path

from . import harness, page, report
from .clients import Client
from .experiments import EXPERIMENTS
from .experiments.interfaces.features import FEATURES
from .lab import Experiment, Lab
from .runner import Runner
from .suite import Suite
from .suites import SUITES


def positive(kind: type):
    def number(text: str):
        if not 0 < (value := kind(text)) < float("inf"):
            raise ValueError(text)
        return value

    number.__name__ = f"positive {kind.__name__}"  # argparse puts this in its message
    return number


def add_names(parser: argparse.ArgumentParser, option: str, known: list[str]) -> None:
    listed = ", ".join(dict.fromkeys(known))

    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}. Choose from {listed}")
        return text.split(",")

    parser.add_argument(option, type=names, metavar="A,B", help=f"any of {listed} (default: all)")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_names(parser, "--suites", [suite.name for suite in SUITES + EXPERIMENTS])
    add_names(parser, "--workloads", [workload.name for suite in SUITES for workload in suite.workloads])
    add_names(parser, "--clients", [c.name for suite in SUITES + EXPERIMENTS for c in suite.clients])
    add_names(parser, "--features", list(FEATURES))
    parser.add_argument("--repeats", type=positive(int), help="default: 3, and 1 for the slowest peers")
    parser.add_argument("--scale", type=positive(float), help="multiplies the size of each workload")
    parser.add_argument("--quick", action="store_true", help="short for --scale 0.05 --repeats 1")
    parser.add_argument("--plain", dest="tls", action="store_false", help="use plain HTTP instead of TLS")
    parser.add_argument(
        "--write", type=Path, metavar="PAGE", help="also rewrite this page's tables and charts"
    )
    parser.add_argument("--timeout", type=positive(float), default=180, help="seconds for one measurement")
    for service in ("redis", "postgres", "temporal"):
        variable = f"PRAVAL_TEST_{service.upper()}"
        explained = f"for the rows that need one (default: {variable})"
        parser.add_argument(f"--{service}", metavar="URL", default=os.environ.get(variable), help=explained)
    options = parser.parse_args(arguments)
    options.scale = options.scale or (0.05 if options.quick else 1)
    options.slow_repeats = options.repeats or 1
    options.repeats = options.repeats or (1 if options.quick else 3)
    return options


def chosen(items: list, names: list[str] | None) -> list:
    return [item for item in items if names is None or item.name in names]


def select(options: argparse.Namespace) -> tuple[list[Suite], list[Experiment]]:
    suites = []
    experiments = []
    for suite in chosen(SUITES, options.suites):
        clients = chosen(suite.clients, options.clients)
        workloads = [w.scaled(options.scale) for w in chosen(suite.workloads, options.workloads)]
        if clients and workloads:
            suites.append(suite._replace(clients=clients, workloads=workloads))
    for experiment in chosen(EXPERIMENTS, options.suites):
        if (clients := chosen(experiment.clients, options.clients)) and not options.workloads:
            experiments.append(experiment._replace(clients=clients))
    if not suites and not experiments:
        sys.exit("No suite has both one of those clients and one of those workloads.")
    return suites, experiments


def require_packages(clients: list[Client], tls: bool) -> None:
    needed = {package for client in clients for package in client.packages} | ({"trustme"} if tls else set())
    if missing := sorted(package for package in needed if not report.version(package)):
        sys.exit(f"Not installed: {', '.join(missing)}. Run `pip install -e '.[bench]'`, or use --clients.")


def require_places(names: list[str], path: Path) -> None:
    if not path.is_file():
        sys.exit(f"There is no page {path}.")
    for name in names:
        if not page.place_of(name, path):
            sys.exit(
                f"{path} has no place for this suite. Add the lines <!-- {name} --> and <!-- /{name} -->."
            )


def method(options: argparse.Namespace, suite: Suite | Experiment) -> str:
    repeats = "single runs"
    if options.repeats > 1 and (isinstance(suite, Suite) or suite.repeated):
        repeats = f"medians of {options.repeats} interleaved repeats"
        slow = [client.name for client in suite.clients if client.slow]
        if slow and options.slow_repeats < options.repeats:
            repeats += f" ({options.slow_repeats} for {', '.join(slow)})"
    is_secure = options.tls and not all(client.plain for client in suite.clients)
    scale = "" if options.scale == 1 else f", at {options.scale:g} times the full size"
    return f"{repeats}, each in a fresh process, over loopback {'TLS' if is_secure else 'HTTP'}{scale}"


def publish(
    options: argparse.Namespace,
    suite: Suite | Experiment,
    section: report.Section,
    for_page: report.Section,
    failed: bool,
) -> None:
    conditions = report.conditions(suite.clients, method(options, suite))
    print(f"{report.printed(suite.title, section)}\n\n{conditions}\n", flush=True)
    if options.write and not failed:
        page.write(options.write, suite.name, for_page, conditions)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    suites, experiments = select(options)
    clients = [client for suite in suites + experiments for client in suite.clients]
    require_packages(clients, options.tls)
    if options.write:
        require_places([suite.name for suite in suites + experiments], options.write)
    streams = [w.concurrency for suite in suites for w in suite.workloads]
    streams += [round(experiment.connections * options.scale) for experiment in experiments]
    # Twice the streams, since one wave's connections may still be closing when the next opens.
    harness.allow_open_files(1024 + 2 * max(streams))
    with harness.start(tls=options.tls, timeout=options.timeout) as bench:
        runner = Runner(bench, options.repeats, options.slow_repeats)
        for suite in suites:
            earlier = len(runner.failures)
            results = runner.run(suite)
            section = report.section(suite, results)
            for_page = report.section_for_a_page(suite, results)
            publish(options, suite, section, for_page, failed=len(runner.failures) > earlier)
        servers = (options.redis, options.postgres, options.temporal)
        lab = Lab(
            bench, options.scale, options.repeats, options.slow_repeats, *servers, features=options.features
        )
        for experiment in experiments:
            section = lab.conduct(experiment)
            publish(options, experiment, section, section, failed=experiment.name in lab.failures)
    failures = [f"{cell.client} on {cell.workload}" for cell in runner.failures] + lab.failures
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
