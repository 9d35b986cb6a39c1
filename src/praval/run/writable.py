"""See to it, before anything is sent or run, that JSON can hold what a request will send or store."""

from dataclasses import replace
from typing import Any

from praval._json import dumps_whole, flaw_in, may_be_flawed
from praval.errors import InvalidRequestError
from praval.models import ModelRequest, ToolSpec
from praval.run.structured import Output, output_for
from praval.schemas.finite import finite_schema
from praval.schemas.nodes import Schema, Unfit


def require_sendable_options(options: Any) -> None:
    if flaw := flaw_in(options):
        raise InvalidRequestError(
            f"provider_options holds {flaw}, and cannot be sent as JSON. Change that value."
        )


def sendable_schema(schema: Schema, owner: str) -> Schema:
    """The schema without infinity or NaN. `owner` names it in the error if it cannot do without them."""
    if not may_be_flawed(schema):
        return schema
    try:
        return finite_schema(schema)
    except (ValueError, Unfit) as error:
        raise InvalidRequestError(f"{owner} cannot be sent as JSON: {error}. Remove that.") from None


def sendable_output(response_schema: Any) -> Output:
    """How to ask for an answer of this type or schema, and how to read it."""
    if isinstance(response_schema, dict):
        return output_for(sendable_schema(response_schema, "response_schema"))
    output = output_for(response_schema)
    schema = sendable_schema(output.schema, "response_schema")
    return output if schema is output.schema else replace(output, schema=schema)


def sendable_spec(spec: ToolSpec) -> ToolSpec:
    parameters = sendable_schema(spec.parameters, f"The tool {spec.name!r}")
    return spec if parameters is spec.parameters else replace(spec, parameters=parameters)


def without_unstorable_metadata(request: ModelRequest) -> ModelRequest:
    try:
        require_storable(request)
    except InvalidRequestError:
        return request.model_copy(update={"metadata": None})
    return request


def require_storable(request: ModelRequest) -> None:
    """Otherwise the run would fail only at its first pause, when tools may have run already."""
    flaw = flaw_in(request.metadata, allow_inf_nan=True)
    if flaw is None:
        try:
            dumps_whole(request.metadata)
        except ValueError:
            flaw = "an object that JSON cannot hold"
    if flaw is not None:
        raise InvalidRequestError(
            f"A run that is durable or may pause must store its `metadata`, which holds {flaw}. Pass that "
            "in `deps`."
        )
