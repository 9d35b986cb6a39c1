"""The models that each strict mock is asked for: at least one of each family that has rules of its own."""

_OPENAI = (
    *("gpt-6.2-sol", "gpt-6-luna", "gpt-6.3-astra", "gpt-6-sol", "gpt-5.6-terra", "gpt-5.5", "gpt-5.4"),
    *("gpt-5.4-mini", "gpt-5.2", "gpt-5.1", "gpt-5-mini", "gpt-4.1", "gpt-4o"),
)
_OPEN_WEIGHTS = (
    *("Qwen/Qwen3.5-9B", "mistralai/Ministral-3-8B-Instruct-2512", "meta-llama/Llama-3.1-8B-Instruct"),
    *("google/gemma-3-12b-it", "HuggingFaceTB/SmolLM3-3B"),
)
MODELS = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "azure": _OPENAI,
    "azure-responses": _OPENAI,
    "anthropic": (
        *("claude-sonnet-5-6", "claude-opus-5-6", "claude-opus-5-5", "claude-sonnet-5-5", "claude-haiku-5-5"),
        *("claude-fable-5-2", "claude-fable-5", "claude-mythos-5-1", "claude-opus-5", "claude-sonnet-5"),
        *("claude-opus-4-8", "claude-opus-4-7", "claude-sonnet-4-6", "claude-opus-4-5", "claude-haiku-4-5"),
    ),
    "gemini": (
        *("gemini-4-hydrogen", "gemini-4-carbon", "gemini-4-argon", "gemini-helium", "gemini-3.8-flash"),
        *("gemini-3.7-flash", "gemini-3.6-flash", "gemini-3.5-flash", "gemini-3.5-flash-lite"),
        *("gemini-3.1-pro-preview", "gemini-3-pro-preview", "gemini-3-flash-preview"),
        *("gemini-2.5-pro", "gemini-2.5-flash", "gemini-2.5-flash-lite"),
    ),
    "cohere": (
        *("command-a-plus-05-2026", "command-a-03-2025", "command-a-reasoning-08-2025"),
        "command-r7b-12-2024",
    ),
    "groq": ("openai/gpt-oss-120b", "qwen/qwen3-32b", "qwen/qwen3.8-27b", "llama-3.3-70b-versatile"),
    "openrouter": (
        *("openai/gpt-5.4", "anthropic/claude-sonnet-5-6", "google/gemini-3.8-flash"),
        *("openai/gpt-oss-120b", "qwen/qwen3-32b"),
    ),
    "deepseek": ("deepseek-flash", "deepseek-v4-pro", "deepseek-reasoner", "deepseek-chat"),
    "mistral": (
        *("mistral-medium-latest", "mistral-small-latest", "mistral-large-latest"),
        *("magistral-medium-latest", "codestral-latest", "zai-glm-5-3"),
    ),
    "cerebras": ("gpt-oss-120b", "zai-glm-4.7", "kimi-k3"),
    "together": ("deepseek-ai/DeepSeek-V4-Pro", "openai/gpt-oss-120b", "Qwen/Qwen3.5-9B"),
    "xai": ("grok-4.7", "grok-4.6", "grok-4.3", "grok-4.20-0309-non-reasoning"),
    "ollama": ("qwen3.5:9b", "llama3.1:8b", "gpt-oss:20b"),
    "vllm": _OPEN_WEIGHTS,
    "llama-cpp": _OPEN_WEIGHTS,
    "lmstudio": _OPEN_WEIGHTS,
    "bedrock": (
        *("global.anthropic.claude-sonnet-5-6", "us.amazon.nova-2-lite-v1:0", "openai.gpt-oss-120b-1:0"),
        *("us.anthropic.claude-haiku-4-5-20251001-v1:0", "us.meta.llama4-scout-17b-instruct-v1:0"),
        *("us.anthropic.claude-sonnet-4-6", "us.mistral.pixtral-large-2502-v1:0", "qwen.qwen3-32b-v1:0"),
        *("us.anthropic.claude-fable-5", "global.openai.gpt-6.2-sol", "us.amazon.nova-pro-v1:0"),
        "us.writer.palmyra-x5-v1:0",
    ),
}
_LOCAL = ("ollama", "vllm", "llama-cpp", "lmstudio")


def names(service):
    return [f"{service}:{model}" for model in MODELS[service]]


def pick(service, number):
    """Each of the service's models in turn, as the number grows."""
    return names(service)[number % len(MODELS[service])]


def has_tools(name):
    """Gemma 3's template has no place for a call or a result."""
    return "gemma-3" not in name


def always_takes_tools(name):
    """On Chat Completions, OpenAI's newer models take none while they reason."""
    service, _, model = name.partition(":")
    if service in ("openai-chat", "azure") and model.startswith(("gpt-5.4", "gpt-5.5", "gpt-5.6", "gpt-6")):
        return False
    return has_tools(name)


def opted_in(name):
    """What the user of a local server would say that it can do."""
    if name.partition(":")[0] not in _LOCAL:
        return None
    return {
        "tools": has_tools(name),
        "structured_output": True,
        "reasoning": True,
        "image_input": "llama-3" not in name.lower(),
    }
