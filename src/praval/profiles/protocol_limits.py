"""What a protocol has no way to ask for, whatever a profile says of the model."""

from praval.profiles.resolution import Target

_LACKS = {
    "responses": ("web_fetch", "cite_documents"),
    "chat": ("file_search", "cite_documents"),
    "messages": ("file_search", "image_generation", "logprobs"),
    "generate_content": ("cite_documents",),
    "converse": ("web_fetch", "file_search", "image_generation", "logprobs"),
    "cohere_chat": ("web_search", "web_fetch", "code_execution", "file_search", "image_generation"),
    "ollama_chat": (
        *("web_search", "web_fetch", "code_execution", "file_search", "image_generation"),
        "cite_documents",
    ),
}


def cannot_ask(target: Target, feature: str) -> bool:
    """`feature` is the name of a hosted tool, `logprobs` or `cite_documents`."""
    return feature in _LACKS.get(target.endpoint or "", ())
