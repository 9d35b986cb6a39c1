"""Ask a local server what it can do, where it would otherwise drop input and answer all the same."""

from typing import Any
from urllib.parse import quote

from praval.errors import CapabilityError
from praval.models import ModelMessage
from praval.profiles import Target
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Job, Outgoing
from praval.wire.turn import Turn

_CURES = {
    "tools": "Start the server with a chat template that has tools (--chat-template-file)",
    "image_input": "Load a vision model",
    "audio_input": "Load a model that hears audio",
}

MODELS_JOB = Job(Outgoing("^/v1/models", None), lambda listing, _: [model["id"] for model in listing["data"]])
"""Its result is the names of the server's models."""
IDENTIFYING_JOBS = {
    "ollama": Job(Outgoing("^/api/version", None), lambda reply, _: "version" in dict(reply)),
    "llama-cpp": Job(Outgoing("^/props", None), lambda reply, _: "chat_template" in dict(reply)),
}
"""The result of each says whether the server is that provider."""


def facts_job(target: Target) -> Job | None:
    """Its result holds the capabilities that the server reports, by our names."""
    if target.local_preset == "ollama":
        return Job(Outgoing("/show", {"model": target.model}), _ollama_facts)
    if target.local_preset == "llama-cpp":
        return Job(Outgoing(f"^/props?model={quote(target.model, safe='')}", None), _llama_facts)
    return None


def check_for(target: Target, checked: CheckedRequest) -> Job | None:
    """A job that raises if the server would ignore part of this request.

    Its answer is never remembered, since the server may be restarted with another model.
    """
    if target.local_preset not in ("ollama", "llama-cpp"):
        return None
    needs = {need for found in checked.dialogue.map(_media_needs) for need in found}
    if checked.request.tools and target.local_preset == "llama-cpp":  # Ollama refuses tools by itself.
        needs.add("tools")
    job = facts_job(target) if needs else None
    if job is None:
        return None

    def verify(data: Any, turn: Turn) -> None:
        facts = job.read(data, turn)
        if missing := sorted(need for need in needs if facts.get(need) is False):
            raise CapabilityError(
                f"The server says that {target} has no {need}, and would not use that part of the request. "
                f"{_CURES[need]}, or leave it out."
                for need in missing
            )

    return Job(job.outgoing, verify)


def _media_needs(messages: list[ModelMessage]) -> set[str]:
    return {f"{part.type}_input" for message in messages for part in message.media}


def _ollama_facts(shown: Any, turn: Turn) -> dict[str, Any]:
    listed = shown["capabilities"]
    lines = shown.get("parameters", "").splitlines()
    settings = dict(line.split(None, 1) for line in lines if " " in line)
    return {
        "tools": "tools" in listed,
        "image_input": "vision" in listed,
        "reasoning": "thinking" in listed,
        "context_window": int(settings["num_ctx"]) if "num_ctx" in settings else None,
    }


def _llama_facts(props: Any, turn: Turn) -> dict[str, Any]:
    modalities = props.get("modalities") or {}
    return {
        "tools": (props.get("chat_template_caps") or {}).get("supports_tools"),
        "image_input": modalities.get("vision"),
        "audio_input": modalities.get("audio"),
        "context_window": (props.get("default_generation_settings") or {}).get("n_ctx") or None,
    }
