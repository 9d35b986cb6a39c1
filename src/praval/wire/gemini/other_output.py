"""What a generateContent reply holds besides text, thoughts and calls. Few replies have any of it."""

import base64

from praval._json import Json
from praval.wire.gemini import hosted_calls
from praval.wire.gemini.grounding import Grounding
from praval.wire.generated import as_wav, is_bare_samples, media_from_data, media_from_url
from praval.wire.logprobs import logprobs_in
from praval.wire.set_aside import SetAside
from praval.wire.turn import Turn

USUAL_FIELDS = {"text", "thought", "thoughtSignature", "functionCall"}
"""Of a part."""
_KNOWN_IN_A_CANDIDATE = {
    *("content", "safetyRatings", "logprobsResult"),
    *("groundingMetadata", "citationMetadata", "urlContextMetadata"),
}
_SETTINGS_OF_A_PART = ("mediaResolution", "mediaProcessing")


class OtherGeminiOutput:
    """Reads media, hosted calls, sources and logprobs, and keeps what is unknown."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.grounding = Grounding()
        self.set_aside = SetAside()
        self._hosted_calls = hosted_calls.HostedCalls(turn)
        self._samples: list[bytes] = []
        self._type_of_samples = ""

    def read_part(self, part: Json) -> Json | None:
        """Gives the item that replays the part, or `None` for one that is not sent back."""
        if "inlineData" in part:
            return self._read_inline_data(part)
        if "fileData" in part:
            file = part["fileData"]
            if media := media_from_url(file.get("fileUri"), "file", file.get("mimeType")):
                self._turn.add_media(media)
                return part
        if not hosted_calls.PARTS.isdisjoint(part):
            with self._turn.keeping_if_unreadable("part", part):
                self._hosted_calls.read(part)
            is_signed = "thoughtSignature" in part
            return part if is_signed or hosted_calls.file_query_in(part) is None else None
        for name, value in part.items():
            is_about_the_part = name.endswith("Metadata") or name in _SETTINGS_OF_A_PART
            if name not in USUAL_FIELDS and not is_about_the_part:
                self._turn.add_unknown(name, value)
        return part

    def read_candidate(self, candidate: Json) -> None:
        others = {name: value for name, value in candidate.items() if name != "content"}
        with self._turn.keeping_if_unreadable("candidate", others):
            self.grounding.read(candidate)
            self._read_logprobs(candidate.get("logprobsResult") or {})
        self.set_aside.add_fields(candidate, _KNOWN_IN_A_CANDIDATE)

    def _read_logprobs(self, logprobs: Json) -> None:
        places = logprobs.get("topCandidates") or []
        for position, chosen in enumerate(logprobs.get("chosenCandidates") or ()):
            place = places[position] if position < len(places) else {}
            likeliest = place.get("candidates") or ()
            entry = _as_openais(chosen) | {"top_logprobs": map(_as_openais, likeliest)}
            self._turn.extras.logprobs += logprobs_in([entry])

    def end_audio(self) -> None:
        """A stream brings speech as bare samples in many parts, which become one file."""
        sound = b"".join(self._samples)
        self._samples = []
        if sound and (media := media_from_data(as_wav(sound, self._type_of_samples))):
            self._turn.add_media(media)

    def finish(self, earlier_characters: int) -> None:
        turn = self._turn
        turn.flush()
        self.end_audio()
        with turn.keeping_if_unreadable("groundingMetadata", self.grounding.lists):
            self._hosted_calls.finish(self.grounding.hosted_calls())
            for citation in self.grounding.citations(str(turn.text), earlier_characters):
                turn.add_citation(citation)
        self.set_aside.report(turn)

    def _read_inline_data(self, part: Json) -> Json | None:
        blob = part["inlineData"]
        if part.get("thought"):
            # A draft is reasoning, and goes back only if it is signed.
            return part if "thoughtSignature" in part else None
        declared_type = blob.get("mimeType") or ""
        if is_bare_samples(declared_type):
            self._samples.append(base64.b64decode(blob.get("data") or "", altchars=b"-_"))
            self._type_of_samples = declared_type
            return None
        media = media_from_data(blob.get("data"), declared_type)
        if media is None:
            self._turn.add_unknown("inlineData", blob)
            return None
        # The bytes are kept once, in the message, and the item has their position among its media.
        position = len(self._turn.extras.media)
        self._turn.add_media(media)
        return part | {"inlineData": position}


def _as_openais(token: Json) -> Json:
    return {"token": token.get("token"), "logprob": token.get("logProbability") or 0.0}  # A zero is left out.
