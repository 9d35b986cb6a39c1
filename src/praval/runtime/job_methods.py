"""The methods of `ModelRuntime` that are not chat: embeddings, transcription and speech."""

from collections.abc import Sequence
from typing import Literal

from praval._forms import sync_form
from praval.models import ContentPart, Embeddings, MediaSource, Speech, Transcript
from praval.runtime.assembly import Assembly
from praval.runtime.jobs import Options


class JobMethods:
    """Each has the retries, timeouts, limits and budget of chat."""

    assembly: Assembly

    async def aembed(
        self,
        texts: str | Sequence[str],
        *,
        model: str | None = None,
        dimensions: int | None = None,
        purpose: Literal["document", "query"] = "document",
        provider_options: Options = None,
    ) -> Embeddings:
        """Turn texts into vectors.

        Args:
            texts: One text or any number. They are split into batches that the provider takes.
            model: Another model of the same provider.
            dimensions: A shorter length for the vectors.
            purpose: Whether the texts are to be searched, or to search with. Some models embed these apart.
            provider_options: Extra fields for the payload, by provider.

        Returns:
            One vector for each text, in order, with the usage and the cost.

        Raises:
            InvalidRequestError: A text is empty, or the model cannot embed or cannot take an option.
            ProviderError: The provider failed. A text that is too long raises, and is never cut.

        Example:
            ```python
            embeddings = await runtime.aembed(["a cat", "a road"], model="text-embedding-3-small")
            cat, road = embeddings.vectors
            ```
        """
        jobs = self.assembly.jobs("embeddings", model, provider_options)
        return await jobs.embed(texts, dimensions, purpose)

    embed = sync_form(aembed)

    async def atranscribe(
        self,
        audio: ContentPart | MediaSource,
        *,
        model: str | None = None,
        language: str | None = None,
        prompt: str | None = None,
        translate: bool = False,
        provider_options: Options = None,
    ) -> Transcript:
        """Turn speech into text.

        Args:
            audio: Bytes, a `pathlib.Path`, a data URL or an audio part. Other URLs are never downloaded.
            model: Another model of the same provider. A chat model's default is its `transcription_model`.
            language: What is spoken, as a code such as `"en"`.
            prompt: Words that help with names and spelling.
            translate: Give English, whatever is spoken.
            provider_options: Extra fields for the payload, by provider.

        Returns:
            The text, with the usage and the cost.

        Raises:
            InvalidRequestError: The audio is unreadable or too large, or the model cannot do this.
            ProviderError: The provider failed.

        Example:
            ```python
            transcript = await runtime.atranscribe(Path("question.wav"), language="en")
            print(transcript.text)
            ```
        """
        jobs = self.assembly.jobs("transcription", model, provider_options)
        return await jobs.transcribe(audio, language, prompt, translate)

    transcribe = sync_form(atranscribe)

    async def aspeak(
        self,
        text: str,
        *,
        model: str | None = None,
        voice: str | None = None,
        format: Literal["wav", "mp3", "opus", "aac", "flac"] = "wav",
        instructions: str | None = None,
        provider_options: Options = None,
    ) -> Speech:
        """Turn text into speech.

        Args:
            text: What to say.
            model: Another model of the same provider. A chat model's default is its `speech_model`.
            voice: One of the provider's voices.
            format: The kind of audio file.
            instructions: How to say it, such as `"Slowly."`.
            provider_options: Extra fields for the payload, by provider.

        Returns:
            The bytes and the media type of the audio file, with the usage and the cost.

        Raises:
            InvalidRequestError: The text is empty, or the model cannot speak or cannot take an option.
            ProviderError: The provider failed.

        Example:
            ```python
            speech = await runtime.aspeak("Good morning.", voice="alloy")
            Path("greeting.wav").write_bytes(speech.data)
            ```
        """
        jobs = self.assembly.jobs("speech", model, provider_options)
        return await jobs.speak(text, voice, format, instructions)

    speak = sync_form(aspeak)
