"""Embeddings, transcription and speech: validated here, and sent through the same policies as chat."""

import math
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Any, Literal

from praval._task_group import task_group
from praval.errors import CapabilityError, InvalidRequestError, PravalError
from praval.models import AttemptRecord, ContentPart, Embeddings, MediaSource, Speech, Transcript, Usage
from praval.policies.route import Route, Setup
from praval.policies.tracing import trace_for
from praval.profiles.capabilities import Task
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import Progress, Tally
from praval.providers.prepared import JobRequest, TurnOptions
from praval.providers.timing import Deadline
from praval.run.accounts import accounts_for
from praval.run.nesting import inherited_store, outer_accounts
from praval.run.writable import require_sendable_options
from praval.store.location import StoreLocation
from praval.wire import audio, embeddings, jobs
from praval.wire.codec import Job
from praval.wire.turn import BYTES_PER_TOKEN

_ORDERS_AT_ONCE = 4
_MOST_PROBLEMS_SHOWN = 20
_MODELS_THAT_TAKE: dict[tuple[str, str | None], str] = {
    ("translate", "openai"): "whisper-1",
    ("translate", "openai-chat"): "whisper-1",
    ("translate", "groq"): "whisper-large-v3",
}
"""The cure that an error names, for an option that a provider's usual model refuses."""

Options = dict[str, dict[str, Any]] | None


async def result_of(adapter: BaseAdapter, request: JobRequest, tally: Tally) -> Any:
    """What the job has read from its reply. Its attempts are added to `tally`."""
    prepared = adapter.prepare(request, TurnOptions())
    result = None
    async with aclosing(adapter.send(prepared, Deadline(adapter.info.timeouts))) as items:
        async for item in items:
            if isinstance(item, Progress):
                tally.append(item)
            elif item[-1].type == "final":
                result = item[-1].response.parsed
    return result


