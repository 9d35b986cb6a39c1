"""The methods of `ModelRuntime` that are not chat: embeddings, audio, token counts and uploads."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, Unpack

from praval._forms import sync_form
from praval.models import ContentPart, Embeddings, MediaSource, RequestOptions, Speech, TokenCount, Transcript
from praval.runtime.assembly import Assembly
from praval.runtime.counting import count_tokens
from praval.runtime.jobs import Options
from praval.runtime.local_tools import sync_form_with_tools
from praval.runtime.runs import Prompt, Runs
from praval.runtime.uploads import Uploads


class JobMethods:
    """Each has the retries, timeouts and limits of chat, and those that are billed have its budget."""

    assembly: Assembly
    runs: Runs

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

    async def acount_tokens(self, request: Prompt, **options: Unpack[RequestOptions]) -> TokenCount:
        """Count the tokens that the model would read in a request's first turn. It costs nothing.

        No tool, hook or wrapper is run, nothing is compacted, and no fallback is asked.

        Args:
            request: What you would give to `invoke`.
            **options: Fields of the request. `RequestOptions` describes each.

        Returns:
            The `tokens`. They are `exact` if the provider has counted them, and otherwise an estimate.

        Raises:
            InvalidRequestError: The request is invalid, or this model cannot do it.
            ProviderError: The provider failed, as with a wrong key or an unknown model.

        Example:
            ```python
            count = await runtime.acount_tokens(history, tools=[stock])
            print(count.tokens, count.exact)
            ```
        """
        return await count_tokens(self.assembly.setup, self.runs.first_request(request, options))

    count_tokens = sync_form_with_tools(acount_tokens)

    async def aupload(
        self,
        path: str | os.PathLike[str],
        mime_type: str | None = None,
        *,
        filename: str | None = None,
        expires_in: float | timedelta | None = None,
    ) -> ContentPart:
        """Send a file to OpenAI, Anthropic or Gemini once, so that requests can name it by its id.

        Args:
            path: The file. It is read as it is sent, and must not change meanwhile.
            mime_type: Such as `"text/csv"`. By default it is told from the data, or else from the name.
            filename: The name to give it. The default is that of the path.
            expires_in: When the provider is to delete it, in seconds or as a `timedelta`. By default OpenAI
                and Anthropic keep it. Gemini always deletes it after 48 hours.

        Returns:
            A part for a message. Only this provider, at this address, is sent its `file_id`.

        Raises:
            InvalidRequestError: The file is unreadable, too large or of no known type, or has changed, or
                the provider takes no uploads.
            ProviderError: The provider failed.

        Example:
            ```python
            report = await runtime.aupload(Path("report.pdf"))
            print(await runtime.agenerate_text([{"role": "user", "content": ["Sum this up.", report]}]))
            ```
        """
        return await Uploads(self.assembly.setup, "upload").upload(path, mime_type, filename, expires_in)

    upload = sync_form(aupload)

    async def adelete_upload(self, part: ContentPart) -> bool:
        """Remove a file from the provider that holds it. A history that names it can no longer be sent.

        Args:
            part: What `upload` gave.

        Returns:
            `True`, or `False` if the provider knows no such file under this key.

        Raises:
            InvalidRequestError: The part is no upload, or another provider holds it.
            ProviderError: The provider failed.

        Example:
            ```python
            await runtime.adelete_upload(report)
            ```
        """
        return await Uploads(self.assembly.setup, "delete_upload").delete(part)

    delete_upload = sync_form(adelete_upload)
