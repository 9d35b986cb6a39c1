"""The turns of a conversation. All of them survive a JSON round trip unchanged."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictStr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from praval._json import loads
from praval.errors import InvalidRequestError
from praval.models._foreign_messages import Draft, HistoryReader, gemini_signature
from praval.models._foreign_parts import CACHE_CURE, fields_of
from praval.models._pickles import with_newer_fields
from praval.models._validation import describe
from praval.models.content import MEDIA_TYPES, ContentPart
from praval.models.outputs import Citation, HostedCall, Logprob, UnknownContent


class ToolCall(BaseModel):
    """A call that a model made to the tool `name`. A `tool` message with its `id` answers it.

    Example:
        ```python
        for call in response.tool_calls:
            history.append({"role": "tool", "tool_call_id": call.id, "content": weigh(**call.arguments)})
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    """The model's id for the call, which its result gives as `tool_call_id`."""
    name: str
    """The name of the tool."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The arguments that the model wrote, parsed from JSON."""
    malformed_arguments: str | None = None
    """What the model wrote, if that is not a JSON object. `arguments` is then empty."""

    @model_validator(mode="before")
    @classmethod
    def _accept_openai_shape(cls, given: Any) -> Any:
        match given:
            case {"id": id, "function": {"name": name, **rest}}:
                if len(given) > 3 and gemini_signature(given):  # Most have only an id, a type and a function.
                    raise ValueError("a signed call would lose its signature; give it inside its message")
                return {"id": id, "name": name, **_arguments_in(rest.get("arguments") or {})}
        return given


def _arguments_in(written: Any) -> dict[str, Any]:
    """The field of a `ToolCall` that holds these arguments, which may still be JSON text."""
    if not isinstance(written, str):
        return {"arguments": written}
    try:
        arguments = loads(written)
    except ValueError:
        arguments = None
    return {"arguments": arguments} if isinstance(arguments, dict) else {"malformed_arguments": written}


class ProviderState(BaseModel):
    """An assistant turn as its provider wrote it: signatures, encrypted reasoning and ids, in order."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    provider: str
    items: list[dict[str, Any]] = Field(repr=False)
    checksum: int = 0
    """Of the text and calls that `items` repeats, so that an edit to the message is not overruled."""
    issuer: int | None = None
    """Stands for the host, and where it matters the model, that can verify the signatures in `items`."""
    prefix: int | None = None
    """A checksum of the tools and messages that came before, for a model that ties its thinking to them."""
    outputs: int | None = Field(default=None, exclude_if=lambda count: count is None)
    """How many hosted calls, citations and the like the turn had, so that taking one out is not overruled."""

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(with_newer_fields(self, state))


def checksum_of(text: str, calls: Sequence[ToolCall]) -> int:
    """The `checksum` for the `ProviderState` of a turn with this text and these calls."""
    # Arguments are left out: they are replayed from the calls, and JSON tools rewrite numbers such as 2.0.
    named_calls = [[call.id, call.name] for call in calls]
    return zlib.crc32(json.dumps([text, *named_calls]).encode())


def count_outputs(turn: Any) -> int:
    """The `outputs` for the `ProviderState` of a turn with these."""
    return len(turn.hosted_calls) + len(turn.media) + len(turn.citations) + len(turn.unknown_content)


if TYPE_CHECKING:
    Role = Literal["system", "user", "assistant", "tool"]
    Content = str | list[ContentPart]
    ToolCalls = list[ToolCall]
else:
    # Unions rather than validator functions, so that a plain message is checked without entering Python.
    _first_match = Field(union_mode="left_to_right")
    _developer = Annotated[Literal["developer"], AfterValidator(lambda _: "system")]
    _no_content = Annotated[None, AfterValidator(lambda _: "")]
    _no_calls = Annotated[None, AfterValidator(lambda _: [])]
    Role = Annotated[Literal["system", "user", "assistant", "tool"] | _developer, _first_match]
    Content = Annotated[StrictStr | list[ContentPart] | _no_content, _first_match]
    ToolCalls = Annotated[list[ToolCall] | _no_calls, _first_match]


class ModelMessage(BaseModel):
    """One message of a history. Wherever one is wanted, a dict with the same fields will do.

    Args:
        role: `"system"`, `"user"`, `"assistant"` or `"tool"`.
        content: Text, or a list of strings and `ContentPart`s.
        tool_calls: The calls of an assistant's turn.
        tool_call_id: The call that a `tool` message answers, from the assistant's turn before it.
        name: Who is speaking, where several share a role.
        is_error: Whether a `tool` message reports a failure.
        reasoning: What the model thought before an assistant's turn.
        provider_state: The provider's own record of an assistant's turn. Keep it with the message.

    Raises:
        InvalidRequestError: A field is unknown or has a wrong value.

    Example:
        ```python
        history = [ModelMessage(role="system", content="Be brief."), ModelMessage(role="user", content="Hi")]
        history += runtime.invoke(history).messages
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    role: Role
    content: Content = ""
    tool_calls: ToolCalls = Field(default_factory=list)
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool = False
    reasoning: str = ""
    provider_state: ProviderState | None = None
    run_id: str | None = None
    """An `Agent` sets it on a turn that may be resumed, to find that turn again. It is never sent."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            role: Role,
            content: str | Sequence[ContentPart | str] = "",
            tool_calls: Sequence[ToolCall | Mapping[str, Any]] = (),
            tool_call_id: str | None = None,
            name: str | None = None,
            is_error: bool = False,
            reasoning: str = "",
            provider_state: ProviderState | None = None,
        ) -> None:
            # Without a docstring here, an editor shows pydantic's.
            """Make one message of a history. A `tool` message answers the call `tool_call_id`.

            Raises:
                InvalidRequestError: A field is unknown or has a wrong value.
            """

    else:

        @classmethod
        def model_validate(cls, obj, **options):
            """As pydantic's, but it also reads a message in another client's shape."""
            try:
                return super().model_validate(obj, **options)
            except ValidationError:
                with suppress(InvalidRequestError):
                    return super().model_validate(dict(_read_one(obj)), **options)
                raise

    @property
    def text(self) -> str:
        """The text parts, one to a line."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if part.text)

    @property
    def media(self) -> list[ContentPart]:
        """Its images, files and audio."""
        if isinstance(self.content, str):
            return []
        return [part for part in self.content if part.type in MEDIA_TYPES]

    @property
    def citations(self) -> list[Citation]:
        """The sources of an assistant's turn. Their offsets are in its `text`."""
        return [part.citation for part in self._parts if part.citation]

    @property
    def hosted_calls(self) -> list[HostedCall]:
        """What the provider did during an assistant's turn."""
        return [part.hosted_call for part in self._parts if part.hosted_call]

    @property
    def logprobs(self) -> list[Logprob]:
        """Those of the tokens of an assistant's turn, if they were asked for."""
        return [logprob for part in self._parts for logprob in part.logprobs or ()]

    @property
    def unknown_content(self) -> list[UnknownContent]:
        """What an assistant's turn held that Praval has no class for."""
        return [part.unknown_content for part in self._parts if part.unknown_content]

    @property
    def _parts(self) -> Sequence[ContentPart]:
        return () if isinstance(self.content, str) else self.content

    def items_for(self, provider: str) -> list[dict[str, Any]] | None:
        """The provider's own record of this turn, if it wrote the turn and nobody has edited it since."""
        state = self.provider_state
        if state is None or state.provider != provider:
            return None
        if state.outputs is not None and state.outputs != count_outputs(self):
            return None
        return state.items if state.checksum == checksum_of(self.text, self.tool_calls) else None


