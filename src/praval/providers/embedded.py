"""A model that runs inside this process, on mistral.rs, so that a first answer needs no key and no server."""

import os
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from praval._concurrency import in_thread
from praval._json import dumps, mend
from praval.errors import (
    CapabilityError,
    ConfigurationError,
    ContextWindowError,
    IncompleteStreamError,
    RequestRejectedError,
)
from praval.models import (
    DeltaEvent,
    FinalEvent,
    FinishReason,
    ModelEvent,
    ModelRequest,
    ModelResponse,
    ReasoningDeltaEvent,
    Usage,
)
from praval.profiles import Target
from praval.providers.base import Attempt, Waits
from praval.providers.bridge import AdapterProvider
from praval.wire.checked import CheckedRequest
from praval.wire.turn import Turn
from praval.wire.writing import settings

_MODEL_FILES = ["*.safetensors", "*.safetensors.index.json", "*config.json", "*token*", "*.jinja"]
_SETTINGS = {
    name: name for name in ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
}
_SETTINGS |= {"stop": "stop_seqs", "max_output_tokens": "max_tokens"}
_REASONS: dict[str, FinishReason] = {"stop": "stop", "length": "length"}


class EmbeddedProvider(AdapterProvider):
    def __init__(self, model: str) -> None:
        self._engine = _Engine(model)
        super().__init__(self._engine, Target("embedded", model, "embedded", "embedded", "local"))

    def prepare(self, call: CheckedRequest) -> Attempt:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ConfigurationError.missing_extra("An embedded model", "embedded")
        request = call.request
        if request.tools or any(message.media or message.tool_calls for message in request.messages):
            raise CapabilityError(
                "Embedded models take no tools or media. Serve the model with Ollama instead."
            )
        return super().prepare(call)

    async def _converse(self, call: CheckedRequest, turn: Turn, waits: Waits) -> AsyncGenerator[None, None]:
        if not self._engine.loaded:
            await in_thread(self._engine.load)
            waits.restart()  # A download is not the model being slow to answer.
        async with aclosing(super()._converse(call, turn, waits)) as steps:
            async for _ in steps:
                yield


class _Engine:
    """It only streams, because dropping the stream is the one way to stop generation."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._loading = threading.Lock()
        self._runner: Any = None
        self._pid: int | None = None

    @property
    def loaded(self) -> bool:
        return self._pid == os.getpid()

    def load(self) -> None:
        if self._pid is not None and not self.loaded:
            raise ConfigurationError(
                "An embedded model cannot be used after a fork. Start workers with 'spawn'."
            )
        with self._loading:
            if self._runner is None:
                self._runner, self._pid = _start(_folder_of(self._model)), os.getpid()

    def stream(self, request: ModelRequest) -> Iterator[ModelEvent]:
        import mistralrs

        options = settings(request, _SETTINGS) | (request.provider_options or {}).get("embedded", {})
        if request.response_schema is not None:
            options |= {"grammar": dumps(request.response_schema).decode(), "grammar_type": "json_schema"}
        if isinstance(request.reasoning, str):
            options["reasoning_effort"] = request.reasoning
        messages = [{"role": message.role, "content": mend(message.text)} for message in request.messages]
        try:
            asked = mistralrs.ChatCompletionRequest(
                messages=messages, model="default", stream=True, **options
            )
            for chunk in self._runner.send_chat_completion_request(asked):
                choice = chunk.choices[0]
                if choice.delta.reasoning_content:
                    yield ReasoningDeltaEvent(choice.delta.reasoning_content)
                yield DeltaEvent(choice.delta.content or "")
                if choice.finish_reason:
                    yield FinalEvent(_outcome(choice.finish_reason, chunk.usage))
                    return
        except ValueError as error:
            if "sequence length" in str(error):
                raise ContextWindowError(f"{str(error).partition(',')[0]}. Shorten the prompt.") from None
            raise RequestRejectedError(f"The embedded engine refused the request: {error}") from None
        raise IncompleteStreamError("The embedded engine stopped before it finished the answer.")


def _outcome(reason: str, usage: Any) -> ModelResponse:
    response = ModelResponse(finish_reason=_REASONS.get(reason, "other"), raw_finish_reason=reason)
    if usage:
        response.usage = Usage(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
    return response


def _folder_of(model: str) -> Path:
    folder = Path(os.path.expanduser(model))
    if folder.is_dir() or folder.is_absolute() or model.startswith("."):
        if not (folder / "config.json").is_file():
            raise ConfigurationError(f"{folder} is not a model folder: it needs config.json and safetensors.")
        return folder
    from huggingface_hub import snapshot_download

    download = partial(snapshot_download, model, allow_patterns=_MODEL_FILES, ignore_patterns="*/*")
    with suppress(FileNotFoundError, ValueError):
        return Path(download(local_files_only=True))  # Raises unless the whole model is in the cache.
    try:
        return Path(download())
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
    raise ConfigurationError(
        f"Cannot download {model} from Hugging Face ({cause}). Check the name and network."
    )


def _start(folder: Path) -> Any:
    # The engine reads RUST_LOG once, and without it writes its log to standard output.
    quieted = "RUST_LOG" not in os.environ
    os.environ.setdefault("RUST_LOG", "off")
    try:
        import mistralrs

        plain: Any = mistralrs.Which.Plain
        return mistralrs.Runner(which=plain(model_id=str(folder)), token_source="none")
    except ValueError as error:
        raise ConfigurationError(f"Cannot load the model in {folder}: {error}") from None
    finally:
        if quieted:
            os.environ.pop("RUST_LOG", None)
