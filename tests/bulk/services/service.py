"""What the three mocks share: batches that run, end and are listed, and entries that are judged."""

import json
import random
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import wraps
from urllib.parse import parse_qsl, urlsplit

from praval.testing import Reply
from tests.bulk.services.faults import Faults
from tests.files.services import StrictEndpoints, require
from tests.support.server import Response, as_json
from tests.support.speakers import render
from tests.support.strict import Sent, broken_rules

NO_RESULT = object()
"""As an answer, it leaves the entry out of the results."""

_ALL_CHECKED = 200
_THEN_EVERY = 100
_CHUNK_BYTES = 2**16
_PATHS = {
    "openai": "/responses",
    "openai-chat": "/chat/completions",
    "anthropic": "/messages",
    "gemini": ":generateContent",
}


@dataclass(slots=True)
class Entry:
    id: str
    body: dict

    @property
    def prompt(self):
        """The text of its last message."""
        messages = self.body.get("messages") or self.body.get("input") or self.body["contents"]
        if isinstance(messages, str):
            return messages
        content = messages[-1].get("content") or messages[-1].get("parts") or ""
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@dataclass
class Outcome:
    """`status` is that of HTTP, or "expired" or "cancelled". The `body` of an error is its message."""

    id: str
    status: object
    body: object = None


@dataclass
class Batch:
    id: str
    service: str
    model: str
    entries: list
    headers: dict
    created_at: float
    facts: dict
    """What only its own mock knows, such as the label."""
    polls_left: int | None
    ending: str = "completed"
    finished: int | None = None
    """How many entries are run before it ends otherwise."""
    problems: list = field(default_factory=list)
    """Each is a code, a message and a line."""
    state: str = "running"
    outcomes: list = field(default_factory=list)

    @property
    def has_ended(self):
        return self.state not in ("running", "cancelling")

    def count(self, *statuses):
        return sum(outcome.status in statuses for outcome in self.outcomes)


def stage(name):
    """Marks a method that answers a route, so that it is counted and can be spoiled."""

    def decorate(method):
        @wraps(method)
        def answer(self, *arguments):
            def serve():
                with self.lock:
                    return method(self, *arguments)

            self.calls[name] += 1
            return self.faults.apply(name, serve)

        return answer

    return decorate


