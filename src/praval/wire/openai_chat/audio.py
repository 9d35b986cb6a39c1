"""Transcription and speech, as OpenAI and the hosts of Chat Completions serve them."""

import base64
from typing import Any

from praval._json import Json
from praval.errors import IncompleteStreamError
from praval.models import ContentPart, Usage
from praval.models.bill import Bill
from praval.transport.body import Upload
from praval.wire.audio import UPLOAD_EXTENSIONS, Audio, SpeechOrder, unfinished_speech
from praval.wire.billing import amount_in, make_bill, stated_cost, units_used, unknown_if_malformed
from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.openai_chat.billing import chat_bill, chat_usage, seconds_of_audio
from praval.wire.turn import Turn

_MEDIA_TYPE_OF_FORMAT = {
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
}
_READ_ALOUD = "Read the user's message aloud, word for word, and say nothing else."


def transcription_job(
    model: str, audio: ContentPart, language: str | None, prompt: str | None, translate: bool
) -> Job:
    """A job that gives the words of `audio`, or with `translate` their English."""
    fields: Json = {"model": model, "response_format": "json"}
    if language and model.startswith("gpt-transcribe"):
        fields["languages"] = [language]
    elif language:
        fields["language"] = language
    if prompt:
        fields["prompt"] = prompt
    mime_type = audio.mime_type or ""
    fields["file"] = Upload(f"audio.{UPLOAD_EXTENSIONS[mime_type]}", mime_type, audio.data or b"")
    path = "/audio/translations" if translate else "/audio/transcriptions"
    return Job(Outgoing(path, fields, form=True), _read_transcript)


def _read_transcript(data: Any, turn: Turn) -> str:
    turn.bill = _transcription_bill(data)
    usage = data.get("usage")
    if input_tokens := count(usage, "input_tokens"):
        turn.usage = Usage(input_tokens=input_tokens, output_tokens=count(usage, "output_tokens"))
    return "".join(data["text"])  # Joining raises for a value that is not text, such as null.


@unknown_if_malformed
def _transcription_bill(reply: Json) -> Bill:
    """A transcription is billed by the second or by the token, and its `usage` shows which."""
    usage = reply.get("usage") or {}
    seconds = usage.get("seconds") or usage.get("prompt_audio_seconds") or reply.get("duration")
    if seconds:
        units = seconds_of_audio(float(amount_in(seconds) or 0))
    else:
        tokens = count(usage.get("input_token_details"), "audio_tokens") or count(usage, "input_tokens")
        units = units_used(input_audio_tokens=tokens)
    return make_bill(stated=stated_cost(usage), terms={}, units=units)


def speech_job(order: SpeechOrder) -> Job:
    """Speech from /audio/speech, whose reply is the audio itself."""
    payload = {
        "model": order.model,
        "input": order.text,
        "voice": order.voice,
        "response_format": order.format,
    }
    if order.instructions:
        payload["instructions"] = order.instructions

    def read(data: Any, turn: Turn) -> Audio:
        if not data:
            raise IncompleteStreamError(f"{turn.provider} sent no audio.")
        media_type = turn.headers.get("content-type", "").partition(";")[0]
        if not isinstance(data, bytes) or media_type.startswith("text/"):
            raise ValueError("the reply is not audio")
        if not media_type.startswith("audio/"):
            media_type = _MEDIA_TYPE_OF_FORMAT[order.format]
        # The reply reports no usage, so only a model that is billed by the character has a cost.
        turn.bill = Bill(units={"input_characters": len(order.text)})
        return data, media_type

    return Job(Outgoing("/audio/speech", payload), read, json=False)


def speech_by_chat_job(order: SpeechOrder) -> Job:
    """Speech from a chat model that can answer in audio."""
    task = f"{_READ_ALOUD} {order.instructions or ''}".strip()
    payload = {
        "model": order.model,
        "modalities": ["text", "audio"],
        "audio": {"voice": order.voice, "format": order.format},
        "messages": [{"role": "system", "content": task}, {"role": "user", "content": order.text}],
    }

    def read(data: Any, turn: Turn) -> Audio:
        usage = data.get("usage")
        if usage:
            turn.usage = chat_usage(usage)
        turn.bill = chat_bill(usage, data.get("service_tier"))
        choice = data["choices"][0]
        audio = choice["message"].get("audio")
        reason = choice.get("finish_reason") if audio else "no audio"
        if reason != "stop":
            raise unfinished_speech(reason)
        return base64.b64decode(audio["data"]), _MEDIA_TYPE_OF_FORMAT[order.format]

    return Job(Outgoing("/chat/completions", payload), read)
