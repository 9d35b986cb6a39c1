"""The tools of the long run, and a record of what one client did with them."""

import gc
import time
from collections.abc import Callable
from itertools import pairwise

from ...long_task import DESCRIPTION, TOOL_NAMES, Shape

DOCSTRING = f"""{DESCRIPTION}

Args:
    query: The words to look for.
    page: Which page of the passages to give.
    exact: Match the words in their order.
"""


class Archive:
    """Results are made beforehand, so that the measurement holds only the client's own work."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.results = [shape.result(round) for round in range(shape.rounds)]
        self.tenth = max(1, shape.rounds // 10)
        self.heard: list[str] = []
        self.pages: list[int] = []
        self.times: list[float] = []
        self.began = 0.0

    def begin(self) -> None:
        for record in (self.heard, self.pages, self.times):
            record.clear()
        gc.collect()  # or the full collection that imports have made due lands in some measurements
        self.began = time.process_time()

    def read(self, page: int) -> str:
        self.pages.append(page)
        if page % self.tenth == 0:  # Not in every round, since reading this clock is a system call.
            self.times.append(time.process_time())
        return self.results[page]

    def cost_of_a_round(self) -> dict[str, float]:
        """The mean CPU of a round in the first and in the last tenth of a run that has just ended."""
        costs = [after - before for before, after in pairwise([*self.times, time.process_time()])]
        return {"early": costs[0] / self.tenth, "late": costs[-1] / self.tenth}

    def functions(self, *, sync: bool = False) -> dict[str, Callable]:
        return {name: self._function(name, sync) for name in TOOL_NAMES}

    def _function(self, name: str, sync: bool) -> Callable:
        def search(query: str, page: int, exact: bool = False) -> str:
            return self.read(page)

        async def search_async(query: str, page: int, exact: bool = False) -> str:
            return self.read(page)

        function = search if sync else search_async
        function.__name__ = name
        function.__doc__ = DOCSTRING
        return function
