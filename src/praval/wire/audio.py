"""Transcription and speech requests."""

import base64
import io
import re
import wave
from dataclasses import dataclass
from typing import Any

from praval.errors import IncompleteStreamError, InvalidResponseError
from praval.models import ContentPart, Usage
from praval.transport.body import Upload
from praval.wire.billing import (
    chat_bill,
    chat_usage,
    gemini_bill,
    gemini_usage,
    speech_bill,
    transcription_bill,
)
from praval.wire.codec import Job, Json, Outgoing, count
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn

UPLOAD_EXTENSIONS = {
    "audio/mpeg": "mp3",
    "audio/wav": "wav",
    "audio/flac": "flac",
    "audio/ogg": "ogg",
    "audio/mp4": "m4a",
    "audio/webm": "webm",
}
SPEECH_TYPES = {
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
}


def transcription_job(
    model: str, audio: ContentPart, language: str | None, prompt: str | None, translate: bool
) -> Job:
    mime_type = audio.mime_type or ""
    fields: Json = {"model": model, "response_format": "json"}
    if language:
        fields |= {"languages": [language]} if model.startswith("gpt-transcribe") else {"language": language}
    if prompt:
        fields["prompt"] = prompt
    fields["file"] = Upload(f"audio.{UPLOAD_EXTENSIONS[mime_type]}", mime_type, audio.data or b"")
    path = "/audio/translations" if translate else "/audio/transcriptions"
    return Job(Outgoing(path, fields, form=True), _transcript)


def _transcript(data: Any, turn: Turn) -> str:
    turn.bill = transcription_bill(data)
    if inputs := count(data.get("usage"), "input_tokens"):
        turn.usage = Usage(input_tokens=inputs, output_tokens=count(data["usage"], "output_tokens"))
    return "".join(data["text"])


@dataclass(frozen=True, slots=True)
class SpeechOrder:
    """Each of its jobs gives the audio and its media type."""

    model: str
    text: str
    voice: str
    format: str
    instructions: str | None

    def by_speech_endpoint(self) -> Job:
        payload = {"model": self.model, "input": self.text, "voice": self.voice}
        payload["response_format"] = self.format
        if self.instructions:
            payload["instructions"] = self.instructions
        return Job(Outgoing("/audio/speech", payload), self._read_audio, json=False)

    def by_chat(self) -> Job:
        task = (
            f"Read the user's message aloud, word for word, and say nothing else. {self.instructions or ''}"
        )
        payload = {
            "model": self.model,
            "modalities": ["text", "audio"],
            "audio": {"voice": self.voice, "format": self.format},
            "messages": [{"role": "system", "content": task.strip()}, {"role": "user", "content": self.text}],
        }
        return Job(Outgoing("/chat/completions", payload), self._read_chat)

    def by_gemini(self, *, instructions_in_text: bool) -> Job:
        part: Json = {"text": self.text}
        if self.instructions and instructions_in_text:
            part["text"] = f"{self.instructions}: {self.text}"
        elif self.instructions:
            part["speechMetadata"] = {"style": self.instructions}
        voice = {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": self.voice}}}
        payload = {
            "contents": [{"role": "user", "parts": [part]}],
            "generationConfig": {"responseModalities": ["AUDIO"], "speechConfig": voice},
        }
        return Job(Outgoing(f"/{model_path(self.model)}:generateContent", payload), self._read_gemini)

    def _read_audio(self, data: Any, turn: Turn) -> tuple[bytes, str]:
        declared = turn.headers.get("content-type", "").partition(";")[0]
        if not data:
            raise IncompleteStreamError(f"{turn.provider} sent no audio.")
        if not isinstance(data, bytes) or declared.startswith("text/"):
            raise ValueError("the reply is not audio")
        turn.bill = speech_bill(self.text)
        return data, declared if declared.startswith("audio/") else SPEECH_TYPES[self.format]

    def _read_chat(self, data: Any, turn: Turn) -> tuple[bytes, str]:
        turn.usage = chat_usage(data["usage"]) if data.get("usage") else turn.usage
        turn.bill = chat_bill(data.get("usage"), data.get("service_tier"))
        choice = data["choices"][0]
        _require_whole(choice.get("finish_reason") if choice["message"].get("audio") else "no audio", "stop")
        return base64.b64decode(choice["message"]["audio"]["data"]), SPEECH_TYPES[self.format]

    def _read_gemini(self, data: Any, turn: Turn) -> tuple[bytes, str]:
        turn.usage = gemini_usage(data["usageMetadata"]) if data.get("usageMetadata") else turn.usage
        turn.bill = gemini_bill(data.get("usageMetadata"), turn.headers)
        candidate = (data.get("candidates") or [{}])[0]
        _require_whole(candidate.get("finishReason") or data["promptFeedback"]["blockReason"], "STOP")
        blobs = [part["inlineData"] for part in candidate["content"]["parts"] if "inlineData" in part]
        kind = blobs[0]["mimeType"]
        audio = b"".join(base64.b64decode(blob["data"], altchars=b"-_") for blob in blobs)
        if not re.search("l16|pcm", kind, re.IGNORECASE):
            return audio, kind
        rate = re.search(r"rate=(\d+)", kind)
        return _as_wav(audio, int(rate[1]) if rate else 24_000), "audio/wav"


def _require_whole(reason: str | None, normal: str) -> None:
    if reason != normal:
        raise InvalidResponseError(
            f"The speech is not whole ({reason}). Shorten or reword the text.", code=reason
        )


def _as_wav(samples: bytes, rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()
