"""What recording spans adds to a streamed call. The tokens come at once, where the share is largest."""

from ..clients import PRAVAL, Client
from ..suite import Metric, Suite, ratio
from ..workload import Workload

TRACED = Client("praval-traced", "traced:Traced", ("praval-runtime", "opentelemetry-sdk"))
STREAMS = Workload(
    "streams", "{waves:,} streams of {tokens} tokens", stream=True, tokens=200, waves=1000, grows="waves"
)
PER_CALL = Metric("Client CPU per call, ms", lambda s, w: s.cpu / w.calls * 1000, 3)
TARGET = ratio(PER_CALL, "CPU", TRACED.name, PRAVAL.name, STREAMS.name, "under", 1.25)

SUITE = Suite("tracing", "Recording spans", [PRAVAL, TRACED], [STREAMS], [PER_CALL], [TARGET])
