"""The engine that spreads a worker's runs over machines. Only `settings` loads without temporalio."""

from praval.workers.temporal.settings import Temporal

__all__ = ["Temporal"]
