"""Which protocol's folder writes each job, so that no caller has to know the vendors.

A host whose protocol has no form of its own for a job is asked in OpenAI's.
"""

from collections.abc import Iterable, Sequence

from praval.profiles import Capabilities, Target
from praval.wire.audio import SpeechOrder
from praval.wire.bedrock import embeddings as bedrock_embeddings
from praval.wire.codec import Job
from praval.wire.cohere import embeddings as cohere_embeddings
from praval.wire.embeddings import EmbeddingOrder
from praval.wire.gemini import audio as gemini_audio
from praval.wire.gemini import embeddings as gemini_embeddings
from praval.wire.ollama import embeddings as ollama_embeddings
from praval.wire.openai_chat import audio as openai_audio
from praval.wire.openai_chat import embeddings as openai_embeddings
from praval.wire.openai_chat.audio import transcription_job
from praval.wire.openai_chat.dialect import ChatDialect
from praval.wire.vertex import embeddings as vertex_embeddings

__all__ = ["checks_before_embedding", "embedding_job", "speech_job", "transcription_job"]

_OWN_EMBEDDINGS = {
    "generate_content": gemini_embeddings.embedding_job,
    "cohere_chat": cohere_embeddings.embedding_job,
    "ollama_chat": ollama_embeddings.embedding_job,
    "converse": bedrock_embeddings.embedding_job,
}


def embedding_job(order: EmbeddingOrder, target: Target, dialect: ChatDialect) -> Job:
    """A job that gives one vector for each of the order's texts."""
    if target.like == "vertex":
        return vertex_embeddings.embedding_job(order)
    if write_job := _OWN_EMBEDDINGS.get(target.endpoint):
        return write_job(order)
    return openai_embeddings.embedding_job(order, dialect, knows_base64=target.table == "openai")


def checks_before_embedding(texts: Sequence[str], target: Target, window: int | None) -> Iterable[Job]:
    """Jobs to run first, each of which raises if the provider would silently cut one of the texts."""
    if target.endpoint == "generate_content" and target.like != "vertex" and window:
        return gemini_embeddings.length_checks(target.model, texts, window)
    return ()


def speech_job(order: SpeechOrder, target: Target, capabilities: Capabilities) -> Job:
    """A job that gives the audio and its media type."""
    if target.endpoint == "generate_content":
        in_text = "instructions" in capabilities.options_in_text
        return gemini_audio.speech_job(order, instructions_in_text=in_text)
    if capabilities.speech_by_chat:
        return openai_audio.speech_by_chat_job(order)
    return openai_audio.speech_job(order)
