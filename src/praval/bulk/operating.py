"""What is done to a job from outside its `map`: cancelling, settling and deleting it."""

from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from functools import partial
from http import HTTPStatus

from praval.bulk.funds import Funds
from praval.bulk.opening import holding, require_route_of, take_claim
from praval.bulk.searching import may_be_that_of, unsettled
from praval.bulk.submissions import Submissions, staged_of
from praval.errors import InvalidRequestError, ProviderError
from praval.policies.budget.in_memory import MemoryAccount
from praval.providers.batches import BatchApi
from praval.run.open_run import RunSettings
from praval.run.uncancellable import to_the_end
from praval.store.map_rows import SubmissionRow, submissions_of

_MAY_BE_AT_THE_PROVIDER = ("sending", "running")


async def cancel(settings: RunSettings, name: str, batch_api: Callable[[], BatchApi]) -> None:
    """It takes no claim, so that it works while another process waits for the job."""
    store = settings.store
    jobs = store.open().map_jobs
    # First, so that whoever has the claim cancels any batch that is too new to be seen here.
    await store.call(jobs.cancel, name)
    summary = await store.call(jobs.summary, name)
    failures = []
    for submission in summary.submissions:
        if submission.state in _MAY_BE_AT_THE_PROVIDER:
            require_route_of(summary.job, settings.setup.routes[0])
            try:
                await _cancel_batch(name, submission, batch_api())
            except ProviderError as error:
                failures.append(error)  # The other batches would go on, and be billed.
    if failures:
        raise failures[0]


async def _cancel_batch(name: str, submission: SubmissionRow, api: BatchApi) -> None:
    if submission.batch_id is not None:
        await api.cancel(submission.batch_id)
        return
    running = [batch.id for batch in await api.find(staged_of(submission)) if not batch.has_ended]
    if running and not api.has_labels:
        finding = f"It may be {' or '.join(running)}, which was not cancelled, as it may be somebody else's."
        raise unsettled(name, submission, finding)
    for batch_id in running:
        await api.cancel(batch_id)


async def settle(
    settings: RunSettings, name: str, batch_id: str | None, batch_api: Callable[[], BatchApi]
) -> None:
    jobs = settings.store.open().map_jobs
    async with holding(partial(take_claim, jobs, name)) as claim:
        require_route_of(claim.job, settings.setup.routes[0])
        api = batch_api()
        submissions = await settings.store.call(Submissions, claim, Funds(settings, claim.database), api)
        in_doubt = submissions.in_state("sending")
        if not in_doubt:
            if batch_id is None and await _give_up_vanished(submissions, api):
                return
            raise InvalidRequestError(f"The job {name} has no batch in doubt, so there is none to settle.")
        [submission] = in_doubt
        if batch_id is None:
            await _require_unlisted(name, submission, api)
            await submissions.move(submission, "rule_out")
            await submissions.delete_upload(submission)
            return
        batch = await api.status(batch_id)
        if batch.id in submissions.batch_ids or not await may_be_that_of(submission, batch, api):
            raise InvalidRequestError(
                f"The batch {batch.id} is not the one of {submission.row_count:,} rows that the job {name} "
                "is looking for. Name another, or pass None if the provider has none."
            )
        await submissions.move(submission, "find", batch_id=batch.id)


async def _require_unlisted(name: str, submission: SubmissionRow, api: BatchApi) -> None:
    """The batch may have appeared since the person looked. If the list cannot be read, their word stands."""
    if not api.has_labels:
        return
    with suppress(ProviderError):
        for batch in await api.find(staged_of(submission)):
            raise InvalidRequestError(
                f"The provider has made the batch {batch.id} for the job {name}. Run the job again to "
                "collect it."
            )


async def _give_up_vanished(submissions: Submissions, api: BatchApi) -> bool:
    """Whether there were any. Only a person may say so, since another account's key would not find them."""
    vanished = [one for one in submissions.in_state("running") if await _has_vanished(one, api)]
    for submission in vanished:
        await submissions.move(submission, "give_up")
    return bool(vanished)


async def _has_vanished(submission: SubmissionRow, api: BatchApi) -> bool:
    assert submission.batch_id is not None
    try:
        status = await api.status(submission.batch_id)
        if status.has_ended:
            async with aclosing(api.results(status)) as results:
                await anext(results, None)
    except ProviderError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return True
    return False


async def delete(settings: RunSettings, name: str, *, force: bool) -> None:
    await to_the_end(partial(_delete, settings, name, force))


def _delete(settings: RunSettings, name: str, force: bool) -> None:
    jobs = settings.store.open().map_jobs
    with closing(take_claim(jobs, name)) as claim:
        submissions = submissions_of(claim.database, claim.job.number)
        if not force and any(submission.state in _MAY_BE_AT_THE_PROVIDER for submission in submissions):
            raise InvalidRequestError(
                f"The job {name} has a batch that is not collected. Run the job again to collect it, after "
                "cancel_map_job if you wish. To give up its answers, pass force=True."
            )
        jobs.delete(claim)
    if isinstance(settings.setup.account, MemoryAccount):
        for submission in submissions:
            settings.setup.account.take_back(submission.id)
