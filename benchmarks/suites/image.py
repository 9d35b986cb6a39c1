"""How many copies of a large image exist at once, in each wire protocol."""

from ..suite import CPU, Cell, Metric, Suite, Target
from ..workload import Workload
from .protocols import OURS

IMAGE = Workload("image", "a {image_mb} MB image", image_mb=20, grows="image_mb")
COPIES = Metric(
    "Growth of peak memory, the image included, as a multiple of its size",
    lambda s, w: s.growth / (w.image_mb * 1e6),
    2,
)
TARGETS = [
    Target(
        f"Memory growth / image size, {client.name}",
        COPIES,
        [Cell(client.name, IMAGE.name)],
        None,
        "at most",
        4,
    )
    for client in OURS
]

SUITE = Suite("image", "A large image", OURS, [IMAGE], [COPIES, CPU], TARGETS)
