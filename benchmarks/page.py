"""Rewrites the figures of a page in place. A suite's are between `<!-- name -->` and `<!-- /name -->`."""

import re
from pathlib import Path

from .charts import Chart
from .report import Section

CHART_FOLDER = "charts"


def place_of(name: str, page: Path) -> re.Match | None:
    return re.search(rf"<!-- {name} -->(.*?)<!-- /{name} -->", page.read_text("utf-8"), re.DOTALL)


def write(page: Path, name: str, section: Section, conditions: str) -> None:
    blocks = []
    for block in section:
        if isinstance(block, Chart):
            if not any(block.panels.values()):
                continue  # None of its clients was chosen.
            link = f"{CHART_FOLDER}/{name}.svg"  # A suite has at most one.
            (page.parent / CHART_FOLDER).mkdir(exist_ok=True)
            (page.parent / link).write_text(block.svg(), "utf-8")
            blocks.append(f"![{block.title}, as in the table below]({link})")
        else:
            # The page has headings of its own, and those of the tables would crowd its contents.
            blocks.append(re.sub(r"^### (.*)", r"**\1**", block, flags=re.MULTILINE))
    place = place_of(name, page)
    figures = "\n\n".join(["", *blocks, conditions, ""])
    page.write_text(place.string[: place.start(1)] + figures + place.string[place.end(1) :], "utf-8")
