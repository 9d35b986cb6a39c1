"""Gemini's speech."""

import base64
import io
import re
import wave
from typing import Any

from praval._json import Json
from praval.wire.audio import Audio, SpeechOrder, unfinished_speech
from praval.wire.codec import Job, Outgoing
from praval.wire.gemini.billing import gemini_bill, gemini_usage
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn

_USUAL_SAMPLE_RATE = 24_000


def speech_job(order: SpeechOrder, *, instructions_in_text: bool) -> Job:
    """The older models have no field for instructions, and take them at the start of the text."""
    part: Json = {"text": order.text}
    if order.instructions and instructions_in_text:
        part["text"] = f"{order.instructions}: {order.text}"
    elif order.instructions:
        part["speechMetadata"] = {"style": order.instructions}
    voice = {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": order.voice}}}
    payload = {
        "contents": [{"role": "user", "parts": [part]}],
        "generationConfig": {"responseModalities": ["AUDIO"], "speechConfig": voice},
    }
    return Job(Outgoing(f"/{model_path(order.model)}:generateContent", payload), _read_speech)


def _read_speech(data: Any, turn: Turn) -> Audio:
    usage = data.get("usageMetadata")
    if usage:
        turn.usage = gemini_usage(usage)
    turn.bill = gemini_bill(usage, turn.headers)

    candidates = data.get("candidates") or [{}]  # A prompt that was blocked has none.
    candidate = candidates[0]
    reason = candidate.get("finishReason") or data["promptFeedback"]["blockReason"]
    if reason != "STOP":
        raise unfinished_speech(reason)

    blobs = [part["inlineData"] for part in candidate["content"]["parts"] if "inlineData" in part]
    media_type = blobs[0]["mimeType"]
    audio = b"".join(base64.b64decode(blob["data"], altchars=b"-_") for blob in blobs)
    if re.search("l16|pcm", media_type, re.IGNORECASE):
        return _as_wav(audio, media_type), "audio/wav"
    return audio, media_type


def _as_wav(samples: bytes, media_type: str) -> bytes:
    """Put a header before bare 16-bit samples, which no player could open without one."""
    stated_rate = re.search(r"rate=(\d+)", media_type)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(int(stated_rate[1]) if stated_rate else _USUAL_SAMPLE_RATE)
        writer.writeframes(samples)
    return file.getvalue()
