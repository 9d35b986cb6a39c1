"""Decode the replies of Ollama's own /api/chat."""

from praval._json import Json
from praval.errors import InvalidResponseError
from praval.models import Usage
from praval.wire.decoder import Decoder, count
from praval.wire.generated import media_from_data
from praval.wire.logprobs import add_logprobs
from praval.wire.set_aside import SetAside

# An empty answer still counts a few tokens, such as the one that ends it.
_MOST_TOKENS_OF_SILENCE = 3
_USUAL_FIELDS = {"role", "content", "thinking", "tool_calls"}


class OllamaDecoder(Decoder):
    """Each line of a stream has the shape of a whole reply, and the last one is `done`."""

    _set_aside: SetAside | None = None

    def event(self, data: Json) -> None:
        turn = self.turn
        is_last = data["done"]  # Read first, so that JSON of another protocol adds nothing to the turn.
        message = data.get("message") or {}
        if len(message) == 2 and "role" in message and "content" in message:
            turn.add_text(message["content"] or "")  # Nearly every line is text alone.
        else:
            self._read_message(message)
        if "logprobs" in data:
            add_logprobs(turn, data["logprobs"])
        if is_last:
            self._note_finish(data)

    def finish(self) -> None:
        turn = self.turn
        turn.flush()  # Text that was held back in case a tag followed counts as said.
        if turn.reasoning.parts:
            turn.items.append({"reasoning_in": "thinking"})
        if self._set_aside:
            self._set_aside.report(turn)
        self.note_missing_logprobs()

        said_nothing = turn.finish == "stop" and not (turn.text.parts or turn.reasoning.parts or turn.calls)
        tokens = turn.usage.output_tokens
        lost_a_call = self.checked.request.tools and said_nothing and tokens > _MOST_TOKENS_OF_SILENCE
        if lost_a_call and not turn.extras.media:
            turn.failure = InvalidResponseError(
                f"The model wrote {tokens} tokens that Ollama took for a tool call, could not parse and "
                "discarded. Try again, or use a model that is trained for tools."
            )

    def _read_message(self, message: Json) -> None:
        turn = self.turn
        if thinking := message.get("thinking"):
            turn.add_reasoning(thinking)
        if text := message.get("content"):
            turn.add_text(text)
        if "tool_calls" in message:
            for entry in message["tool_calls"] or ():
                turn.add_call(entry.get("id"), entry["function"]["name"], entry["function"].get("arguments"))
        if not message.keys() <= _USUAL_FIELDS:
            self._read_rare_fields(message)

    def _read_rare_fields(self, message: Json) -> None:
        for image in message.get("images") or ():
            if media := media_from_data(image):
                self.turn.add_media(media)
            else:
                self.turn.add_unknown("image", image)
        if self._set_aside is None:
            self._set_aside = SetAside()
        self._set_aside.add_fields(message, {*_USUAL_FIELDS, "images"})

    def _note_finish(self, data: Json) -> None:
        self.ended = True
        self.note_identity(None, data.get("model"))
        self.turn.finished(data.get("done_reason"))
        if "eval_count" in data or "prompt_eval_count" in data:
            self.turn.usage = Usage(
                input_tokens=count(data, "prompt_eval_count"), output_tokens=count(data, "eval_count")
            )
