"""What a Chat Completions reply holds besides text, reasoning and calls. Few replies have any of it."""

import base64
from collections.abc import Callable
from typing import Any

from praval._json import Json
from praval.models.request import options_for
from praval.wire.checked import CheckedRequest
from praval.wire.generated import as_wav, is_bare_samples, media_from_data, media_from_url
from praval.wire.openai_chat.executed_tools import ExecutedTools
from praval.wire.openai_chat.reasoning import REASONING_FIELDS
from praval.wire.openai_chat.sources import SourceReader
from praval.wire.set_aside import SetAside
from praval.wire.turn import Turn

USUAL_FIELDS = {"role", "content", "tool_calls", "function_call", *REASONING_FIELDS}
_KNOWN_FIELDS = {
    *USUAL_FIELDS,
    *("refusal", "extra_content", "annotations", "images", "audio", "executed_tools"),
    # Gateways and local servers repeat the answer in these, in other forms.
    *("provider_specific_fields", "thinking_blocks", "reasoning_items", "token_ids", "parsed"),
}


class OtherChatOutput:
    """Reads sources, media and hosted calls, and keeps what is unknown."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        self._turn = turn
        self._checked = checked
        self.sources = SourceReader(turn)
        self.set_aside = SetAside()
        self._executed_tools = ExecutedTools(turn)
        self._images: set[str] = set()
        """Their URLs. OpenRouter may send one image twice."""
        self._audio: list[str] = []
        self._transcript_is_the_text = False

    def read_fields(self, message: Json) -> None:
        """Read a whole reply's `message`, or a `delta` of a stream."""
        readers: dict[str, Callable[[Any], None]] = {
            "executed_tools": self._executed_tools.read,
            "images": self._read_images,
            "audio": self._read_audio,
            "annotations": self.sources.read_annotations,
        }
        for name, read in readers.items():
            if value := message.get(name):
                with self._turn.keeping_if_unreadable(name, value):
                    read(value)
        self.set_aside.add_fields(message, _KNOWN_FIELDS)

    def read_part(self, part: Json) -> None:
        """An entry of `images`, or a part of the content that is no text."""
        image = part.get("image_url")
        url = image.get("url") if isinstance(image, dict) else image
        if isinstance(url, str) and url in self._images:
            return
        if media := media_from_url(url, "image"):
            self._images.add(str(url))
            self._turn.add_media(media)
        else:
            self._keep_unreadable(part.get("type") or "part", part)

    def end_audio(self) -> None:
        """Join the pieces of the audio, each of which is base64 by itself."""
        pieces = self._audio
        if not pieces:
            return
        self._audio = []
        try:
            sound = b"".join(map(base64.b64decode, pieces))
        except ValueError:
            sound = b""
        media_type = f"audio/{self._audio_format()}"
        if sound and is_bare_samples(media_type):
            sound = as_wav(sound, media_type)
        if media := media_from_data(sound, media_type):
            self._turn.add_media(media)
        else:
            self._keep_unreadable("audio", {"data": "".join(pieces)})

    def finish(self) -> None:
        self._turn.flush()  # A source may cite text that was held back in case a tag followed.
        self.end_audio()
        self._executed_tools.finish()
        self.sources.finish()
        self.set_aside.report(self._turn)

    def _read_images(self, images: list[Json]) -> None:
        for image in images:
            self.read_part(image)

    def _read_audio(self, audio: Json) -> None:
        if data := audio.get("data"):
            self._audio.append(data)
        transcript = audio.get("transcript")
        # A spoken answer has no `content`, and without its words the next turn would not know what was said.
        if transcript and (self._transcript_is_the_text or not self._turn.text.parts):
            self._transcript_is_the_text = True
            self._turn.add_text(transcript)

    def _audio_format(self) -> object:
        """The reply does not name it. Only `provider_options` can ask for audio, and they must name one."""
        asked = options_for(self._checked.request, self._turn.provider).get("audio") or {}
        return asked.get("format") or ("pcm16" if self._checked.stream else "mpeg")

    def _keep_unreadable(self, kind: str, part: Json) -> None:
        self._turn.add_unknown(kind, part)
        self._turn.note_unrecognised(f"a content part of the type {kind!r}")
