"""See to it, before anything is sent or run, that JSON can hold what a request will send or store."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from praval._json import dumps_whole, flaw_in, may_be_flawed, spelled
from praval.errors import InvalidRequestError
from praval.models import ModelMessage, ModelRequest, ToolSpec
from praval.schemas.finite import finite_schema
from praval.schemas.nodes import Schema, Unfit

if TYPE_CHECKING:
    from praval.run.structured import Output

_MAX_HISTORY_DEPTH = (
    240  # All that the first release accepted from a model, and less than pydantic can write.
)


def require_sendable_options(options: Any) -> None:
    if flaw := flaw_in(options):
        raise InvalidRequestError(
            f"provider_options holds {flaw}, and cannot be sent as JSON. Change that value."
        )


def sendable_schema(schema: Schema, owner: str) -> Schema:
    if not may_be_flawed(schema):
        return schema
    try:
        return finite_schema(schema)
    except (ValueError, Unfit) as error:
        raise InvalidRequestError(f"{owner} cannot be sent as JSON: {error}. Remove that.") from None


def sendable_output(response_schema: Any) -> "Output":
    from praval.run.structured import output_for

    if isinstance(response_schema, dict):
        return output_for(sendable_schema(response_schema, "response_schema"))
    output = output_for(response_schema)
    schema = sendable_schema(output.schema, "response_schema")
    return output if schema is output.schema else replace(output, schema=schema)


def sendable_spec(spec: ToolSpec) -> ToolSpec:
    parameters = sendable_schema(spec.parameters, f"The tool {spec.name!r}")
    return spec if parameters is spec.parameters else replace(spec, parameters=parameters)


def sendable_history(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Infinity or NaN in an earlier call goes as "inf" or "nan", as a refusal would end the conversation."""
    arguments = [call.arguments for message in messages if message.tool_calls for call in message.tool_calls]
    if not arguments or not may_be_flawed(arguments):
        return messages
    return [_with_finite_calls(message, position) for position, message in enumerate(messages)]


def _with_finite_calls(message: ModelMessage, position: int) -> ModelMessage:
    calls = []
    for call in message.tool_calls:
        if flaw := flaw_in(call.arguments, _MAX_HISTORY_DEPTH, allow_inf_nan=True):
            raise InvalidRequestError(
                f"messages[{position}]: the arguments of the call to {call.name!r} hold {flaw}. Change them."
            )
        calls.append(call.model_copy(update={"arguments": spelled(call.arguments)}))
    return message.model_copy(update={"tool_calls": calls}) if calls else message


def require_storable(request: ModelRequest) -> None:
    flaw = flaw_in(request.metadata, allow_inf_nan=True)
    if flaw is None:
        try:
            dumps_whole(request.metadata)
        except ValueError:
            flaw = "an object that JSON cannot hold"
    if flaw is not None:
        raise InvalidRequestError(
            f"A run that may pause must store its `metadata`, which holds {flaw}. Pass that in `deps`."
        )
