"""The HTTP providers, as rows of data."""

from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from praval.providers.clouds.options import AWS, Cloud, Entra, GoogleCloud
from praval.wire.openai_chat.dialect import ChatDialect

ProtocolName = Literal[
    "chat", "responses", "messages", "generate_content", "cohere_chat", "ollama_chat", "converse"
]


class Service(NamedTuple):
    """One provider: its protocol, its table of profiles, and where its address and key are found."""

    protocol: ProtocolName
    """Its name, on which profiles select with their key `endpoint`."""
    table: str
    base_url: str | None
    key_env: tuple[str, ...] = ()
    base_url_env: str | None = None
    key_hosts: tuple[str, ...] = ()
    """Hosts, besides that of the default and configured URL, that a key from the environment is meant for."""
    key_is_configured: bool = False
    """The user named `key_env` for this service, so its key goes even to a local server."""
    key_header: str = "authorization"
    bare_path: str = ""
    """Added to a base URL that has no path."""
    version_path: str = ""
    """Added to a base URL that names no version, as the vendor's SDK does."""
    header_env: tuple[tuple[str, str], ...] = ()
    """Each header with the environment variable that holds its value."""
    port_of_a_bare_host: int | None = None
    """Set if `base_url_env` may hold only a host or a port, as OLLAMA_HOST does."""
    dialect: ChatDialect = ChatDialect()
    cloud: type[Cloud] | None = None
    """What `cloud=` takes, if the provider is in a cloud whose SDK can sign in."""
    token_env: str | None = None
    """A variable with a bearer token, which is taken before those of `key_env`."""
    variants: tuple["Variant", ...] = ()
    """For a provider that speaks several protocols. The first that matches the model counts."""
    root_by_model: str = ""
    """What the root of the API ends in, as the model's variant has it."""

    @property
    def is_azure(self) -> bool:
        return self.cloud is Entra

    @property
    def local(self) -> bool:
        return self.table == "local"

    def for_model(self, model: str) -> "Service":
        """The provider as it serves this model."""
        for variant in self.variants:
            if fnmatchcase(model.lower(), variant.models):
                return self._replace(
                    protocol=variant.protocol,
                    table=variant.table,
                    root_by_model=variant.root,
                    base_url_env=None if self.base_url else variant.base_url_env,
                )
        return self


class Variant(NamedTuple):
    """How a cloud serves the models whose ids match a pattern."""

    models: str
    protocol: ProtocolName
    table: str
    root: str
    base_url_env: str


_OPENAI_CHAT = ChatDialect(max_tokens_field="max_completion_tokens", call_id_pattern=r".{1,40}")


def _openai(protocol: Literal["chat", "responses"]) -> Service:
    return Service(
        protocol,
        "openai",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        key_hosts=(".api.openai.com",),
        header_env=(("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")),
        dialect=_OPENAI_CHAT,
    )


def _azure(protocol: Literal["chat", "responses"]) -> Service:
    return Service(
        protocol,
        "openai",
        None,
        ("AZURE_OPENAI_API_KEY",),
        "AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        bare_path="/openai/v1",
        dialect=_OPENAI_CHAT,
        cloud=Entra,
        token_env="AZURE_OPENAI_AD_TOKEN",
    )


def _hosted(base_url: str, key_env: str, dialect: ChatDialect | None = None) -> Service:
    return Service("chat", "hosted", base_url, (key_env,), dialect=dialect or ChatDialect())


def _local(port: int | None) -> Service:
    base_url = f"http://127.0.0.1:{port}" if port else None
    return Service("chat", "local", base_url, bare_path="/v1")


_MANTLE_URL = "AWS_BEDROCK_BASE_URL"
_ON_MANTLE = (
    Variant("*anthropic.*", "messages", "anthropic", "/anthropic/v1", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"),
    Variant("*openai.gpt-oss-safeguard*", "chat", "bedrock-mantle", "/v1", _MANTLE_URL),
    Variant("*openai.gpt-oss*", "responses", "openai", "/v1", _MANTLE_URL),
    Variant("*openai.*", "responses", "openai", "/openai/v1", _MANTLE_URL),
    Variant("*xai.*", "chat", "bedrock-mantle", "/openai/v1", _MANTLE_URL),
    Variant("*google.gemma-4*", "chat", "bedrock-mantle", "/openai/v1", _MANTLE_URL),
    Variant("*", "chat", "bedrock-mantle", "/v1", _MANTLE_URL),
)
_ON_VERTEX = (
    Variant("claude*", "messages", "anthropic", "/publishers/anthropic", "ANTHROPIC_VERTEX_BASE_URL"),
    Variant("*", "generate_content", "gemini", "/publishers/google", "GOOGLE_VERTEX_BASE_URL"),
)

SERVICES = {
    "openai": _openai("responses"),
    "openai-chat": _openai("chat"),
    "anthropic": Service(
        "messages",
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        version_path="/v1",
    ),
    "gemini": Service(
        "generate_content",
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        key_header="x-goog-api-key",
        version_path="/v1beta",
    ),
    "cohere": Service(
        "cohere_chat",
        "cohere",
        "https://api.cohere.com",
        ("CO_API_KEY", "COHERE_API_KEY"),
        "CO_API_URL",
        version_path="/v2",
    ),
    "azure": _azure("chat"),
    "azure-responses": _azure("responses"),
    "groq": _hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "openrouter": _hosted(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", ChatDialect(reasoning_form="object")
    ),
    "deepseek": _hosted(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", ChatDialect(calls_need_reasoning=True)
    ),
    "mistral": _hosted(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        ChatDialect(
            seed_field="random_seed",
            asks_for_usage=False,
            dimensions_field="output_dimension",
        ),
    ),
    "cerebras": _hosted(
        "https://api.cerebras.ai/v1",
        "CEREBRAS_API_KEY",
        ChatDialect(max_tokens_field="max_completion_tokens"),
    ),
    "together": _hosted(
        "https://api.together.xyz/v1", "TOGETHER_API_KEY", ChatDialect(reasoning_form="switch")
    ),
    "xai": _hosted("https://api.x.ai/v1", "XAI_API_KEY"),
    "xai-responses": Service("responses", "hosted", "https://api.x.ai/v1", ("XAI_API_KEY",)),
    "bedrock": Service(
        "converse",
        "bedrock",
        None,
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        cloud=AWS,
    ),
    "bedrock-mantle": Service(
        "chat", "bedrock-mantle", None, ("AWS_BEARER_TOKEN_BEDROCK",), cloud=AWS, variants=_ON_MANTLE
    ),
    "vertex": Service("generate_content", "gemini", None, cloud=GoogleCloud, variants=_ON_VERTEX),
    "ollama": Service(
        "ollama_chat",
        "local",
        "http://127.0.0.1:11434",
        ("OLLAMA_API_KEY",),
        "OLLAMA_HOST",
        key_hosts=(".ollama.com",),
        port_of_a_bare_host=11434,
    ),
    "vllm": _local(8000),
    "llama-cpp": _local(8080),
    "lmstudio": _local(1234),
    "openai-compatible": _local(None),
}

AZURES_HOSTS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")


@lru_cache(maxsize=256)
def is_vendors_host(host: str) -> bool:
    """Whether a built-in provider itself answers there, and not a gateway."""
    vendors_urls = [
        service.base_url for service in SERVICES.values() if service.base_url and not service.local
    ]
    hosts = [f".{urlsplit(url).hostname}" for url in vendors_urls]
    return f".{host}".endswith((*hosts, *AZURES_HOSTS))
