"""What `pip install praval-runtime` brings, reckoned from the packages that are installed here."""

import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def base_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    waiting = [(line, "") for line in project["dependencies"]]
    seen = set()
    while waiting:
        line, extra = waiting.pop()
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        name = canonicalize_name(requirement.name)
        for wanted in {"", *requirement.extras}:
            if (name, wanted) not in seen:
                seen.add((name, wanted))
                waiting += [(needed, wanted) for needed in distribution(name).requires or ()]
    return {name for name, _ in seen}


@pytest.mark.slow
def test_a_base_install_has_at_most_45_packages_and_60_mb():
    names = base_dependencies()
    paths = [file.locate() for name in names for file in distribution(name).files]
    paths += (ROOT / "src" / "praval").rglob("*")
    size = sum(path.stat().st_size for path in paths if path.is_file() and path.suffix != ".pyc")
    assert {"rich", "pygments"} <= names and len({*names, "praval-runtime"}) <= 45
    assert size <= 60 * 10**6
