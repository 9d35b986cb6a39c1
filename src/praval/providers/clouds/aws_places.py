"""The region and the addresses of Bedrock."""

import re
from urllib.parse import SplitResult

from praval.errors import ConfigurationError
from praval.providers.clouds.options import AWS, AWS_REGION, require_form
from praval.providers.clouds.place import Place
from praval.providers.pasted import variable
from praval.providers.services import Service
from praval.wire.paths import PROTOCOL_PATHS

# Customers run servers under amazonaws.com too, so the whole name must match.
_HOST = re.compile(
    rf"(?:vpce-[a-z0-9-]+\.)?bedrock-(?P<api>runtime|mantle)(?:-fips)?\.(?P<region>{AWS_REGION})"
    r"\.(?:(?:vpce\.)?amazonaws\.(?:com|com\.cn|eu)|api\.aws)"
)
_DOMAIN_OF_PARTITION = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
_CONVERSE_OPERATION = "|".join(PROTOCOL_PATHS["converse"].operations)
_MANTLE_ROOT = r"(/anthropic|/openai|(/anthropic|/openai)?/v1(/messages|/responses|/chat/completions)?)$"


def place_on_aws(service: Service, cloud: AWS, url: SplitResult | None) -> Place:
    """`url` is the address that was given or configured, if one was."""
    if url is None:
        return Place(f"https://{_usual_host(service, region_for(cloud, ''))}", service.root_by_model, True)
    own = _HOST.fullmatch(url.hostname or "")
    if own and cloud.region not in (None, own["region"]):
        raise ConfigurationError(
            f"The base URL is in {own['region']}, and cloud= names {cloud.region}. Remove one of them."
        )
    pasted_end = _CONVERSE_OPERATION if service.protocol == "converse" else _MANTLE_ROOT
    prefix = re.sub(pasted_end, "", url.path.rstrip("/"))
    root = service.root_by_model
    if own and own["api"] == "runtime" and root == "/v1":
        root = "/openai/v1"  # That host has the open models under this path too.
    return Place("", prefix + root, is_the_clouds_own=bool(own) and url.scheme == "https")


def signing_name(service: Service, host: str) -> str:
    """The name of the service in a signature."""
    own = _HOST.fullmatch(host)
    is_mantle = own["api"] == "mantle" if own else service.protocol != "converse"
    return "bedrock-mantle" if is_mantle else "bedrock"


def region_for(cloud: AWS, host: str) -> str:
    if own := _HOST.fullmatch(host):
        return own["region"]
    region = cloud.region or _region_of(cloud.session) or _region_of_this_machine(cloud.profile)
    if not region:
        raise ConfigurationError(
            "No AWS region is set. Set AWS_REGION, give your AWS profile a region (which is read with the "
            "extra `aws`), or pass cloud=AWS(region='us-east-1')."
        )
    require_form(region, AWS_REGION, "The AWS region", "us-east-1")
    return region


def _region_of(session: object) -> str | None:
    region: str | None = getattr(session, "region_name", None)  # This is boto3's name for it.
    if hasattr(session, "get_config_variable"):
        region = session.get_config_variable("region")
    return region


def _region_of_this_machine(profile: str | None) -> str | None:
    if region := variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"):
        return region
    try:
        from praval.providers.clouds.on_botocore import region_in_profile
    except ImportError:
        return None
    return region_in_profile(profile)


def _usual_host(service: Service, region: str) -> str:
    wants_fips = variable("AWS_USE_FIPS_ENDPOINT").lower() == "true"
    if service.protocol == "converse":
        name = "bedrock-runtime-fips" if wants_fips else "bedrock-runtime"
        domain = _DOMAIN_OF_PARTITION.get(region.partition("-")[0], "amazonaws.com")
        return f"{name}.{region}.{domain}"
    if wants_fips:
        raise ConfigurationError(
            "AWS_USE_FIPS_ENDPOINT is set, and Praval knows no such address of bedrock-mantle. Use the "
            "provider bedrock, or pass base_url."
        )
    return f"bedrock-mantle.{region}.api.aws"
