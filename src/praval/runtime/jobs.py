"""Embeddings, transcription and speech: validated like chat, and tried by the same attempts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from praval._concurrency import task_group
from praval.errors import (
    CapabilityError,
    InvalidRequestError,
)
from praval.models import AttemptRecord, ContentPart, Embeddings, MediaSource, Speech, Transcript, Usage
from praval.policies.attempts import Attempts
from praval.policies.route import Plan, Route, Setup
from praval.policies.tracing import trace_for
from praval.profiles.capabilities import Task
from praval.providers.http import HttpProvider
from praval.run.writable import require_sendable_options
from praval.wire import audio, embeddings, jobs
from praval.wire.codec import Job
from praval.wire.turn import BYTES_PER_TOKEN

_BATCHES_AT_ONCE = 4
_MODELS_THAT_TRANSLATE = {"openai": "whisper-1", "openai-chat": "whisper-1", "groq": "whisper-large-v3"}

Options = dict[str, dict[str, Any]] | None


async def run_job(setup: Setup, route: Route, job: Job) -> Any:
    """For asking a server about itself."""
    assert isinstance(route.provider, HttpProvider)
    return await _result_of(
        Plan(route, route.provider.prepare_job(job, None)), Attempts(setup, visible=False)
    )


async def _result_of(plan: Plan, attempts: Attempts) -> Any:
    async for _ in attempts.call(plan):
        pass
    assert attempts.turn is not None
    return attempts.turn.result


class Jobs:
    def __init__(self, setup: Setup, route: Route, task: Task, options: Options) -> None:
        provider, tasks = route.provider, route.profile.capabilities.tasks
        if not isinstance(provider, HttpProvider) or task not in tasks:
            raise CapabilityError(
                f"{provider.target} does {' and '.join(tasks)}, not {task}; choose a model for {task}."
            )
        self._setup, self._route, self._task = setup, route, task
        self._provider, self._target = provider, provider.target
        self._capabilities = route.profile.capabilities
        self._options = (options or {}).get(provider.target.provider)
        require_sendable_options(self._options)
        self._guard = setup.new_guard()  # One budget counts all the batches.
        self._ended: list[AttemptRecord] = []

    async def embed(
        self, texts: str | Sequence[str], dimensions: int | None, purpose: Literal["document", "query"]
    ) -> Embeddings:
        inputs = [texts] if isinstance(texts, str) else list(texts)
        problems = [
            f"Input {position} is empty or is not a string; remove it."
            for position, text in enumerate(inputs)
            if not (isinstance(text, str) and text)
        ]
        if purpose not in ("document", "query") or (dimensions is not None and dimensions < 1):
            problems.append("purpose must be 'document' or 'query', and dimensions must be above zero.")
        if problems:
            raise InvalidRequestError(problems[:20])
        self._require_options(dimensions=dimensions)
        purpose_in_text = "purpose" in self._capabilities.options_in_text
        if purpose_in_text:
            inputs = [embeddings.PURPOSE_PREFIXES[purpose] + text for text in inputs]
        for check in jobs.checks_before_embedding(inputs, self._target, self._capabilities.context_window):
            await self._run(check, None)

        batches = list(self._batches(inputs))
        results: list[list[list[float]]] = [[] for _ in batches]
        waiting = enumerate(batches)

        async def work() -> None:
            for number, batch in waiting:
                stated = None if purpose_in_text else purpose
                order = embeddings.EmbeddingOrder(self._target.model, batch, dimensions, stated)
                job = jobs.embedding_job(order, self._target, self._provider.service.dialect)
                results[number] = await self._run(job, self._options, sum(map(len, batch)))

        async with task_group() as group:
            for _ in batches[:_BATCHES_AT_ONCE]:
                group.start_soon(work)
        vectors = [vector for result in results for vector in result]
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
        return Transcript(text=await self._run(job, self._options), **self._totals())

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
                able = _MODELS_THAT_TRANSLATE.get(self._target.like or "") if name == "translate" else None
                other = f"pass model={able!r}" if able else "choose another model"
                raise CapabilityError(f"{self._target} does not take `{name}`; remove it, or {other}.")

    async def _run(self, job: Job, options: dict[str, Any] | None, size: int = 0) -> Any:
        attempt = self._provider.prepare_job(job, options)
        plan = Plan(self._route, attempt, operation=self._task, input_tokens=size // BYTES_PER_TOKEN)
        self._setup.require_price(plan)
        self._route.quota.require_fit(plan.input_tokens or 0, None)
        attempts = Attempts(self._setup, visible=False)
        attempts.guard = self._guard
        attempts.trace = trace_for(self._setup.telemetry)
        try:
            return await _result_of(plan, attempts)
        finally:
            self._ended += attempts.records

    def _totals(self) -> dict[str, Any]:
        usage = Usage.sum(record.usage for record in self._ended)
        return {
            "usage": usage,
            "attempts": self._ended,
            "provider": self._target.provider,
            "model": self._target.model,
        }

    def _batches(self, texts: list[str]) -> Iterator[list[str]]:
        capabilities = self._capabilities
        most_bytes = capabilities.embedding_batch_bytes or float("inf")
        if (limits := self._route.quota.limits) and limits.tokens_per_minute:
            most_bytes = min(most_bytes, limits.tokens_per_minute)
        batch: list[str] = []
        size = 0
        for text in texts:
            added = len(text.encode(errors="replace"))
            if batch and (len(batch) == capabilities.embedding_batch or size + added > most_bytes):
                yield batch
                batch, size = [], 0
            batch.append(text)
            size += added
        if batch:
            yield batch
