"""What can be made to happen at a stage: upload, create, list, poll, download, cancel or delete."""

import threading
from collections import defaultdict, deque

from tests.support.server import Response, as_json

STAGES = ("upload", "create", "list", "poll", "download", "cancel", "delete")
_LONGEST_HOLD = 120


class Hold:
    """Keeps one request waiting, so that its client can be killed or cancelled there."""

    def __init__(self):
        self.reached = threading.Event()
        self._released = threading.Event()

    def release(self):
        self._released.set()

    def wait(self):
        self.reached.set()
        self._released.wait(_LONGEST_HOLD)


class Faults:
    """Each method spoils one request of a stage. Those for one stage take their turns in order."""

    def __init__(self):
        self._waiting = defaultdict(deque)

    def let_pass(self, stage, times=1):
        """So that the next fault meets a later request."""
        for _ in range(times):
            self._add(stage, lambda serve: serve())

    def refuse(self, stage, status=503, message="Not now."):
        """Answer with an error, and do nothing."""
        self._add(stage, lambda serve: as_json({"error": {"message": message}}, status))

    def lose_request(self, stage):
        """Hang up, and do nothing."""
        self._add(stage, lambda serve: _hang_up())

    def lose_reply(self, stage="create", status=None):
        """Do what is asked, and then hang up or, as a gateway would, answer with an error."""

        def spoil(serve):
            serve()
            return as_json({"error": {"message": "Bad gateway."}}, status) if status else _hang_up()

        self._add(stage, spoil)

    def cut_download(self, *, lines=1, extra_bytes=0, end="drop"):
        """Send only so much. With `end="clean"`, HTTP itself shows no sign of the cut."""

        def spoil(serve):
            kept = b"".join(serve().chunks).splitlines(keepends=True)
            rest = b"".join(kept[lines : lines + 1])
            return Response([*kept[:lines], rest[:extra_bytes]], end=end)

        self._add("download", spoil)

    def hold(self, stage, *, served=True):
        """The request waits for `release`, and then gets no more of a reply.

        With `served`, what it asks is done before the wait, and a download is half sent. Otherwise it is
        never done.
        """
        hold = Hold()

        def held(chunks):
            yield from chunks
            hold.wait()

        def spoil(serve):
            response = serve() if served else None
            if response is not None and stage == "download":
                body = b"".join(response.chunks)
                return Response(held([body[: len(body) // 2]]), end="drop")
            hold.wait()
            return _hang_up()

        self._add(stage, spoil)
        return hold

    def apply(self, stage, serve):
        waiting = self._waiting[stage]
        return waiting.popleft()(serve) if waiting else serve()

    def _add(self, stage, fault):
        assert stage in STAGES, stage
        self._waiting[stage].append(fault)


def _hang_up():
    return Response(raw=True, end="drop")
