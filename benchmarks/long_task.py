"""The long run's task, which the server and the clients share: its tools, its calls and their results."""

from typing import NamedTuple

TOOLS = 30
TOKENS = 40
RESULT_MARK = "Result of round "
LINES = {
    "ascii": 'The ledger lists "freight" and "storage" for each of the five years, with the totals below.\n',
    "other": "Für jedes Jahr nennt das Buch „Fracht“. 台帳には五年分の運賃と保管料が載っています。🙂\n",
}
DESCRIPTION = "Search one archive of the company's records, and give the passages that match best."
PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "The words to look for."},
        "page": {"type": "integer", "description": "Which page of the passages to give."},
        "exact": {"type": "boolean", "description": "Match the words in their order.", "default": False},
    },
    "required": ["query", "page"],
}
TOOL_NAMES = [f"search_archive_{number:02}" for number in range(TOOLS)]


class Shape(NamedTuple):
    """How long a run is."""

    title: str
    rounds: int
    result_bytes: int
    text: str = "ascii"  # a key of LINES

    def result(self, round: int) -> str:
        line = LINES[self.text]
        lines = max(1, self.result_bytes // len(line.encode()))
        return f"{RESULT_MARK}{round}.\n{line * lines}"


def call_id(round: int) -> str:
    return f"call_{round:020}"


def arguments(round: int) -> dict:
    return {"query": "freight and storage", "page": round}
