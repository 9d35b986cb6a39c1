"""Decode Chat Completions replies, with the variations that compatible hosts bring."""

from dataclasses import replace

from praval._json import dumps_whole
from praval.errors import InvalidResponseError
from praval.transport.documents import holds_error
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder, Json
from praval.wire.failures import failure_from
from praval.wire.finish_reasons import CALLING, is_named, plain_word, says_unfinished
from praval.wire.openai_chat.billing import chat_bill, chat_usage
from praval.wire.openai_chat.call_fragments import CallAssembler
from praval.wire.pieces import OpenCall
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_FIELDS_OF_A_CHUNK = {
    *("id", "object", "created", "model", "provider", "system_fingerprint", "service_tier", "obfuscation"),
    *("choices", "usage", "timings", "error", "prompt_filter_results", "x_groq"),
}
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")
_OUTPUT_FIELDS = ("content", "refusal", "tool_calls", "function_call", *_REASONING_FIELDS)


class ChatDecoder(Decoder):
    _assembler: CallAssembler | None = None
    _reasoning_in: str | None = None
    _usage: Json | None = None
    _early_usage_at: int | None = None
    """How many pieces had arrived at the latest usage, if that came before the finish."""
    _whole_message_at: int | None = None
    """How many pieces had arrived once a stream's whole message was taken."""
    _service_tier: object = None
    _hosted_tool: str | None = None
    _has_other_content = False

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._details: list[Json] = []
        self._fields: Json = {}
        self._thinking: list[tuple[list[str], str | None]] = []
        """The text and the signature of each of Mistral's thinking chunks."""
        self._extras_by_call_id: dict[str, Json] = {}

    def event(self, data: Json) -> None:
        turn = self.turn
        if turn.id is None:
            self.note_identity(data.get("id"), data.get("model"))
            self._service_tier = data.get("service_tier") or self._service_tier
        if not (choices := data.get("choices")):
            self._event_without_choices(data)
        for choice in choices or ():
            if (index := choice.get("index")) and index != "0":
                continue
            if delta := choice.get("delta"):
                text = delta.get("content")
                if type(text) is str and len(delta) == 1:
                    turn.add_text(text)
                else:
                    self._message(delta, streamed=True)
            if "message" in choice:
                self._message_in_stream(choice["message"] or {}, delta or {})
            if choice.get("finish_reason") or "error" in choice or "content_filter_results" in choice:
                self._note_outcome(choice)
                self._note_usage(data, choice.get("usage"))
        if data.get("usage"):
            self._note_usage(data, data["usage"])
        if "x_groq" in data:
            self._groq(data)

    def whole(self, data: Json) -> None:
        turn = self.turn
        self.note_identity(data.get("id"), data.get("model"))
        self._note_usage(data, data.get("usage"), is_whole=True)
        choice, *others = data["choices"]
        message = choice.get("message") or choice.get("delta") or choice["message"]
        if turn.headers.get("server") == "llama.cpp" and message.get("content"):
            last = self.checked.request.messages[-1]
            if last.role == "assistant":
                message["content"] = message["content"].removeprefix(last.text)  # It repeats a prefill.
        self._message(message, streamed=False)
        self._note_outcome(choice)
        if others and not turn.calls and plain_word(turn.raw_finish or "") in CALLING:
            # Some gateways to Claude make a choice of each content block.
            for other in others:
                self._message({"tool_calls": other["message"].get("tool_calls")}, streamed=False)
        if turn.finish is None and choice.get("message") and data.get("object") != "chat.completion.chunk":
            self.saw_end_marker()

    def saw_end_marker(self) -> None:
        turn = self.turn
        self.ended = True
        if turn.finish is not None:
            return
        if self._early_usage_at == turn.pieces:
            self._early_usage_at = None
            note_usage(turn, chat_usage, self._usage)
        # Ollama's cut answers name no reason, and count no tokens.
        if not self._usage or turn.usage.total_tokens or turn.reported_total:
            turn.finished_without_reason(self.checked.request.max_output_tokens)

    def finish(self) -> None:
        turn = self.turn
        if self._whole_message_at is not None and self._whole_message_at != turn.pieces:
            raise self._unclear_messages()
        if turn.calls:
            self._finish_calls()
        elif self._has_other_content and turn.finish == "stop" and not (turn.size or turn.refusal):
            turn.failure = InvalidResponseError(
                f"{turn.provider} answered with media or other content alone, which chat cannot return."
            )
        if self._details:
            details = [
                {k: "".join(v) if k in ("text", "summary") else v for k, v in d.items()}
                for d in self._details
            ]
            self._fields["reasoning_details"] = details
        elif self._reasoning_in or (turn.think_tags and turn.think_tags.seen):
            turn.items.append({"reasoning_in": self._reasoning_in or "tags", **self._signatures()})
        if self._fields:
            turn.items.append({"fields": self._fields})

    def count_usage(self) -> None:
        bill = chat_bill(self._usage, self._service_tier, self._hosted_tool)
        self.turn.bill = bill if self._early_usage_at is None else replace(bill, stated=None)

    def _finish_calls(self) -> None:
        turn = self.turn
        turn.drop_repeated_calls()
        for index, call in enumerate(turn.calls):
            if extra := self._extras_by_call_id.get(call.id):
                turn.items.append({"call": index, "fields": {"extra_content": extra}})
        if not all(call.name for call in turn.calls) and turn.finish == "stop":
            turn.failure = InvalidResponseError(f"{turn.provider} sent a tool call without a name.")

    def _event_without_choices(self, data: Json) -> None:
        filled = {name: value for name, value in data.items() if value}
        if not filled.keys() <= _FIELDS_OF_A_CHUNK or data.get("object") == "error":
            pass_over(filled, self.turn)

    def _note_outcome(self, choice: Json) -> None:
        turn = self.turn
        if "error" in choice and holds_error(choice):
            turn.failure = failure_from(200, choice, {}, turn.provider)
        if turn.finish not in (None, "stop"):
            return  # Some routers follow "length" with a "stop" in the usage chunk.
        if is_named(raw := choice.get("finish_reason")):
            turn.finished(str(raw))
        if turn.finish not in (None, "stop"):
            return
        # OpenRouter can say "stop" or "tool_calls" of a turn that its upstream cut, filtered or gave up.
        if (native := choice.get("native_finish_reason")) and says_unfinished(str(native)):
            turn.finished(str(native))
        elif (verdicts := choice.get("content_filter_results")) and _is_filtered(verdicts):
            turn.finished("content_filter")

    def _note_usage(self, data: Json, usage: object, *, is_whole: bool = False) -> None:
        turn = self.turn
        self._service_tier = data.get("service_tier") or self._service_tier
        if not (usage and isinstance(usage, dict)):
            return
        # A gateway may send the cost in one chunk and the counts in another.
        self._usage = usage if self._usage is None else self._usage | usage
        is_final = is_whole or turn.finish is not None
        self._early_usage_at = None if is_final else turn.pieces
        note_usage(turn, chat_usage, usage, is_final=is_final)

    def _groq(self, data: Json) -> None:
        extra = data["x_groq"] or {}
        if not data.get("usage"):
            self._note_usage(data, extra.get("usage"))
        if extra.get("error"):
            self.turn.failure = failure_from(200, {"error": extra["error"]}, {}, self.turn.provider)

    def _message_in_stream(self, message: Json, delta: Json) -> None:
        """A `message` repeats what the deltas said, or is the whole answer.

        Several of them could each be the next piece, or each all of it so far, and nothing tells which.
        """
        turn = self.turn
        news = {name: message[name] for name in _OUTPUT_FIELDS if message.get(name) and not delta.get(name)}
        if news and self._whole_message_at is not None:
            raise self._unclear_messages()
        if "content" in news and turn.text.parts and not self._repeats_text(news.pop("content")):
            raise self._unclear_messages()
        if "tool_calls" in news and turn.calls and not self._repeats_calls(news.pop("tool_calls")):
            raise self._unclear_messages()
        for name, said in (("function_call", turn.calls), ("refusal", turn.refusal)):
            if said:
                news.pop(name, None)
        if turn.reasoning.parts:
            news = {name: value for name, value in news.items() if name not in _REASONING_FIELDS}
        others = {name: value for name, value in message.items() if name not in _OUTPUT_FIELDS}
        self._message(others | news, streamed=False)
        if news:
            self._whole_message_at = turn.pieces

    def _repeats_text(self, content: object) -> bool:
        said, tags = str(self.turn.text), self.turn.think_tags
        if tags is not None and tags.seen:
            return str(content).endswith(said)
        return content == said

    def _repeats_calls(self, entries: list[Json]) -> bool:
        if len(entries) != len(self.turn.calls):
            return False
        for entry, call in zip(entries, self.turn.calls, strict=True):
            name, arguments = _function_in(entry)
            repeat = OpenCall(call.id, name)
            repeat.parts.append(arguments)
            if repeat.closed() != call.closed():
                return False
        return True

    def _unclear_messages(self) -> InvalidResponseError:
        return InvalidResponseError(
            f"{self.turn.provider} streamed `message` in place of `delta`, in parts that can be joined in "
            "more than one way. Call ainvoke, or use a server that streams deltas."
        )

    def _message(self, message: Json, *, streamed: bool) -> None:
        turn, get = self.turn, message.get
        field = "reasoning_content" if get("reasoning_content") else "reasoning"
        reasoning = get(field)
        if reasoning and isinstance(reasoning, str):
            self._reasoning_in = field
            turn.add_reasoning(reasoning)
        for detail in get("reasoning_details") or ():
            self._detail(detail, streamed)
            if not reasoning:
                turn.add_reasoning(detail.get("text") or detail.get("summary") or "")
        if isinstance(content := get("content"), list):
            self._content_parts(content)
        elif content is not None:
            turn.add_text(content)
        if not content and (get("images") or (get("audio") or {}).get("data")):
            self._has_other_content = True
        if refusal := get("refusal"):
            turn.refusal += refusal
        if extra := get("extra_content"):
            self._fields["extra_content"] = extra
        if calls := get("tool_calls"):
            for entry in calls:
                self._tool_call(entry, streamed)
        elif function := get("function_call"):  # The form that preceded `tool_calls`.
            self._tool_call({"function": function}, streamed)
        if get("executed_tools"):
            self._hosted_tool = "executed_tools"

    def _content_parts(self, parts: list[Json]) -> None:
        for part in parts:
            kind = part.get("type")
            if kind in ("text", "output_text") or (kind is None and "text" in part):
                self.turn.add_text(part["text"] or "")
            elif kind == "thinking":
                self._thinking_chunk(part)
            elif kind == "refusal":
                self.turn.refusal += part["refusal"]
            else:
                self._has_other_content = True
                self.turn.note_unrecognised(f"a content part of the type {kind!r}")

    def _thinking_chunk(self, part: Json) -> None:
        """A stream cuts a chunk into pieces, and its signature ends it."""
        self._reasoning_in = "content"
        text = part.get("thinking") or ""
        if not isinstance(text, str):
            text = "".join(piece.get("text") or "" for piece in text)
        self.turn.add_reasoning(text)
        signature = part.get("signature") or None
        pieces: list[str] = []
        if self._thinking and self._thinking[-1][1] in (None, signature):
            pieces = self._thinking.pop()[0]
        pieces.append(text)
        self._thinking.append((pieces, signature))

    def _signatures(self) -> Json:
        signed = [signature for _, signature in self._thinking if signature]
        if not signed:
            return {}
        if len(self._thinking) == 1:
            return {"signature": signed[0]}
        chunks = [{"text": "".join(pieces), "signature": signature} for pieces, signature in self._thinking]
        return {"signature": signed[-1], "chunks": chunks}

    def _detail(self, detail: Json, streamed: bool) -> None:
        """Streamed pieces of one detail share its type and index, and its signature comes last."""
        last = self._details[-1] if self._details and streamed else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or last.get("signature") or "data" in detail:
            self._details.append(last := {})
        for key, value in detail.items():
            if key in ("text", "summary"):
                last.setdefault(key, []).append(value or "")
            elif value or key not in last:
                last[key] = value

    def _tool_call(self, entry: Json, streamed: bool) -> None:
        name, arguments = _function_in(entry)
        if not (name or arguments or entry.get("id") or entry.get("extra_content")):
            return  # Some gateways fill every field, and so send a blank call beside plain text.
        if streamed:
            self._assembler = self._assembler or CallAssembler(self.turn)
            call = self._assembler.add(entry.get("index"), entry.get("id"), name, arguments)
        else:
            call = self.turn.add_call(entry.get("id"), name, arguments)
        if extra := entry.get("extra_content"):
            self._extras_by_call_id[call.id] = extra


def _function_in(entry: Json) -> tuple[str, str]:
    """The name of a call, and its arguments as text."""
    function = entry.get("function") or {}
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = dumps_whole(arguments).decode()
    return function.get("name") or "", arguments


def _is_filtered(verdicts: Json) -> bool:
    """Azure gives a verdict for each kind of harm."""
    return any(isinstance(verdict, dict) and verdict.get("filtered") for verdict in verdicts.values())
