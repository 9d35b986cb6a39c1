"""Replies of Ollama's own /api/chat."""

from praval.errors import InvalidResponseError
from praval.models import Usage
from praval.wire.decoder import Decoder, Json, count

_TOKENS_OF_SILENCE = 3


class OllamaDecoder(Decoder):
    def event(self, data: Json) -> None:
        turn, done = self.turn, data["done"]
        message = data.get("message") or {}
        if thinking := message.get("thinking"):
            turn.add_reasoning(thinking)
        if text := message.get("content"):
            turn.add_text(text)
        for call in message.get("tool_calls") or ():
            turn.add_call(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
        if done:
            self.ended = True
            self.note_identity(None, data.get("model"))
            turn.finished(data.get("done_reason"))
            if "eval_count" in data or "prompt_eval_count" in data:
                inputs, outputs = count(data, "prompt_eval_count"), count(data, "eval_count")
                turn.usage = Usage(input_tokens=inputs, output_tokens=outputs)

    def finish(self) -> None:
        turn = self.turn
        turn.flush()
        if turn.reasoning.parts:
            turn.items.append({"reasoning_in": "thinking"})
        said_nothing = not (turn.text.parts or turn.reasoning.parts or turn.calls)
        wrote = turn.usage.output_tokens
        if (
            self.checked.request.tools
            and turn.finish == "stop"
            and said_nothing
            and wrote > _TOKENS_OF_SILENCE
        ):
            turn.failure = InvalidResponseError(
                f"The model wrote {wrote} tokens that Ollama took for a tool call, could not parse and "
                "discarded. Try again, or use a model that is trained for tools."
            )
