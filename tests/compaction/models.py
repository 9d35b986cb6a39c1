"""Models that work through a long task, and whose summaries keep every marked fact."""

import re

from praval import ModelResponse
from praval.errors import ContextWindowError
from praval.models import FinalEvent, ToolCall, Usage
from praval.testing import Reply

TASK = "Read every page of the ledger, and report the total."
FACT = "MARK-vault-7391"


async def read(page: int, size: int = 4096) -> str:
    """Read a page of the ledger."""
    line = f"Page {page} lists goods that came in and went out. "
    return (line * (size // len(line) + 1))[:size]


def is_for_a_summary(prompt):
    return "You summarise a conversation" in prompt


def summary_of(prompt):
    return " ".join(["Work was done.", *dict.fromkeys(re.findall(r"MARK-[\w-]+", prompt))])


class Reader:
    """Reads `rounds` pages, and states a fact in round 3. It is the `then` of a strict mock."""

    def __init__(self, rounds, *, size=4096, reasoning=""):
        self.rounds = rounds
        self.size = size
        self.reasoning = reasoning
        self.round = 0

    def __call__(self, sent):
        prompt = sent.prompt
        return summary_of(prompt) if is_for_a_summary(prompt) else self.next_reply()

    def next_reply(self):
        self.round += 1
        if self.round > self.rounds:
            return Reply("Done.")
        call = ToolCall(
            id=f"call{self.round:05}", name="read", arguments={"page": self.round, "size": self.size}
        )
        return Reply(f"Note {FACT}." if self.round == 3 else "", [call], self.reasoning)


def text_of(request):
    return "\n".join(
        message.text + "".join(str(call.arguments) for call in message.tool_calls)
        for message in request.messages
    )


def tokens_of(request):
    media = sum(len(message.media) for message in request.messages)
    return int(len(text_of(request)) / 3.7) + 5 * len(request.messages) + 1200 * media


class Windowed:
    """An adapter with a context window, which it declares only if it is `known`.

    `answer` gives each turn's reply, and `summarise` each summary from its prompt.
    """

    name = "windowed"

    def __init__(self, window, answer=lambda: "Fine.", *, summarise=summary_of, known=True, model="m"):
        self.model = model
        self.window = window
        self.answer = answer
        self.summarise = summarise
        self.capabilities = {"tools": True, "image_input": True, "structured_output": True}
        if known:
            self.capabilities["context_window"] = window
        self.turns = []
        self.summaries = []
        self.refused = []

    async def ainvoke(self, request):
        tokens = tokens_of(request)
        if tokens > self.window:
            self.refused.append(request)
            raise ContextWindowError("The prompt is too long.")
        if is_for_a_summary(request.messages[0].text):
            self.summaries.append(request)
            reply = self.summarise(text_of(request))
        else:
            self.turns.append(request)
            reply = self.answer()
        if hasattr(reply, "__await__"):
            reply = await reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            reply = Reply(reply)
        return ModelResponse(
            content=reply.text,
            tool_calls=list(reply.tool_calls),
            finish_reason=reply.finish_reason,
            usage=Usage(input_tokens=tokens, output_tokens=len(reply.text) // 4 + 1),
        )

    async def astream(self, request):
        yield FinalEvent(await self.ainvoke(request))

    @property
    def last_prompt(self):
        return text_of(self.turns[-1])
