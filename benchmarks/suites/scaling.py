"""Whether a stream costs more when ten times as many are open."""

from ..clients import FLOOR, PRAVAL
from ..suite import FIRST_TOKEN, LAG_P50, LAG_P99, MEMORY, Cell, Metric, Suite, Target
from ..workload import Workload

# The same total rate at both sizes. At the same rate per stream the larger one would fall behind, read
# several tokens at a time, and look cheaper for it.
TOKENS_PER_SECOND = 20_000


def open_streams(name: str, count: int) -> Workload:
    title = "{concurrency:,} open streams of {tokens} tokens"
    gap = count / TOKENS_PER_SECOND
    return Workload(name, title, stream=True, concurrency=count, tokens=10, gap=gap, grows="concurrency")


FEW = open_streams("open-500", 500)
MANY = open_streams("open-5000", 5000)
PER_STREAM = Metric("Client CPU per stream, ms", lambda s, w: s.cpu / w.calls * 1000, 3)
TARGET = Target(
    "CPU per stream, against a tenth as many",
    PER_STREAM,
    [Cell(PRAVAL.name, MANY.name)],
    Cell(PRAVAL.name, FEW.name),
    "at most",
    1.5,
)

METRICS = [PER_STREAM, MEMORY, FIRST_TOKEN, LAG_P50, LAG_P99]
# The server would take seconds over so many handshakes, and fall behind with its tokens.
CLIENTS = [client._replace(plain=True) for client in (PRAVAL, FLOOR)]
SUITE = Suite("scaling", "Many open streams", CLIENTS, [FEW, MANY], METRICS, [TARGET])
