"""Prompts that even a model of 135M parameters follows."""

from praval.models import ModelMessage, ToolCall, ToolSpec

WEATHER_TOOL = ToolSpec(
    "get_weather", "", {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
)

COLOUR_SCHEMA = {
    "type": "object",
    "properties": {"colour": {"type": "string", "enum": ["red", "green"]}},
    "required": ["colour"],
    "additionalProperties": False,
}


def _example(number: int, city: str) -> list[ModelMessage]:
    call = ToolCall(id=f"example{number}", name="get_weather", arguments={"city": city})
    return [
        ModelMessage(role="user", content=f"What is the weather in {city}?"),
        ModelMessage(role="assistant", tool_calls=[call]),
        ModelMessage(role="tool", tool_call_id=call.id, content="Sunny"),
    ]


_CITIES = ("Rome", "Paris", "Rome", "Paris", "Rome")
_EXAMPLES = [message for number, city in enumerate(_CITIES) for message in _example(number, city)]

WEATHER_CALL = [*_EXAMPLES, ModelMessage(role="user", content="What is the weather in Paris?")]
"""Five worked examples, then the question."""
