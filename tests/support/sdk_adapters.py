"""The vendors' sync SDKs as legacy providers, written the way a third party would."""

import json

from praval import ModelResponse
from praval.errors import IncompleteStreamError
from praval.models import DeltaEvent, FinalEvent, ToolCall, Usage


class OpenAISdk:
    capabilities = {"tools": True, "structured_output": True}  # noqa: RUF012

    def __init__(self, client):
        self.client = client

    def _arguments(self, request):
        messages = []
        for message in request.messages:
            calls = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
                }
                for c in message.tool_calls
            ]
            extra = (
                {"tool_calls": calls}
                if calls
                else {"tool_call_id": message.tool_call_id}
                if message.tool_call_id
                else {}
            )
            messages.append({"role": message.role, "content": message.text, **extra})
        tools = [
            {"type": "function", "function": {"name": t.name, "parameters": t.parameters}}
            for t in request.tools
        ]
        schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": request.response_schema}}
        formats = {"response_format": schema} if request.response_schema else {}
        return {
            "model": "test",
            "messages": messages,
            "tools": tools,
            "max_tokens": request.max_output_tokens,
            **formats,
        }

    def invoke(self, request):
        reply = self.client.chat.completions.create(**self._arguments(request))
        message = reply.choices[0].message
        calls = [[call.id, call.function.name, call.function.arguments] for call in message.tool_calls or ()]
        return self._response(message.content or "", calls, reply.choices[0].finish_reason, reply.usage)

    def stream(self, request):
        calls, finish, usage = {}, None, None
        for chunk in self.client.chat.completions.create(**self._arguments(request), stream=True):
            usage = chunk.usage
            for choice in chunk.choices:
                finish = choice.finish_reason
                yield DeltaEvent(choice.delta.content or "")
                for call in choice.delta.tool_calls or ():
                    calls.setdefault(call.index, [call.id, call.function.name, ""])[2] += (
                        call.function.arguments
                    )
        if finish is None:
            raise IncompleteStreamError("There was no finish reason.")
        yield FinalEvent(self._response("", calls.values(), finish, usage))

    def _response(self, text, calls, finish, usage):
        return ModelResponse(
            content=text,
            tool_calls=[
                ToolCall(id=id, name=name, arguments=json.loads(written)) for id, name, written in calls
            ],
            finish_reason=finish,
            usage=Usage(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens),
        )


class AnthropicSdk:
    capabilities = {"tools": True, "structured_output": True}  # noqa: RUF012

    def __init__(self, client):
        self.client = client

    def _arguments(self, request):
        messages = []
        for message in request.messages:
            blocks = [
                {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments}
                for c in message.tool_calls
            ]
            if message.role == "tool":
                blocks = [
                    {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.text}
                ]
            messages.append({"role": message.role.replace("tool", "user"), "content": blocks or message.text})
        tools = [{"name": tool.name, "input_schema": tool.parameters} for tool in request.tools]
        formats = (
            {"format": {"type": "json_schema", "schema": request.response_schema}}
            if request.response_schema
            else {}
        )
        limit = request.max_output_tokens or 100
        return {
            "model": "test",
            "messages": messages,
            "tools": tools,
            "max_tokens": limit,
            "output_config": formats,
        }

    def invoke(self, request):
        return self._response(self.client.messages.create(**self._arguments(request)))

    def stream(self, request):
        with self.client.messages.stream(**self._arguments(request)) as stream:
            yield from stream.text_stream
            if not stream.current_message_snapshot.stop_reason:
                raise IncompleteStreamError("There was no stop reason.")
            yield FinalEvent(self._response(stream.get_final_message()))

    def _response(self, reply):
        return ModelResponse(
            content="".join(block.text for block in reply.content if block.type == "text"),
            tool_calls=[
                ToolCall(id=b.id, name=b.name, arguments=b.input)
                for b in reply.content
                if b.type == "tool_use"
            ],
            finish_reason="length" if reply.stop_reason == "max_tokens" else "stop",
            usage=Usage(input_tokens=reply.usage.input_tokens, output_tokens=reply.usage.output_tokens),
        )
