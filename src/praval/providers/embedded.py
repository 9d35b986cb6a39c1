"""A model that runs inside this process, on mistral.rs, so that a first answer needs no key and no server."""

import os
import threading
from collections.abc import Iterator
from contextlib import aclosing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from praval._concurrency import in_thread
from praval._json import dumps, mend
from praval._secrets import Secrets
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
from praval.models.request import options_for
from praval.profiles import Explanation, Target
from praval.providers.adapter import AdapterSettings
from praval.providers.attempt import Attempt
from praval.providers.bridge import read_answer
from praval.providers.model_adapter import ModelAdapter, Steps
from praval.providers.timing import Timer
from praval.providers.user_adapter import UserAdapter
from praval.providers.user_answer import AnswerReader
from praval.wire.checked import CheckedRequest
from praval.wire.writing import settings

_MODEL_FILES = ["*.safetensors", "*.safetensors.index.json", "*config.json", "*token*", "*.jinja"]
_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "stop": "stop_seqs",
    "max_output_tokens": "max_tokens",
}
_REASONS: dict[str, FinishReason] = {"stop": "stop", "length": "length"}


class EmbeddedAdapter(ModelAdapter):
    """Its engine is a sync adapter, whose model is loaded by the first request."""

    def __init__(
        self,
        model: str,
        settings: AdapterSettings,
        engine: "_Engine | None" = None,
        resolved: Explanation | None = None,
    ) -> None:
        target = Target("embedded", model, "embedded", "embedded", "local")
        super().__init__(target, settings, Secrets(), declared={"native_streaming": True}, resolved=resolved)
        self._engine = engine or _Engine(model)

    def _with_settings(self, settings: AdapterSettings, resolved: Explanation | None) -> "EmbeddedAdapter":
        return EmbeddedAdapter(self.model, settings, self._engine, resolved)

    def _encode(self, checked: CheckedRequest) -> None:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ConfigurationError.missing_extra("An embedded model", "embedded")
        request = checked.with_all_tools()
        if request.tools or any(message.media or message.tool_calls for message in request.messages):
            raise CapabilityError(
                "Embedded models take no tools or media. Serve the model with Ollama instead."
            )

    async def _fill(self, attempt: Attempt, timer: Timer) -> Steps:
        checked = attempt.prepared.checked
        assert checked is not None
        if not self._engine.loaded:
            await in_thread(self._engine.load)
            timer.restart()  # A download is not the model being slow to answer.
        reader = AnswerReader(attempt.turn)
        steps = read_answer(UserAdapter(self._engine), checked.request, reader, timer, stream=True)
        async with aclosing(steps):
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
                self._runner = _start(_folder_of(self._model))
                self._pid = os.getpid()

    def stream(self, request: ModelRequest) -> Iterator[ModelEvent]:
        import mistralrs  # It is an optional extra.

        own_options = options_for(request, "embedded")
        options = settings(request, _SETTINGS) | own_options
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
                    yield FinalEvent(_ending(choice.finish_reason, chunk.usage))
                    return
        except ValueError as error:
            if "sequence length" in str(error):
                raise ContextWindowError(f"{str(error).partition(',')[0]}. Shorten the prompt.") from None
            raise RequestRejectedError(f"The embedded engine refused the request: {error}") from None
        raise IncompleteStreamError("The embedded engine stopped before it finished the answer.")


def _ending(reason: str, usage: Any) -> ModelResponse:
    response = ModelResponse(finish_reason=_REASONS.get(reason, "other"), raw_finish_reason=reason)
    if usage:
        response.usage = Usage(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
    return response


def _folder_of(model: str) -> Path:
    """`model` is a folder, or a name on Hugging Face, which is downloaded if it is not in the cache."""
    folder = Path(os.path.expanduser(model))
    if folder.is_dir() or folder.is_absolute() or model.startswith("."):
        if not (folder / "config.json").is_file():
            raise ConfigurationError(f"{folder} is not a model folder: it needs config.json and safetensors.")
        return folder
    from huggingface_hub import snapshot_download  # It is an optional extra.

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
        import mistralrs  # It is an optional extra.

        plain: Any = mistralrs.Which.Plain
        return mistralrs.Runner(which=plain(model_id=str(folder)), token_source="none")
    except ValueError as error:
        raise ConfigurationError(f"Cannot load the model in {folder}: {error}") from None
    finally:
        if quieted:
            os.environ.pop("RUST_LOG", None)
