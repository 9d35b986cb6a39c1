"""Decode Chat Completions replies, with the variations that compatible hosts bring."""

from dataclasses import replace

from praval._json import Json
from praval.errors import InvalidResponseError
from praval.transport.documents import holds_error
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder
from praval.wire.failures import failure_from
from praval.wire.finish_reasons import is_named, says_calls_follow, says_unfinished
from praval.wire.openai_chat.billing import chat_bill, chat_usage
from praval.wire.openai_chat.call_fragments import CallAssembler, function_in
from praval.wire.openai_chat.logprobs import chat_logprobs
from praval.wire.openai_chat.other_output import USUAL_FIELDS, OtherChatOutput
from praval.wire.openai_chat.reasoning import ReasoningReader
from praval.wire.openai_chat.streamed_messages import OUTPUT_FIELDS, unclear_messages, without_repeats
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_FIELDS_OF_A_CHUNK = {
    *("id", "object", "created", "model", "provider", "system_fingerprint", "service_tier", "obfuscation"),
    *("choices", "usage", "timings", "error", "prompt_filter_results", "x_groq"),
    *("citations", "search_results"),
}
_TEXT_ALONE = {"role", "content"}


class ChatDecoder(Decoder):
    """The first choice is the answer. A stream's `delta` and a whole reply's `message` have one form."""

    _other: OtherChatOutput | None = None

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._reasoning = ReasoningReader(turn)
        self._assembler: CallAssembler | None = None

        # Gemini's signatures come in `extra_content`, on the message or on a call, and must go back there.
        self._extra_content: Json | None = None
        self._extra_content_of_calls: dict[str, Json] = {}

        self._usage: Json | None = None
        self._service_tier: object = None
        self._hosted_tool: str | None = None

        # Each is a value of `turn.pieces`, which shows later whether more output has followed.
        self._pieces_at_early_usage: int | None = None
        """Set while the latest usage is one that came before the finish reason."""
        self._pieces_at_whole_message: int | None = None
        """Set once a stream's `message` has been taken for the whole answer."""

    def event(self, data: Json) -> None:
        turn = self.turn
        if turn.id is None:
            self.note_identity(data.get("id"), data.get("model"))
            self._note_service_tier(data)
            self._read_listed_sources(data)

        choices = data.get("choices")
        if not choices:
            self._read_chunk_without_choices(data)
            choices = ()
        for choice in choices:
            index = choice.get("index")
            if index and index != "0":
                self._other_output().set_aside.add("choice", choice, index)
                continue
            delta = choice.get("delta")
            if delta:
                text = delta.get("content")
                if type(text) is str and (len(delta) == 1 or delta.keys() <= _TEXT_ALONE):
                    turn.add_text(text)  # Nearly every chunk is text alone.
                else:
                    self._read_message(delta, streamed=True)
            if logprobs := choice.get("logprobs"):
                self._read_logprobs(logprobs)
            if "message" in choice:
                self._read_streamed_message(choice["message"] or {}, delta or {})
            if choice.get("finish_reason") or "error" in choice or "content_filter_results" in choice:
                self._note_finish(choice)
                self._note_usage(data, choice.get("usage"))
                self._read_listed_sources(data)

        if usage := data.get("usage"):
            self._note_usage(data, usage)
        if "x_groq" in data:
            self._read_groq_extras(data)

    def whole(self, data: Json) -> None:
        turn = self.turn
        self.note_identity(data.get("id"), data.get("model"))
        self._note_usage(data, data.get("usage"), is_whole=True)

        choice, *other_choices = data["choices"]
        # The last lookup raises for a choice that has neither, and takes a message that is only empty.
        message = choice.get("message") or choice.get("delta") or choice["message"]
        if turn.headers.get("server") == "llama.cpp":
            self._remove_repeated_prefill(message)
        self._read_message(message, streamed=False)
        self._note_finish(choice)
        self._read_listed_sources(data)
        if logprobs := choice.get("logprobs"):
            self._read_logprobs(logprobs)
        if other_choices:
            self._read_other_choices(other_choices)

        # A lone chunk may be the first of a stream that broke off, but a message shows its own end.
        if turn.finish is None and choice.get("message") and data.get("object") != "chat.completion.chunk":
            self.saw_end_marker()

    def saw_end_marker(self) -> None:
        turn = self.turn
        self.ended = True
        if turn.finish is not None:
            return
        if self._other:
            self._other.end_audio()
        if self._pieces_at_early_usage == turn.pieces:
            # No output followed that usage, so it was the final one.
            self._pieces_at_early_usage = None
            note_usage(turn, chat_usage, self._usage)
        if self._usage and not (turn.usage.total_tokens or turn.reported_total):
            return  # Ollama's cut answers name no reason, and count no tokens.
        self.finish_without_reason()

    def finish(self) -> None:
        turn = self.turn
        if self._pieces_at_whole_message is not None and self._pieces_at_whole_message != turn.pieces:
            raise unclear_messages(turn)  # More followed, so that message was not the whole answer.
        if turn.calls:
            self._finish_calls()
        if self._other:
            self._other.finish()
        self.note_missing_logprobs()
        self._add_items_for_replay()

    def count_usage(self) -> None:
        # OpenAI's search models charge for each search, and neither the usage nor the price list has that.
        has_searched = (self.started or self._usage) and "-search-" in self.turn.model
        hosted_tool = "web_search" if has_searched else self._hosted_tool
        bill = chat_bill(self._usage, self._service_tier, hosted_tool)
        if self._pieces_at_early_usage is not None:
            bill = replace(bill, stated=None)  # The cost that was stated is for a part of the answer.
        self.turn.bill = bill

    # The output.

    def _read_message(self, message: Json, *, streamed: bool) -> None:
        """Read a whole reply's `message`, or a `delta` of a stream."""
        if "reasoning" in message or "reasoning_content" in message or "reasoning_details" in message:
            self._reasoning.read_fields(message, streamed=streamed)

        content = message.get("content")
        if isinstance(content, list):
            self._read_content_parts(content)
        elif content is not None:
            self.turn.add_text(content)

        if entries := message.get("tool_calls"):
            for entry in entries:
                self._read_call(entry, streamed)
        elif function := message.get("function_call"):  # The form that preceded `tool_calls`.
            self._read_call({"function": function}, streamed)

        for name in message:
            if name not in USUAL_FIELDS and message[name]:  # Hosts send many fields that are always empty.
                self._read_rare_fields(message)
                break

    def _other_output(self) -> OtherChatOutput:
        if self._other is None:
            self._other = OtherChatOutput(self.turn, self.checked)
        return self._other

    def _read_rare_fields(self, message: Json) -> None:
        self._other_output().read_fields(message)
        if refusal := message.get("refusal"):
            self.turn.refusal += refusal
        if extra_content := message.get("extra_content"):
            self._extra_content = extra_content
        if message.get("executed_tools"):  # Groq ran tools of its own, whose fees the usage leaves out.
            self._hosted_tool = "executed_tools"

    def _read_content_parts(self, parts: list[Json]) -> None:
        for part in parts:
            kind = part.get("type")
            if kind in ("text", "output_text") or (kind is None and "text" in part):
                self.turn.add_text(part["text"] or "")
            elif kind == "thinking":
                self._reasoning.read_thinking_chunk(part)
            elif kind == "refusal":
                self.turn.refusal += part["refusal"]
            else:
                self._other_output().read_part(part)

    def _read_listed_sources(self, data: Json) -> None:
        if "citations" in data or "search_results" in data:
            self._other_output().sources.read_list(data)

    def _read_other_choices(self, choices: list[Json]) -> None:
        # Some gateways to Claude make a choice of each content block.
        holds_the_calls = not self.turn.calls and says_calls_follow(self.turn.raw_finish)
        for choice in choices:
            if holds_the_calls:
                self._read_message({"tool_calls": choice["message"].get("tool_calls")}, streamed=False)
            if not holds_the_calls or choice["message"].get("content"):
                self.turn.add_unknown("choice", choice)

    def _read_call(self, entry: Json, streamed: bool) -> None:
        name, arguments = function_in(entry)
        id = entry.get("id")
        extra_content = entry.get("extra_content")
        if not (name or arguments or id or extra_content):
            return  # Some gateways fill every field, and so send a blank call beside plain text.
        if streamed:
            if self._assembler is None:
                self._assembler = CallAssembler(self.turn)
            call = self._assembler.add(entry.get("index"), id, name, arguments)
        else:
            call = self.turn.add_call(id, name, arguments)
        if extra_content:
            self._extra_content_of_calls[call.id] = extra_content

    def _read_streamed_message(self, message: Json, delta: Json) -> None:
        """Take from a chunk's `message` what neither its `delta` nor an earlier one has brought."""
        output = {name: message[name] for name in OUTPUT_FIELDS if message.get(name) and not delta.get(name)}
        if output and self._pieces_at_whole_message is not None:
            raise unclear_messages(self.turn)
        new_output = without_repeats(output, self.turn)
        other_fields = {name: value for name, value in message.items() if name not in OUTPUT_FIELDS}
        self._read_message(other_fields | new_output, streamed=False)
        if new_output:
            self._pieces_at_whole_message = self.turn.pieces

    def _remove_repeated_prefill(self, message: Json) -> None:
        """llama-server starts a whole reply with the assistant's text that the request ended on."""
        last = self.checked.request.messages[-1]
        if message.get("content") and last.role == "assistant":
            message["content"] = message["content"].removeprefix(last.text)

    def _read_chunk_without_choices(self, data: Json) -> None:
        """Such a chunk normally holds the usage. One with fields that we do not know may be an error."""
        self._read_listed_sources(data)
        filled = {name: value for name, value in data.items() if value}
        if filled.keys() - _FIELDS_OF_A_CHUNK or data.get("object") == "error":
            pass_over(filled, self.turn)

    # The end of the turn, and its price.

    def _note_finish(self, choice: Json) -> None:
        turn = self.turn
        if "error" in choice and holds_error(choice):
            turn.failure = failure_from(200, choice, {}, turn.provider)
        if turn.finish not in (None, "stop"):
            return  # Some routers follow "length" with a "stop" in the usage chunk.
        reason = choice.get("finish_reason")
        if is_named(reason):
            turn.finished(str(reason))
        if turn.finish not in (None, "stop"):
            return

        # OpenRouter can say "stop" or "tool_calls" of a turn that its upstream cut, filtered or gave up.
        upstream_reason = choice.get("native_finish_reason")
        verdicts = choice.get("content_filter_results")
        if upstream_reason and says_unfinished(str(upstream_reason)):
            turn.finished(str(upstream_reason))
        elif verdicts and _is_filtered(verdicts):
            turn.finished("content_filter")

    def _note_service_tier(self, data: Json) -> None:
        if tier := data.get("service_tier"):
            self._service_tier = tier

    def _note_usage(self, data: Json, usage: object, *, is_whole: bool = False) -> None:
        """`usage` is from the chunk or the reply `data`, which hosts put it in at different places."""
        turn = self.turn
        self._note_service_tier(data)
        if not (usage and isinstance(usage, dict)):
            return
        # A gateway may send the cost in one chunk and the counts in another.
        self._usage = usage if self._usage is None else self._usage | usage
        is_final = is_whole or turn.finish is not None
        self._pieces_at_early_usage = None if is_final else turn.pieces
        note_usage(turn, chat_usage, usage, is_final=is_final)

    def _read_groq_extras(self, data: Json) -> None:
        extras = data["x_groq"] or {}
        if not data.get("usage"):
            self._note_usage(data, extras.get("usage"))
        if extras.get("error"):
            self.turn.failure = failure_from(200, {"error": extras["error"]}, {}, self.turn.provider)

    def _read_logprobs(self, logprobs: Json) -> None:
        with self.turn.keeping_if_unreadable("logprobs", logprobs):
            self.turn.extras.logprobs += chat_logprobs(logprobs, self.checked.request)

    def _finish_calls(self) -> None:
        turn = self.turn
        turn.drop_repeated_calls()  # This comes first, since the items name calls by their positions.
        for position, call in enumerate(turn.calls):
            if extra_content := self._extra_content_of_calls.get(call.id):
                turn.items.append({"call": position, "fields": {"extra_content": extra_content}})
        if turn.finish == "stop" and not all(call.name for call in turn.calls):
            turn.failure = InvalidResponseError(f"{turn.provider} sent a tool call without a name.")

    def _add_items_for_replay(self) -> None:
        """Record what the next request must put back into this assistant message."""
        fields: Json = {}
        if self._extra_content:
            fields["extra_content"] = self._extra_content
        if details := self._reasoning.details():
            fields["reasoning_details"] = details
        elif reasoning_item := self._reasoning.item():
            self.turn.items.append(reasoning_item)
        if fields:
            self.turn.items.append({"fields": fields})


def _is_filtered(verdicts: Json) -> bool:
    """Azure gives a verdict for each kind of harm."""
    return any(isinstance(verdict, dict) and verdict.get("filtered") for verdict in verdicts.values())