class Jobs:
    """The jobs of one `embed`, `transcribe` or `speak`, which one budget counts together."""

    def __init__(
        self, setup: Setup, store: StoreLocation, route: Route, task: Task, options: Options
    ) -> None:
        endpoint = route.adapter.info.endpoint
        self._target = route.target
        self._capabilities = route.profile.capabilities
        if endpoint is None or task not in self._capabilities.tasks:
            tasks = " and ".join(self._capabilities.tasks)
            raise CapabilityError(f"{self._target} does {tasks}, not {task}; choose a model for {task}.")
        self._dialect = endpoint.service.dialect
        self._task = task
        self._tokens_per_minute = route.quota.tokens_per_minute
        self._options = route.adapter.info.options_in(options or {})
        require_sendable_options(self._options)
        # There is no fallback, since another model's vectors or voice could not stand in for this one's.
        accounts = accounts_for(setup, inherited_store(store), (), outer_accounts())
        self._adapter = setup.stack_for_jobs(route, accounts, trace_for(setup.telemetry))
        self._ledger = setup.ledger
        self._records: list[AttemptRecord] = []

    async def embed(
        self, texts: str | Sequence[str], dimensions: int | None, purpose: Literal["document", "query"]
    ) -> Embeddings:
        inputs = [texts] if isinstance(texts, str) else list(texts)
        _require_embeddable(inputs, dimensions, purpose)
        self._require_options(dimensions=dimensions)
        purpose_is_in_text = "purpose" in self._capabilities.options_in_text
        stated_purpose = None if purpose_is_in_text else purpose
        if purpose_is_in_text:
            inputs = [embeddings.PURPOSE_PREFIXES[purpose] + text for text in inputs]
        for check in jobs.checks_before_embedding(inputs, self._target, self._capabilities.context_window):
            await self._run(check, None)

        groups = list(self._groups_that_fit(inputs))
        results: list[list[list[float]]] = [[] for _ in groups]
        waiting = enumerate(groups)  # The workers share it, so each group is taken once.

        async def work() -> None:
            for number, group in waiting:
                order = embeddings.EmbeddingOrder(self._target.model, group, dimensions, stated_purpose)
                job = jobs.embedding_job(order, self._target, self._dialect)
                results[number] = await self._run(job, self._options, size=sum(map(len, group)))

        async with task_group() as workers:
            for _ in range(min(len(groups), _ORDERS_AT_ONCE)):
                workers.start_soon(work)
        vectors = [vector for result in results for vector in result]
        # Validating would copy every number.
        return Embeddings.model_construct(vectors=vectors, **self._totals())

    async def transcribe(
        self, source: ContentPart | MediaSource, language: str | None, prompt: str | None, translate: bool
    ) -> Transcript:
        part = source if isinstance(source, ContentPart) else ContentPart.audio(source)
        limit = self._capabilities.max_media_bytes
        problems = []
        if part.data is None:
            problems.append(
                "Transcription needs the audio itself, and Praval never downloads a URL; pass a Path."
            )
        elif part.mime_type not in audio.UPLOAD_EXTENSIONS:
            kinds = ", ".join(audio.UPLOAD_EXTENSIONS.values())
            problems.append(f"{part.mime_type} cannot be transcribed; convert it to one of {kinds}.")
        if limit and len(part.data or b"") > limit:
            problems.append(f"{self._target} takes at most {limit:,} bytes of audio; split it.")
        if translate and language:
            problems.append(
                "A translation finds the language itself and is always English; remove `language`."
            )
        if problems:
            raise CapabilityError(problems)
        self._require_options(prompt=prompt, translate=translate)
        job = jobs.transcription_job(self._target.model, part, language, prompt, translate)
        text = await self._run(job, self._options)
        return Transcript(text=text, **self._totals())

    async def speak(self, text: str, voice: str | None, format: str, instructions: str | None) -> Speech:
        capabilities = self._capabilities
        if not (isinstance(text, str) and text.strip()):
            raise InvalidRequestError("There is no text to speak.")
        if format not in capabilities.speech_formats:
            formats = ", ".join(capabilities.speech_formats)
            raise CapabilityError(f"{self._target} cannot write {format!r}; use one of {formats}.")
        voice = voice or capabilities.default_voice
        if voice is None:
            raise CapabilityError(f"{self._target} has no default voice; pass one of its own as `voice`.")
        self._require_options(instructions=instructions)
        order = audio.SpeechOrder(self._target.model, text, voice, format, instructions)
        job = jobs.speech_job(order, self._target, capabilities)
        data, mime_type = await self._run(job, self._options)
        return Speech(data=data, mime_type=mime_type, **self._totals())

    def _require_options(self, **given: object) -> None:
        for name in self._capabilities.refused_options:
            if given.get(name):
                able = _MODELS_THAT_TAKE.get((name, self._target.like))
                other = f"pass model={able!r}" if able else "choose another model"
                raise CapabilityError(f"{self._target} does not take `{name}`; remove it, or {other}.")

    async def _run(self, job: Job, options: dict[str, Any] | None, *, size: int = 0) -> Any:
        request = JobRequest(job, self._task, options, input_tokens=size // BYTES_PER_TOKEN)
        tally = Tally()
        try:
            return await result_of(self._adapter, request, tally)
        except PravalError as error:
            error.partial = tally.unfinished()
            raise
        finally:
            self._records += tally.records()
            self._ledger.add(tally.records())

    def _totals(self) -> dict[str, Any]:
        records = self._records
        return {
            "usage": Usage.sum(record.usage for record in records),
            "attempts": records,
            "provider": self._target.provider,
            "model": self._target.model,
        }

    def _groups_that_fit(self, texts: list[str]) -> Iterator[list[str]]:
        """As many texts as one request may hold. Bytes are a safe measure, since a token has at least one."""
        capabilities = self._capabilities
        most_bytes = min(capabilities.embedding_batch_bytes or math.inf, self._tokens_per_minute or math.inf)
        group: list[str] = []
        size = 0
        for text in texts:
            added = len(text.encode(errors="replace"))
            is_full = len(group) == capabilities.embedding_batch or size + added > most_bytes
            if group and is_full:
                yield group
                group = []
                size = 0
            group.append(text)
            size += added
        if group:
            yield group


def _require_embeddable(texts: list[str], dimensions: int | None, purpose: str) -> None:
    problems = [
        f"Input {position} is empty or is not a string; remove it."
        for position, text in enumerate(texts)
        if not (isinstance(text, str) and text)
    ]
    if purpose not in ("document", "query") or (dimensions is not None and dimensions < 1):
        problems.append("purpose must be 'document' or 'query', and dimensions must be above zero.")
    if problems:
        raise InvalidRequestError(problems[:_MOST_PROBLEMS_SHOWN])
