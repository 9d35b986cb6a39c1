"""Gemini generateContent."""

from urllib.parse import quote

from praval.errors import InvalidResponseError
from praval.models import ContentPart, FinishReason, ModelMessage, ToolCall, ToolSpec, Usage
from praval.profiles.schemas import for_dialect
from praval.providers import codecs
from praval.providers.base import Call
from praval.providers.codecs import Json, Outgoing, Wire, count, function_of, parts_of, settings
from praval.providers.turn import Turn
from praval.transport.body import Base64
from praval.transport.framing import ServerSentEvents

Framing = ServerSentEvents

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "stop": "stopSequences",
    "max_output_tokens": "maxOutputTokens",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_FOREIGN_CALL = "skip_thought_signature_validator"
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "LANGUAGE")
_REASONS: dict[str, FinishReason] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    **dict.fromkeys((*_FILTERS, *(f"IMAGE_{name}" for name in _FILTERS)), "content_filter"),
}
_FAILURES = (
    *("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
    *("MISSING_THOUGHT_SIGNATURE", "MALFORMED_RESPONSE"),
)


def model_path(model: str) -> str:
    collection, _, name = (
        model.partition("/") if model.startswith(("models/", "tunedModels/")) else ("models", "", model)
    )
    return f"{collection}/{quote(name, safe='')}"


def encode(call: Call, wire: Wire) -> Outgoing:
    request = call.request
    payload: Json = {"contents": _contents(request.messages, wire)}
    if system := [{"text": m.text} for m in request.messages if m.role == "system" and m.text]:
        payload["systemInstruction"] = {"parts": system}
    config = settings(request, _SETTINGS)
    if call.schema:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": call.schema.schema}
    if (reasoning := request.reasoning) == "off":
        config["thinkingConfig"] = {"thinkingBudget": 0}
    elif reasoning:
        thinking = config["thinkingConfig"] = {"includeThoughts": True}
        if reasoning is not True:
            thinking |= (
                {"thinkingLevel": reasoning.upper()}
                if isinstance(reasoning, str)
                else {"thinkingBudget": reasoning}
            )
    if config:
        payload["generationConfig"] = config
    if request.tools:
        payload["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in request.tools]}]
    if choice := request.tool_choice:
        mode = {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
        calling = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
        payload["toolConfig"] = {"functionCallingConfig": calling}
    if call.earlier:
        payload["continuationToken"] = call.earlier.continuation
    method = "streamGenerateContent?alt=sse" if call.stream else "generateContent"
    return Outgoing(f"/{model_path(wire.model)}:{method}", payload, call.stream)


def _declaration(tool: ToolSpec) -> Json:
    rewritten = ToolSpec(tool.name, tool.description, for_dialect(tool.parameters, "gemini").schema)
    return function_of(rewritten, "parametersJsonSchema")


def _contents(messages: list[ModelMessage], wire: Wire) -> list[Json]:
    contents: list[Json] = []
    calls: list[ToolCall] = []
    results: dict[str | None, ModelMessage] = {}
    for message in messages:
        if message.role == "tool":
            results[message.tool_call_id] = message
            if len(results) == len(calls):
                contents.append({"role": "user", "parts": _results(calls, results)})
        elif message.role == "assistant":
            calls, results = message.tool_calls, {}
            if parts := _model_parts(message, wire):
                contents.append({"role": "model", "parts": parts})
        elif message.role == "user":
            contents.append({"role": "user", "parts": _parts(message)})
    return contents


def _model_parts(message: ModelMessage, wire: Wire) -> list[Json]:
    if own := message.items_for(wire.tag):
        calls = iter(message.tool_calls)
        return [part | _function_call(next(calls)) if "functionCall" in part else part for part in own]
    made = [_function_call(call) for call in message.tool_calls]
    if made:
        made[0]["thoughtSignature"] = _FOREIGN_CALL
    return [*_parts(message), *made]


def _function_call(call: ToolCall) -> Json:
    return {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}


def _results(calls: list[ToolCall], results: dict[str | None, ModelMessage]) -> list[Json]:
    """In call order, which is how models that write no ids match them."""
    answers, media = [], []
    for call in calls:
        result = results[call.id]
        response = {"error" if result.is_error else "output": result.text}
        answers.append({"functionResponse": {"id": call.id, "name": call.name, "response": response}})
        if result.media:
            media += [{"text": f"Attachments of tool call {call.id}:"}, *map(_part, result.media)]
    return answers + media


def _parts(message: ModelMessage) -> list[Json]:
    if isinstance(message.content, str):
        return [{"text": message.content}] if message.content else []
    return [_part(part) for part in parts_of(message)]


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"text": part.text}
    typed = {"mimeType": part.mime_type} if part.mime_type else {}
    if part.data is None:
        return {"fileData": {"fileUri": part.url, **typed}}
    return {"inlineData": {**typed, "data": Base64(part.data)}}


def gemini_usage(usage: Json, *, complete: bool = True) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        input_tokens=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        output_tokens=count(usage, "candidatesTokenCount") + thoughts,
        cache_read_tokens=count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
        complete=complete,
    )


class Decoder(codecs.Decoder):
    linger = 0.5  # There is no end marker, and usage normally comes with the finish reason.

    def __init__(self, turn: Turn, call: Call) -> None:
        super().__init__(turn, call)
        self._run: list[str] = []
        """Unsigned text of one kind, which a stream cuts into many parts and history joins again."""
        self._run_is_thought = False
        self._usage: Json | None = None

    def event(self, data: Json) -> None:
        turn = self.turn
        if turn.id is None:
            self.note_identity(data.get("responseId"), data.get("modelVersion"))
        if usage := data.get("usageMetadata"):
            self._usage = usage if self._usage is None or "promptTokenCount" in usage else self._usage | usage
        if candidates := data.get("candidates"):
            candidate = candidates[0]
            if candidate.get("index"):
                return
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            if reason := candidate.get("finishReason"):
                self._finished(reason, candidate)
        elif blocked := (data.get("promptFeedback") or {}).get("blockReason"):
            turn.finished(blocked, {blocked: "content_filter"})
            self.ended = True

    def finish(self) -> None:
        turn = self.turn
        self._end_run()
        if (
            turn.finish == "stop"
            and not (turn.text.parts or turn.calls)
            and any("inlineData" in part for part in turn.items)
        ):
            turn.failure = InvalidResponseError("Gemini answered with media alone, which chat cannot return.")
        if not turn.continuation and all(part.keys() == {"text"} for part in turn.items):
            turn.items.clear()

    def count_usage(self) -> None:
        if self._usage:
            self.turn.usage = gemini_usage(self._usage, complete=self.turn.finish is not None)

    def _part(self, part: Json) -> None:
        turn, text, thought = self.turn, part.get("text"), bool(part.get("thought"))
        if text:
            turn.add_reasoning(text) if thought else turn.add_text(text)
        if text is not None and "thoughtSignature" not in part:
            if text:
                if thought != self._run_is_thought:
                    self._end_run()
                    self._run_is_thought = thought
                self._run.append(text)
            return
        self._end_run()
        if call := part.get("functionCall"):
            turn.add_call(call.get("id"), call["name"], call.get("args"))
        if part:
            turn.items.append(part)

    def _end_run(self) -> None:
        if self._run:
            self.turn.items.append(
                {"text": "".join(self._run), **({"thought": True} if self._run_is_thought else {})}
            )
            self._run = []

    def _finished(self, reason: str, candidate: Json) -> None:
        turn = self.turn
        turn.finished(reason, _REASONS)
        if reason == "CONTINUATION":
            turn.continuation = candidate.get("continuationToken")
            turn.finish = "length"
        elif reason in _FAILURES:
            why = candidate.get("finishMessage") or "Try again, or simplify the tools."
            turn.failure = InvalidResponseError(
                f"Gemini stopped with {reason}, so no call ran. {why}", code=reason
            )
