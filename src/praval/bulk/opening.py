"""Claim a job for a call, unless it was begun with other input."""

import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from praval._json import dumps
from praval.bulk.call import JobCall, ValidRow, share_the_loop
from praval.errors import InvalidRequestError, PravalError
from praval.policies.route import Route
from praval.providers.option_secrets import secrets_in_options
from praval.run.destinations import destination_of
from praval.run.stored_tools import stored_tool
from praval.run.uncancellable import to_the_end
from praval.store.map_claims import JobClaim
from praval.store.map_jobs import MapJobs, pruned
from praval.store.map_rows import JobInput, JobRow

_NOT_COMPARED = {"tools", "deps", "hooks", "compaction", "metadata", "cache"}
"""The model is sent none of these but the tools, which have a stored form of their own."""


@asynccontextmanager
async def claimed(call: JobCall) -> AsyncIterator[JobClaim]:
    jobs = call.settings.store.open().map_jobs
    given = await _input_of(call)
    async with holding(partial(_claim, jobs, call, given)) as claim:
        await to_the_end(partial(_reopen, claim, call.options.retry_errors))
        yield claim


@asynccontextmanager
async def holding(take: Callable[[], JobClaim]) -> AsyncIterator[JobClaim]:
    claim = await to_the_end(take, undo=JobClaim.close)
    try:
        yield claim
    finally:
        await to_the_end(claim.close)


def require_route_of(job: JobRow, route: Route) -> None:
    """A batch's id means nothing at another address."""
    if job.input.address != _address_of(job.name, route):
        raise InvalidRequestError(
            f"The job {job.name} is on {job.input.model}. Use a runtime with its model and its address."
        )


def entries_path(job: JobRow) -> Path:
    """Where a batch is gathered. It is the same in every call, so the next can remove what a kill left."""
    name = sha256(ascii((job.number, job.created, job.input)).encode()).hexdigest()[:32]
    return Path(tempfile.gettempdir(), f"praval-batch-{name}")


def take_claim(jobs: MapJobs, name: str) -> JobClaim:
    claim = jobs.claim(name)
    entries_path(claim.job).unlink(missing_ok=True)
    return claim


def _claim(jobs: MapJobs, call: JobCall, given: JobInput) -> JobClaim:
    name = call.options.name
    while True:
        jobs.add(name, given)
        claim = take_claim(jobs, name)
        if claim.job.input == given and claim.job.status != "pruned":
            return claim
        with closing(claim):
            if claim.job.status == "pruned":
                raise pruned(name)
            if jobs.has_anything_to_lose(claim):
                raise InvalidRequestError(
                    f"The job {name} was begun {_difference(claim.job.input, given)}, so nothing was sent. "
                    "Go on with what it was begun with. To pay for all of its rows again instead, use "
                    "another name, or call delete_map_job."
                )
            jobs.delete(claim)  # Such as a first try with a misspelt model.


def _reopen(claim: JobClaim, retry_errors: bool) -> None:
    if retry_errors:
        claim.forget_errors()
        claim.set_status("open")
    else:
        claim.forget_unsent()


def _difference(stored: JobInput, given: JobInput) -> str:
    if stored.model != given.model:
        return f"on {stored.model}, not {given.model}"
    if stored.address != given.address:
        return "at another address"
    if stored.is_batch != given.is_batch:
        return f"with batch={bool(stored.is_batch)}"
    if stored.row_count != given.row_count:
        return f"with {stored.row_count:,} rows, not {given.row_count:,}"
    return "with other requests, with other options, or in another order"


async def _input_of(call: JobCall) -> JobInput:
    digest = sha256()
    for position in range(len(call.rows)):
        await share_the_loop(position)
        try:
            row = call.row(position)
        except PravalError:
            digest.update(_written(["invalid", call.rows[position]]))
            continue
        if call.options.batch:
            _require_one_turn(position, row)
        digest.update(_essence_of(row))
    route = call.settings.setup.routes[0]
    address = _address_of(call.options.name, route)
    return JobInput(str(route.target), address, int(call.options.batch), len(call.rows), digest.hexdigest())


def _address_of(name: str, route: Route) -> str:
    digest = destination_of(name, route, ()).digest
    assert digest is not None
    return digest


def _essence_of(row: ValidRow) -> bytes:
    """The request, and not its payload, so that a newer Praval can collect what an older one submitted."""
    request = row.assignment.request
    fields = request.model_dump(exclude=_NOT_COMPARED, exclude_defaults=True)
    text = _written([fields, [stored_tool(spec, None) for spec in request.tools]])
    for secret in secrets_in_options(request.provider_options):
        text = text.replace(dumps(secret), b'""')  # A key may be renewed while a job is under way.
    return text


def _written(value: Any) -> bytes:
    try:
        return dumps(value, lambda other: type(other).__name__)
    except ValueError:
        return ascii(value).encode()  # Such as bytes that are no text.


def _require_one_turn(position: int, row: ValidRow) -> None:
    """A batch answers each row once, hours later, and nothing of ours takes part."""
    request = row.request
    if row.assignment.runs_calls:
        problem = "has tools that Praval would have to run or refuse. Describe them as ToolSpecs"
    elif request.hooks:
        problem = "has hooks, which a batch would not call. Remove them"
    elif request.run_id is not None:
        problem = "has a run_id, but the row of a batch is no run. Remove it"
    else:
        return
    raise InvalidRequestError(f"The request at index {position} {problem}, or leave out batch=True.")
