"""The three processes that do a trial's runs."""

import multiprocessing
import signal

from tests.crashes import program

SEATS = 3

# A new interpreter takes a second to import all this, and a trial may need hundreds. So each is forked from a
# process that has done nothing but these imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *(program.__name__, "pytest", "psycopg", "anyio._backends._asyncio", "anyio._backends._trio"),
        *("praval.transport.on_aiohttp", "praval.transport.on_httpx", "httpcore", "praval.schemas.checker"),
        *("praval.models.price_list", "genai_prices.data", "encodings.idna"),
        *("praval.store.sqlite", "praval.store.postgres", "praval.workers.temporal.engine"),
    ]
)


class Crew:
    """Its processes are on asyncio and on trio by turns."""

    def __init__(self, deployment):
        self._deployment = deployment
        self._hired = 0
        self._processes = []

    def __enter__(self):
        for seat in range(SEATS):
            self._deployment.tray(seat).mkdir()
            self._processes.append(self._hire(seat))
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
            process.join()
            process.close()

    def _hire(self, seat):
        backend = ("asyncio", "trio")[self._hired % 2]
        self._hired += 1
        process = _PROCESSES.Process(target=program.main, args=(self._deployment, seat, backend), daemon=True)
        process.start()
        return process

    def pid_at(self, seat):
        return self._processes[seat].pid

    def require_alive(self):
        exit_codes = [process.exitcode for process in self._processes]
        assert exit_codes == [None] * SEATS, f"A process has ended by itself: {exit_codes}"

    def replace_killed(self, seat):
        killed = self._processes[seat]
        killed.join()
        assert killed.exitcode == -signal.SIGKILL
        self._processes[seat] = self._hire(seat)
        killed.close()

    def dismiss(self, seconds):
        """Have each leave its block, as at a deployment."""
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join(seconds)
        exit_codes = [process.exitcode for process in self._processes]
        assert exit_codes == [0] * SEATS, f"A process did not leave in good order: {exit_codes}"
