"""What others have posted to a stored run, on its way from the log to the run's own task."""

import threading
from collections import deque
from collections.abc import Callable

from praval.run.records import CancelPosted, MessagePosted, Post
from praval.run.state import RunState
from praval.run.stored_form import LogReader
from praval.store.log import Claim


class Mailbox:
    """`state` is that of the whole log at the moment of the claim."""

    def __init__(self, run_id: str, claim: Claim, state: RunState) -> None:
        self._run_id = run_id
        self._claim = claim
        self.waiting: deque[Post] = deque(map(MessagePosted, state.posted))
        if state.is_cancel_posted and not state.was_cancelled:
            self.waiting.append(CancelPosted())
        self._fetched = state.posts
        self.taken = state.posts - len(self.waiting)
        """How many of the log's posts the run has dealt with."""
        self.on_cancel: Callable[[float], object] | None = None
        """Gets the grace of each cancel that is fetched, in the thread that fetches it."""
        self._fetching = threading.Lock()

    def fetch(self) -> None:
        """Look in the store for new posts. It blocks, and is safe from any thread."""
        with self._fetching:
            records = LogReader(self._run_id).records_in(self._claim.posts_after(self._fetched))
            posts = [record for record in records if isinstance(record, Post)]
            self._fetched += len(posts)
            self.waiting += posts
        for post in posts:
            if isinstance(post, CancelPosted) and self.on_cancel is not None:
                self.on_cancel(post.grace)

    def take(self) -> list[Post]:
        posts = [self.waiting.popleft() for _ in range(len(self.waiting))]
        self.taken += len(posts)
        return posts
