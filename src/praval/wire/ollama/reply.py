"""Decode the replies of Ollama's own /api/chat."""

from praval._json import Json
from praval.errors import InvalidResponseError
from praval.models import Usage
from praval.wire.decoder import Decoder, count

# An empty answer still counts a few tokens, such as the one that ends it.
_MOST_TOKENS_OF_SILENCE = 3


class OllamaDecoder(Decoder):
    """Each line of a stream has the shape of a whole reply, and the last one is `done`."""

    def event(self, data: Json) -> None:
        turn = self.turn
        is_last = data["done"]  # Read first, so that JSON of another protocol adds nothing to the turn.
        message = data.get("message") or {}
        if thinking := message.get("thinking"):
            turn.add_reasoning(thinking)
        if text := message.get("content"):
            turn.add_text(text)
        for entry in message.get("tool_calls") or ():
            turn.add_call(entry.get("id"), entry["function"]["name"], entry["function"].get("arguments"))
        if is_last:
            self._note_finish(data)

    def finish(self) -> None:
        turn = self.turn
        turn.flush()  # Text that was held back in case a tag followed counts as said.
        if turn.reasoning.parts:
            turn.items.append({"reasoning_in": "thinking"})

        said_nothing = turn.finish == "stop" and not (turn.text.parts or turn.reasoning.parts or turn.calls)
        tokens = turn.usage.output_tokens
        if self.checked.request.tools and said_nothing and tokens > _MOST_TOKENS_OF_SILENCE:
            turn.failure = InvalidResponseError(
                f"The model wrote {tokens} tokens that Ollama took for a tool call, could not parse and "
                "discarded. Try again, or use a model that is trained for tools."
            )

    def _note_finish(self, data: Json) -> None:
        self.ended = True
        self.note_identity(None, data.get("model"))
        self.turn.finished(data.get("done_reason"))
        if "eval_count" in data or "prompt_eval_count" in data:
            self.turn.usage = Usage(
                input_tokens=count(data, "prompt_eval_count"), output_tokens=count(data, "eval_count")
            )
