"""What is asked and what the right answer is: the one thing that the server and the clients share."""

from typing import NamedTuple

# Tokens have one width, so that a position in the text names a token even if a client joins deltas.
WORDS = (" the", " sea", " was", " far", " and", " its", " old", " map", " had", " one", " way")
TOKEN_WIDTH = 4
# Neighbouring questions get different answers, so that crossed streams fail the check.
VARIANTS = 7
# In an experiment's answers. Fewer than there are words, so that repeated text never looks like a prefix.
TOKENS = 10
TURN = "Please compare the two proposals, and say which of them is cheaper to run over five years. " * 4


class Workload(NamedTuple):
    name: str
    title: str  # a format string over these fields
    tokens: int = 20  # in each answer
    stream: bool = False
    gap: float = 0.0  # seconds between tokens
    waves: int = 1  # one after another
    concurrency: int = 1  # calls in a wave; no stream ends until all of them are open
    messages: int = 1
    image_mb: float = 0.0
    cold: bool = False  # no warm-up, and the whole process counts
    grows: str = ""  # the field that --scale multiplies

    @property
    def calls(self) -> int:
        return self.waves * self.concurrency

    @property
    def label(self) -> str:
        return self.title.format(**self._asdict())

    def scaled(self, factor: float) -> "Workload":
        if not self.grows:
            return self
        return self._replace(**{self.grows: max(1, round(getattr(self, self.grows) * factor))})

    def warm_up(self) -> "Workload":
        """The same code paths, too small to raise the memory peak or to fill a connection pool."""
        small = {"tokens": 20, "gap": 0.0, "waves": 5, "concurrency": 1, "image_mb": min(self.image_mb, 0.01)}
        return self._replace(name="warm-up", **small)

    def conversation(self, number: int) -> list[dict]:
        roles = ("user", "assistant")
        history = [{"role": roles[i % 2], "content": TURN} for i in range(self.messages - 1)]
        return [*history, {"role": "user", "content": question(number, self.name)}]

    def image(self) -> bytes:
        return png(int(self.image_mb * 1e6))


def png(size: int) -> bytes:
    # One allocation, so that making the image adds nothing to the peak.
    return b"\x89PNG\r\n\x1a\n".ljust(size, b"\xa5")


def answer(number: int, tokens: int) -> list[str]:
    return [WORDS[(number % VARIANTS + i) % len(WORDS)] for i in range(tokens)]


def question(number: int, name: str = "this") -> str:
    return f"Answer {name} question #{number}."
