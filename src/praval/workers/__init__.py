"""Workers, which own the tasks of durable runs, on one machine or on many."""

from praval.workers.temporal.settings import Temporal
from praval.workers.worker import BlockingWorker, Worker

__all__ = ["BlockingWorker", "Temporal", "Worker"]
