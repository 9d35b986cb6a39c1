"""Which cloud a provider is in, and where that serves its model."""

from urllib.parse import SplitResult

from praval.errors import ConfigurationError
from praval.providers.clouds.aws_places import place_on_aws
from praval.providers.clouds.google_places import place_on_google
from praval.providers.clouds.options import AWS, Cloud, Entra, GoogleCloud
from praval.providers.clouds.place import Place
from praval.providers.services import AZURES_HOSTS, Service

_PROVIDER_IN = {AWS: "bedrock", GoogleCloud: "vertex", Entra: "azure"}


def place_of(name: str, service: Service, cloud: object, url: SplitResult | None) -> Place | None:
    """`None` for a provider whose address does not depend on a cloud's options."""
    _require_fitting(name, service, cloud, url)
    if service.cloud is AWS:
        return place_on_aws(service, cloud if isinstance(cloud, AWS) else AWS(), url)
    if service.cloud is GoogleCloud:
        return place_on_google(service, cloud if isinstance(cloud, GoogleCloud) else GoogleCloud(), url)
    return None


def is_on_azure(url: SplitResult) -> bool:
    return url.scheme == "https" and (url.hostname or "").endswith(AZURES_HOSTS)


def _require_fitting(name: str, service: Service, cloud: object, url: SplitResult | None) -> None:
    if cloud is None or type(cloud) is service.cloud:
        return
    if not isinstance(cloud, Cloud):
        raise ConfigurationError(
            f"cloud must be AWS(...), GoogleCloud(...) or Entra(...), not {type(cloud).__name__}."
        )
    if isinstance(cloud, Entra) and service.protocol == "messages" and service.cloud is None:
        if url is None or f".{url.hostname}".endswith(".anthropic.com"):
            raise ConfigurationError(
                "Entra signs in to Claude on Azure. Pass base_url='https://<resource>.services.ai.azure.com/"
                "anthropic'."
            )
        return
    cure = f"Remove it, or use the provider {_PROVIDER_IN[type(cloud)]}."
    if service.cloud:
        cure = f"Pass {service.cloud.__name__}(...)."
    raise ConfigurationError(f"cloud={type(cloud).__name__}(...) cannot apply to {name}. {cure}")
