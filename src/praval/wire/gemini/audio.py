"""Gemini's speech."""

import base64
from typing import Any

from praval._json import Json
from praval.wire.audio import Audio, SpeechOrder, unfinished_speech
from praval.wire.codec import Job, Outgoing
from praval.wire.gemini.billing import gemini_bill, gemini_usage
from praval.wire.gemini.request import model_path
from praval.wire.generated import as_wav, is_bare_samples
from praval.wire.turn import Turn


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
    if is_bare_samples(media_type):
        return as_wav(audio, media_type), "audio/wav"
    return audio, media_type
