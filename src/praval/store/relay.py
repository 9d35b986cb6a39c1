"""Carries news between the runs that this process advances and other processes.

One thread serves all the claims of a database, with a few statements for each turn of its loop, however many
runs there are. A run only leaves its events in memory, so neither the store nor a reader slows it.
"""

import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from praval._background import start_upkeep
from praval.errors import StoreError
from praval.store.database import Database
from praval.store.log import Correspondent
from praval.store.pieces import OldPieces, PieceRow, add_pieces, delete_old_pieces, delete_pieces_of
from praval.store.tables import OWN_PLACES, in_batches

GATHER_SECONDS = 0.05


@dataclass(slots=True)
class _Served:
    """One claim, as the relay knows it."""

    run: int
    correspondent: weakref.ref[Correspondent]
    """Weak, so that a claim which is dropped with its loop can still be collected and released."""
    written: int = 0
    """The position of its last piece."""
    deleted: int = 0
    """The position up to which its pieces are gone."""
    posts: int = 0


class Relay:
    """Its thread runs while it serves any claim."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._served: dict[int, _Served] = {}
        """By the fence of each claim."""
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._stopped = threading.Event()

    def add(self, run: int, fence: int, correspondent: Correspondent) -> None:
        with self._lock:
            if not self._served:
                self._stopped = threading.Event()
                start_upkeep(partial(self._serve, self._stopped), "praval-relay")
            self._served[fence] = _Served(run, weakref.ref(correspondent))

    def remove(self, fence: int) -> None:
        """Also deletes the claim's pieces. It blocks, and never raises."""
        with self._lock:
            served = self._served.pop(fence, None)
            if not self._served:
                self._stopped.set()
        if served is not None and served.written:
            with self._writing, suppress(StoreError):
                delete_pieces_of(self._database, served.run, fence)

    def _serve(self, stopped: threading.Event) -> None:
        while not stopped.wait(GATHER_SECONDS):
            # The runs themselves report a store that has failed, at their next write.
            with suppress(StoreError), self._database:
                self._send_pieces()
                self._look_for_news()

    def _send_pieces(self) -> None:
        with self._writing:
            new, old = self._gather()
            add_pieces(self._database, new)
            delete_old_pieces(self._database, old)

    def _gather(self) -> tuple[list[PieceRow], list[OldPieces]]:
        new = []
        old = []
        with self._lock:
            for fence, served in self._served.items():
                correspondent = served.correspondent()
                texts, still_of_use = correspondent.take_pieces() if correspondent else ([], 0)
                for text in texts:
                    served.written += 1
                    new.append(PieceRow(served.run, fence, served.written, text))
                if served.written - still_of_use > served.deleted:
                    served.deleted = served.written - still_of_use
                    old.append(OldPieces(served.run, fence, served.deleted + 1))
        return new, old

    def _look_for_news(self) -> None:
        with self._lock:
            claims = list(self._served.items())
        found: dict[tuple[int, int], int] = {}
        for numbers in in_batches(served.run for _, served in claims):
            query = f"""SELECT number, fence,
                (SELECT count(*) FROM praval_log WHERE posted = 1 AND {OWN_PLACES})
                FROM praval_runs WHERE number IN ({numbers})"""
            found |= {(run, fence): posts for run, fence, posts in self._database.rows(query)}
        for fence, served in claims:
            correspondent = served.correspondent()
            if correspondent is None:
                continue
            posts = found.get((served.run, fence))
            if posts is None:
                correspondent.on_displaced()
            elif posts > served.posts:
                correspondent.on_posts()
                served.posts = posts
