"""What a rule is, and how the rules of a service and model are found.

A target is a service, or "service:model" with `*` in the model. Case does not count.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property

from pydantic_core import to_json

_PROMPT_FIELDS = ("tools", "system", "systemInstruction", "instructions", "messages", "input", "contents")


@dataclass
class Sent:
    """One request. Without an `address` it is a recording, whose signatures cannot be verified."""

    service: str
    model: str
    body: dict
    headers: dict = field(default_factory=dict)
    address: str | None = None

    def get(self, path, default=None):
        """The field at a dotted path of the body."""
        value = self.body
        for key in path.split("."):
            if not isinstance(value, dict) or value.get(key) is None:
                return default
            value = value[key]
        return value

    @cached_property
    def prompt(self):
        """All that the model reads, in the order in which a provider's cache matches it."""
        return "".join(to_json(self.body[name]).decode() for name in _PROMPT_FIELDS if name in self.body)

    def model_is(self, *patterns):
        return any(fnmatchcase(self.model.lower(), pattern) for pattern in patterns)


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    targets: tuple[str, ...]
    source: str
    holds: Callable[[Sent], bool]


@dataclass(frozen=True)
class Setting:
    """The check that a field, where it is sent, has one of the `allowed` values."""

    path: str
    allowed: Container

    def __call__(self, sent):
        value = sent.get(self.path)
        return value is None or value in self.allowed


@dataclass(frozen=True)
class Between:
    low: float
    high: float = float("inf")

    def __contains__(self, number):
        return self.low <= number <= self.high


@dataclass(frozen=True)
class AtMost:
    items: int

    def __contains__(self, value):
        return isinstance(value, str) or len(value) <= self.items


NEVER = ()
RULES: list[Rule] = []


def rule(*targets):
    """Registers a function that is true of a valid request. Its docstring is the source."""

    def register(holds):
        module = holds.__module__.rpartition(".")[2]
        RULES.append(Rule(f"{module}.{holds.__name__}", targets, holds.__doc__, holds))
        return holds

    return register


def settings(source, *rows):
    """Registers rows of a target or a list of them, a field's path, and the values that it may have."""
    for given, path, allowed in rows:
        targets = (given,) if isinstance(given, str) else tuple(given)
        RULES.append(Rule(f"{path} on {targets[0]}", targets, source, Setting(path, allowed)))


def models(services, *patterns):
    """The targets of these models on one service or on several."""
    services = [services] if isinstance(services, str) else services
    return [f"{service}:{pattern}" for service in services for pattern in patterns]


@cache
def rules_for(service, model):
    name = f"{service}:{model}".lower()

    def applies(target):
        return target == service or fnmatchcase(name, target)

    return [each for each in RULES if any(map(applies, each.targets))]


def broken_rules(sent):
    return [each.name for each in rules_for(sent.service, sent.model) if not each.holds(sent)]


def all_match(pattern, texts):
    return all(re.fullmatch(pattern, text) for text in texts)


def distinct(values):
    values = list(values)
    return len(set(values)) == len(values)


def media_type_of(url):
    """Of a data URL. Any other URL has none."""
    return url.removeprefix("data:").partition(";")[0] if url.startswith("data:") else None


def signature(*facts):
    """Stands for a service's signature: only the same facts give it again."""
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).digest()
    return base64.b64encode(digest[:12]).decode()
