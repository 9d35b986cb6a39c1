"""The project, the location and the addresses of Vertex."""

import re
from urllib.parse import SplitResult

from praval.errors import ConfigurationError
from praval.providers.clouds.options import GOOGLE_LOCATION, GOOGLE_PROJECT, GoogleCloud, require_form
from praval.providers.clouds.place import Place
from praval.providers.pasted import variable
from praval.providers.services import Service

UNKNOWN_PROJECT = "/projects/-/"
"""Stands in an address until the credentials have said which project is theirs."""
NO_PROJECT = "No Google Cloud project is set. Set GOOGLE_CLOUD_PROJECT, or pass cloud=GoogleCloud(project=)."

_HOST = re.compile(
    rf"(?:(?P<region>{GOOGLE_LOCATION})-)?aiplatform(?:\.(?P<multi_region>us|eu)\.rep)?\.googleapis\.com"
)
_PATH = re.compile(
    r"(?P<prefix>.*?)(?P<version>/v\d\w*)?"
    r"(?:/projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+))?(?:/publishers/.*)?"
)
_PROJECT_VARIABLES: tuple[str, ...] = ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
_LOCATION_VARIABLES: tuple[str, ...] = ("GOOGLE_CLOUD_LOCATION",)


def place_on_google(service: Service, cloud: GoogleCloud, url: SplitResult | None) -> Place:
    """`url` is the address that was given or configured, if one was."""
    path = _PATH.fullmatch(url.path.rstrip("/") if url else "")
    assert path is not None  # Its prefix takes whatever the rest does not.
    own = _HOST.fullmatch(url.hostname or "") if url else None
    location_of_host = (own["region"] or own["multi_region"]) if own else None

    is_claude = service.protocol == "messages"
    project_variables = _PROJECT_VARIABLES
    location_variables = _LOCATION_VARIABLES
    if is_claude:
        project_variables = ("ANTHROPIC_VERTEX_PROJECT_ID", *project_variables)
        location_variables = ("CLOUD_ML_REGION", *location_variables)
    project = _named("project", cloud.project, path["project"])
    project = project or _in_environment(project_variables, GOOGLE_PROJECT, "my-project")
    location = _named("location", cloud.location, path["location"] or location_of_host)
    location = location or _in_environment(location_variables, GOOGLE_LOCATION, "us-central1") or "global"

    version = "/v1" if is_claude else path["version"] or "/v1beta1"
    scope = f"/projects/{project}/" if project else UNKNOWN_PROJECT
    root = f"{path['prefix']}{version}{scope}locations/{location}{service.root_by_model}"
    if url is None:
        return Place(f"https://{_usual_host(location)}", root, True)
    return Place("", root, is_the_clouds_own=bool(own) and url.scheme == "https")


def in_project(url: str, project: str | None) -> str:
    """A gateway, and Vertex itself for an API key, chooses the project of a path that names none."""
    if project:
        return url.replace(UNKNOWN_PROJECT, f"/projects/{project}/", 1)
    return re.sub(f"{UNKNOWN_PROJECT}locations/[^/]+", "", url, count=1)


def _named(what: str, as_option: str | None, in_url: str | None) -> str | None:
    if as_option and in_url and as_option != in_url:
        raise ConfigurationError(f"The base URL and cloud= each name another {what}. Remove one of them.")
    return as_option or in_url


def _in_environment(names: tuple[str, ...], pattern: str, example: str) -> str | None:
    for name in names:
        if value := variable(name):
            require_form(value, pattern, name, example)
            return value
    return None


def _usual_host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"