def _init_from_any_shape(self: ModelMessage, /, **fields: Any) -> None:
    """Make the message from our own fields, or else from those of another client."""
    try:
        BaseModel.__init__(self, **fields)
    except ValidationError as error:
        # A subclass's own fields are no part of any other client's message.
        if type(self) is not ModelMessage:
            raise InvalidRequestError(describe(error, type(self).model_fields)) from None
    else:
        return
    message = _read_one(fields)
    BaseModel.__init__(self, **{name: getattr(message, name) for name in message.model_fields_set})


# Had pydantic seen it in the class, it would call it for each message of each history.
ModelMessage.__init__ = _init_from_any_shape  # type: ignore[method-assign, assignment]
_PLAIN_MESSAGE = TypeAdapter(ModelMessage)
_PLAIN_MESSAGES = TypeAdapter(list[ModelMessage], config=ConfigDict(defer_build=True))


def is_message(item: Any) -> bool:
    """Whether `item` is meant as a message, in any client's shape, and not as a part of one."""
    if isinstance(item, ModelMessage):
        return True
    if isinstance(item, str | ContentPart):
        return False
    fields = fields_of(item)
    if fields is None:
        return False
    return "role" in fields or fields.get("type") in ("reasoning", "function_call", "function_call_output")


def as_messages(history: Sequence[Any]) -> list[ModelMessage]:
    """Messages from a history in any client's shape. Raises `InvalidRequestError`."""
    with suppress(ValidationError):  # Plain messages are checked without entering Python.
        return _PLAIN_MESSAGES.validate_python(history)
    reader = HistoryReader()
    messages = read_history(history, reader)
    if reader.cache:
        raise InvalidRequestError(f"{CACHE_CURE}.")
    return messages


def read_history(history: Iterable[Any], reader: HistoryReader) -> list[ModelMessage]:
    """Leaves in `reader.cache` what the history's marks ask for. Raises `InvalidRequestError`."""
    placed: list[tuple[int, ModelMessage]] = []
    problems = []
    for position, given in enumerate(history):
        if isinstance(given, ModelMessage):
            reader.end_turn()
            placed.append((position, given))
            continue
        try:
            reader.add(position, given)
        except ValueError as error:
            problems.append(f"messages[{position}]: {error}.")
    for draft in reader.drafts:
        try:
            placed.append((draft.position, _validated(draft)))
        except ValidationError as error:
            findings = describe(error, ModelMessage.model_fields)
            problems += [f"messages[{draft.position}].{finding}" for finding in findings]
    if problems:
        raise InvalidRequestError(problems)
    placed.sort(key=lambda pair: pair[0])
    return [message for _, message in placed]


def _validated(draft: Draft) -> ModelMessage:
    """The draft as a message, with a lone text as a string and its signatures kept."""
    message = _PLAIN_MESSAGE.validate_python(draft.fields)
    changes: dict[str, Any] = {}
    if isinstance(message.content, list) and [part.type for part in message.content] in ([], ["text"]):
        changes["content"] = message.text
    if draft.signed_by:
        checksum = checksum_of(message.text, message.tool_calls)
        changes["provider_state"] = ProviderState(
            provider=draft.signed_by, items=draft.items, checksum=checksum
        )
    return message.model_copy(update=changes) if changes else message


def _read_one(given: Any) -> ModelMessage:
    """One message in any client's shape. Its problems name no position, since it has none."""
    try:
        messages = as_messages([given])
    except InvalidRequestError as error:
        problems = [problem.removeprefix("messages[0]").lstrip(".: ") for problem in error.problems]
        raise InvalidRequestError(problems) from None
    if len(messages) != 1:
        raise InvalidRequestError(
            f"These are {len(messages)} messages. Pass the dict to the runtime as it is."
        )
    return messages[0]
