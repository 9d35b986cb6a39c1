"""`praval probe`."""

import asyncio
import json
import struct
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import click

from praval import ContentPart, ModelMessage, ModelRuntime, Retry
from praval.cli.options import base_url_option, runtime_from
from praval.cli.terminal import note, write
from praval.errors import ConfigurationError, PravalError, ProviderError
from praval.providers.attempt import Tally
from praval.providers.prepared import JobRequest
from praval.runtime.jobs import result_of
from praval.testing.prompts import COLOUR_SCHEMA, WEATHER_CALL, WEATHER_TOOL
from praval.wire import local_servers
from praval.wire.codec import Job

_TRIED = ("tools", "structured_output", "image_input")
_FEWEST_TOKENS_OF_AN_IMAGE = 15


@click.command("probe")
@click.argument("server")
@base_url_option
def command(server: str, base_url: str | None) -> None:
    """Try tools, schemas and images on a local model, and print a profile to opt in with.

    SERVER is provider:model, a provider such as ollama, or a URL. Findings go to standard error, so the
    output can be appended to a config file.
    """
    if "://" in server:
        base_url = server
        server = ""
    provider, _, model = server.partition(":")
    asyncio.run(_probe(provider, model, base_url))


def _runtime(provider: str, model: str, base_url: str | None) -> ModelRuntime:
    runtime = runtime_from(f"{provider}:{model or '-'}", base_url, None, _TRIED, retry=Retry(attempts=1))
    if runtime.explain().target.local_preset in (None, "embedded"):
        raise ConfigurationError(f"{provider} is not a local server. For its models, use `praval explain`.")
    return runtime


async def _ask(runtime: ModelRuntime, job: Job) -> Any:
    """Put a question about itself to the server."""
    return await result_of(runtime.assembly.route.adapter, JobRequest(job, "probe"), Tally())


async def _probe(provider: str, model: str, base_url: str | None) -> None:
    provider = provider or await _identify(base_url)
    model = model or await _only_model(provider, base_url)
    async with _runtime(provider, model, base_url) as runtime:
        plain = await runtime.ainvoke("What colour is this?", max_output_tokens=1)
        facts = await _reported_facts(runtime)
        note(f"{provider}:{model} answers. The server reports: {facts or 'nothing'}")
        found = {"provider": provider, "model": model, "source": "praval probe", **facts}
        trials: dict[str, Callable[[ModelRuntime], Awaitable[str | None]]] = {
            "tools": _try_tools,
            "structured_output": _try_schema,
            "image_input": partial(_try_image, tokens_without_it=plain.usage.input_tokens),
        }
        for name, trial in trials.items():
            try:
                failure = await trial(runtime)
            except PravalError as error:
                failure = str(error)
            found[name] = failure is None
            note(f"{name}: works" if failure is None else f"{name}: no. {failure}")
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in found.items()]
    write("\n[[profile]]\n" + "".join(lines))


async def _identify(base_url: str | None) -> str:
    """The provider that a URL belongs to, by the paths that only it serves."""
    async with _runtime("openai-compatible", "", base_url) as runtime:
        for provider, job in local_servers.IDENTIFYING_JOBS.items():
            try:
                if await _ask(runtime, job):
                    return provider
            except ProviderError as error:
                if error.status is None:
                    raise  # Nothing answers there at all.
    return "openai-compatible"


async def _only_model(provider: str, base_url: str | None) -> str:
    async with _runtime(provider, "", base_url) as runtime:
        models: list[str] = await _ask(runtime, local_servers.MODELS_JOB)
    if len(models) != 1:
        raise ConfigurationError(f"Name one model as {provider}:MODEL. The server has: {', '.join(models)}.")
    return models[0].removesuffix(":latest")


async def _reported_facts(runtime: ModelRuntime) -> dict[str, Any]:
    job = local_servers.facts_job(runtime.explain().target)
    if job is None:
        return {}
    try:
        facts = await _ask(runtime, job)
    except ProviderError:
        return {}  # An older server does not say, and the trials will tell.
    return {name: value for name, value in facts.items() if value is not None}


# Each trial gives the reason why its capability does not work, or `None` if it does.


async def _try_tools(runtime: ModelRuntime) -> str | None:
    answer = await runtime.ainvoke(WEATHER_CALL, tools=[WEATHER_TOOL], temperature=0, max_output_tokens=1000)
    return None if answer.tool_calls else "The model made no call."


async def _try_schema(runtime: ModelRuntime) -> str | None:
    # The prompt alone must not be able to pass this, so it asks for something else.
    await runtime.ainvoke(
        "Say hello in plain words.",
        response_schema=COLOUR_SCHEMA,
        capabilities={"schema_in_prompt": False},
        temperature=0,
        max_reasks=0,
        max_output_tokens=1000,
    )
    return None


async def _try_image(runtime: ModelRuntime, *, tokens_without_it: int) -> str | None:
    question = ModelMessage(role="user", content=["What colour is this?", ContentPart.image(_red_square())])
    answer = await runtime.ainvoke([question], temperature=0, max_output_tokens=1000)
    names_the_colour = "red" in answer.content.lower().replace(".", " ").split()
    counted_the_image = answer.usage.input_tokens > tokens_without_it + _FEWEST_TOKENS_OF_AN_IMAGE
    return None if names_the_colour or counted_the_image else "The model answered without the image."


def _red_square(side: int = 64) -> bytes:
    """A PNG file."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)  # Eight bits each of red, green and blue.
    row = b"\0" + b"\xff\0\0" * side  # The first byte says that the row is not filtered.
    chunks = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(row * side)), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
