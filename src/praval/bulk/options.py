"""The keywords of `map` that concern its job."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import NamedTuple

from praval.errors import InvalidRequestError
from praval.models import MapJob
from praval.models.names import checked_name
from praval.models.settings import require_number

OnProgress = Callable[[MapJob], object]


class JobOptions(NamedTuple):
    """`map` describes each."""

    name: str
    batch: bool
    retry_errors: bool
    poll_interval: float | None
    on_progress: OnProgress | None


def job_options(
    name: str | None,
    batch: bool,
    retry_errors: bool,
    poll_interval: float | None,
    on_progress: OnProgress | None,
) -> JobOptions | None:
    """Gives `None` for a `map` that has no job."""
    if not isinstance(batch, bool) or not isinstance(retry_errors, bool):
        raise InvalidRequestError("batch and retry_errors must each be True or False.")
    if not batch and (poll_interval is not None or on_progress is not None):
        raise InvalidRequestError("poll_interval and on_progress are for batches. Pass batch=True too.")
    if poll_interval is not None:
        require_number("map", "poll_interval", poll_interval, allow_zero=False)
    if on_progress is not None and (not callable(on_progress) or iscoroutinefunction(on_progress)):
        raise InvalidRequestError(
            "on_progress must be a plain function, not an async one, that takes a MapJob."
        )
    if name is not None:
        return JobOptions(checked_name("job", name), batch, retry_errors, poll_interval, on_progress)
    if batch or retry_errors:
        raise InvalidRequestError(
            'batch=True and retry_errors=True need a name to keep the work under. Pass job="a-name".'
        )
    return None
