"""A research assistant that searches the web, numbers its sources and keeps notes.

    python examples/research_assistant.py "What is new in Python?" "Which of that matters most?"

Each argument is a question, and a later one may refer to the earlier answers.
"""

import os
import sys
from collections import defaultdict

from praval import Agent, WebSearch, tool
from praval.errors import PravalError
from praval.models import Citation, ModelMessage, ModelResponse

QUESTIONS = ["Which is the longest railway tunnel, and how long is it?", "Is a longer one being built?"]
INSTRUCTIONS = "Search the web before you answer, and be brief. Keep each key fact with keep_note."

notes: list[str] = []
source_numbers: dict[str, int] = {}  # A source keeps its number for the whole conversation.


@tool
def keep_note(fact: str) -> str:
    """Keep a fact for the summary at the end."""
    notes.append(fact)
    return "Kept."


def number_of(citation: Citation) -> int:
    source = citation.url or citation.title or ""
    return source_numbers.setdefault(source, len(source_numbers) + 1)


def with_marks(turn: ModelMessage) -> str:
    """Its text, with the numbers of its sources after each passage that cites them."""
    numbers_at = defaultdict(set)
    for citation in turn.citations:
        if citation.end is not None:  # Some providers do not say which passage it is.
            numbers_at[citation.end].add(number_of(citation))
    text = turn.text
    for end in sorted(numbers_at, reverse=True):  # From the back, so that the other offsets still hold.
        marks = "".join(f"[{number}]" for number in sorted(numbers_at[end]))
        text = text[:end] + marks + text[end:]
    return text


def show(text: str) -> None:
    """Text from the web may hold control codes, which a terminal would obey."""
    print("".join(mark if mark.isprintable() or mark in "\n\t" else "?" for mark in text))


def report(response: ModelResponse) -> None:
    for call in response.hosted_calls:
        show(f"({call.name}: {call.arguments})")
    for message in response.messages:  # The model may answer before it keeps a note, or after.
        if message.role == "assistant" and message.text:
            show(with_marks(message))
    if response.finish_reason != "stop":
        show(f"This is not a whole answer: it ended with {response.finish_reason}.")
    sources = {number_of(citation): citation for citation in response.citations}
    for number, citation in sorted(sources.items()):
        show(f"  [{number}] {citation.title or 'Untitled'} {citation.url or ''}")


def main() -> None:
    model = os.environ.get("PRAVAL_MODEL", "anthropic:claude-sonnet-5-6")
    # The provider runs the search, and Praval runs keep_note.
    with Agent("researcher", model, system_message=INSTRUCTIONS, tools=[WebSearch(), keep_note]) as agent:
        for question in sys.argv[1:] or QUESTIONS:
            show(f"> {question}")
            report(agent.generate(question))
            print()
        for note in notes:
            show(f"Note: {note}")
        cost = agent.runtime.cost
        print("The price is unknown." if cost is None else f"Cost, with the searches: ${cost:.4f}")


try:
    main()
except PravalError as error:
    sys.exit(str(error))
