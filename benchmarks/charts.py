"""Bar charts as SVG. They have no background, and their colours can be read on a light and on a dark page."""

import math
from html import escape
from typing import NamedTuple

OURS = "#2f81f7"
OTHERS = "#9a9a9a"
TEXT = "#7a7a7a"
PANELS_IN_A_ROW = 2
LINE = 17
LABEL_WIDTH = 118
BAR_WIDTH = 190
PANEL_WIDTH = 370


class Chart(NamedTuple):
    """Each panel has a scale of its own, which starts at zero."""

    title: str
    panels: dict[str, dict[str, float]]  # by its title, the figure of each client
    digits: int = 3

    def svg(self) -> str:
        lines_in_a_panel = 2 + max(map(len, self.panels.values()))
        width = PANEL_WIDTH * min(PANELS_IN_A_ROW, len(self.panels))
        height = LINE * (2 + lines_in_a_panel * math.ceil(len(self.panels) / PANELS_IN_A_ROW))
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{TEXT}">',
            f"<title>{escape(self.title)}</title>",
            text(0, 0, f"{self.title}. Shorter is better."),
        ]
        for place, (title, figures) in enumerate(self.panels.items()):
            row, column = divmod(place, PANELS_IN_A_ROW)
            parts += self.panel(title, figures, column * PANEL_WIDTH, LINE * (2 + row * lines_in_a_panel))
        return "\n".join([*parts, "</svg>\n"])

    def panel(self, title: str, figures: dict[str, float], left: int, top: int) -> list[str]:
        parts = [text(left, top, title, 'font-weight="bold"')]
        start = left + LABEL_WIDTH
        for line, name in enumerate(sorted(figures, key=figures.get), 1):
            y = top + line * LINE
            length = max(1, round(BAR_WIDTH * figures[name] / max(figures.values())))
            colour = OURS if name.startswith("praval") else OTHERS
            parts += [
                text(start - 6, y, name, 'text-anchor="end"'),
                f'<rect x="{start}" y="{y + 3}" width="{length}" height="{LINE - 5}" fill="{colour}"/>',
                text(start + length + 5, y, f"{figures[name]:,.{self.digits}f}"),
            ]
        return parts


def text(x: int, top: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{top + LINE - 4}" {attributes}>{escape(words)}</text>'