class BatchService(StrictEndpoints):
    """One account. Any request that is not about batches or files goes on to `chat`.

    Args:
        answer: A function of an `Entry`. It gives a string, a `Reply` (with `status` for a failed entry), a
            dict to stand as the reply's body, or `NO_RESULT`.
        polls: How many looks find a batch still running. With `None` it runs until `finish`.
        page_size: The most batches in one page of the list.
        most_entries, most_bytes: In place of the service's own limits.

    Attributes:
        submitted: How often each prompt has been in a batch that was made.
        answered: How often each has been run, and so billed.
        batches: By id, the oldest first.
        uploads: The bytes of each file of entries that has not been deleted.
        calls: The requests of each stage.
        refused: Why each request or entry that broke a rule was refused.
        faults: Spoils or holds the requests of a stage.
        finished_at_cancel: How many entries of a cancelled batch have been run.

    The first 200 entries of a batch, and every hundredth after them, are held to the strict rules.
    """

    MOST_ENTRIES = None
    MOST_BYTES = None

    def __init__(self, *, answer=None, polls=1, page_size=3, most_entries=None, most_bytes=None, chat=None):
        super().__init__(chat or _no_such_path)
        self.answer = answer or (lambda entry: f"Re: {entry.prompt}")
        self.polls = polls
        self.page_size = page_size
        self.most_entries = most_entries or self.MOST_ENTRIES
        self.most_bytes = most_bytes or self.MOST_BYTES
        self.finished_at_cancel = 0
        self.submitted = Counter()
        self.answered = Counter()
        self.calls = Counter()
        self.batches = {}
        self.uploads = {}
        self.faults = Faults()
        self.lock = threading.RLock()
        self._plans = deque()

    def expire_next(self, finished=0):
        """The next batch that is made expires, with so many of its entries run."""
        self._plans.append({"ending": "expired", "finished": finished})

    def fail_next(self, message="The file is not valid.", code="invalid_request"):
        """The next batch fails as a whole. Anthropic has no such state, so there each entry fails."""
        self._plans.append({"ending": "failed", "finished": 0, "problems": [(code, message, None)]})

    def finish(self):
        """End each batch at its next poll, and later ones at their first."""
        with self.lock:
            self.polls = 0
            for batch in self.batches.values():
                batch.polls_left = 0

    def add_stranger(self, entries=1):
        """A batch that another program has made in the same account. It is in neither of the counts."""
        with self.lock:
            strangers = [Entry(f"stranger-{number}", {}) for number in range(entries)]
            batch = self._add_batch("", "other", strangers, {}, {})
            batch.outcomes = [Outcome(entry.id, 400, "Not yours.") for entry in strangers]
            batch.state = "completed"
            return batch

    # The rest is for the mocks themselves.

    def new_id(self, number):
        raise NotImplementedError

    def make_batch(self, service, model, entries, headers, facts, problems=()):
        batch = self._add_batch(service, model, entries, headers, facts)
        plan = self._plans.popleft() if self._plans else {}
        if problems:
            self.refused += [message for _, message, _ in problems]
            plan = {"ending": "failed", "finished": 0, "problems": list(problems)}
        vars(batch).update(plan)
        self.submitted.update(entry.prompt for entry in entries)
        return batch

    def _add_batch(self, service, model, entries, headers, facts):
        id = self.new_id(len(self.batches) + 1)
        self.batches[id] = Batch(id, service, model, entries, headers, time.time(), facts, self.polls)
        return self.batches[id]

    def batch(self, id):
        require(id in self.batches, f"No batch found with id '{id}'.", 404)
        return self.batches[id]

    def polled(self, id):
        batch = self.batch(id)
        if batch.has_ended or batch.polls_left is None:
            return batch
        if batch.polls_left > 0:
            batch.polls_left -= 1
        else:
            self._end(batch)
        return batch

    def begin_to_cancel(self, batch):
        batch.state = "cancelling"
        batch.ending = "cancelled"
        batch.finished = self.finished_at_cancel
        batch.polls_left = 1

    def page(self, after, asked):
        """The newest come first. Gives the batches, and whether there are more."""
        ids = list(reversed(self.batches))
        start = ids.index(self.batch(after).id) + 1 if after else 0
        end = start + min(int(asked), self.page_size)
        return [self.batches[id] for id in ids[start:end]], end < len(ids)

    def _end(self, batch):
        run = batch.entries[: batch.finished]
        outcomes = [self._outcome(batch, entry, number) for number, entry in enumerate(run)]
        batch.outcomes = [outcome for outcome in outcomes if outcome is not None]
        batch.outcomes += [Outcome(entry.id, batch.ending) for entry in batch.entries[len(run) :]]
        random.Random(batch.id).shuffle(batch.outcomes)
        batch.state = batch.ending

    def _outcome(self, batch, entry, number):
        broken = ["a batch does not stream"] if entry.body.get("stream") else []
        if number < _ALL_CHECKED or number % _THEN_EVERY == 0:
            sent = Sent(batch.service, batch.model, entry.body, batch.headers, batch.headers["host"])
            broken += broken_rules(sent)
        if broken:
            self.refused.append(f"The request breaks these rules: {'; '.join(broken)}.")
            return Outcome(entry.id, 400, self.refused[-1])

        reply = self.answer(entry)
        if isinstance(reply, Reply) and reply.status >= 400:
            return Outcome(entry.id, reply.status, reply.text)
        self.answered[entry.prompt] += 1
        if reply is NO_RESULT:
            return None
        if isinstance(reply, dict):
            return Outcome(entry.id, 200, reply)
        reply = Reply(reply) if isinstance(reply, str) else reply
        [body] = render(reply, _PATHS[batch.service], {}).chunks
        return Outcome(entry.id, 200, json.loads(body))


def _no_such_path(request):
    return as_json({"error": {"message": f"Invalid URL ({request.method} {request.path})"}}, 404)


def query_of(request):
    return dict(parse_qsl(urlsplit(request.path).query))


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def as_lines(values):
    body = b"".join(json.dumps(value).encode() + b"\n" for value in values)
    chunks = [body[start : start + _CHUNK_BYTES] for start in range(0, len(body), _CHUNK_BYTES)]
    return Response(chunks, headers={"content-type": "application/octet-stream"})
