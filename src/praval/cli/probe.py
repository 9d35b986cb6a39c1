"""`praval probe`."""

import asyncio
import json
import struct
import zlib
from contextlib import suppress
from typing import Any

import click

from praval import ContentPart, ModelMessage, ModelRuntime, Retry
from praval.cli.options import base_url_option, runtime_from
from praval.cli.terminal import note, write
from praval.errors import ConfigurationError, PravalError, ProviderError
from praval.providers.local_servers import facts_job
from praval.runtime.jobs import run_job
from praval.testing.prompts import COLOUR_SCHEMA, WEATHER_CALL, WEATHER_TOOL
from praval.wire.codec import Job, Outgoing

_TRIED = ("tools", "structured_output", "image_input")


@click.command("probe")
@click.argument("server")
@base_url_option
def command(server: str, base_url: str | None) -> None:
    """Try tools, schemas and images on a local model, and print a profile to opt in with.

    SERVER is provider:model, a provider such as ollama, or a URL. Findings go to standard error, so the
    output can be appended to a config file.
    """
    if "://" in server:
        server, base_url = "", server
    asyncio.run(_probe(*server.partition(":")[::2], base_url))


def _runtime(provider: str, model: str, base_url: str | None) -> ModelRuntime:
    runtime = runtime_from(f"{provider}:{model or '-'}", base_url, None, _TRIED, retry=Retry(attempts=1))
    if runtime.explain().target.local_preset in (None, "embedded"):
        raise ConfigurationError(f"{provider} is not a local server. For its models, use `praval explain`.")
    return runtime


async def _ask(runtime: ModelRuntime, job: Job) -> Any:
    return await run_job(runtime.assembly.setup, runtime.assembly.route, job)


async def _probe(provider: str, model: str, base_url: str | None) -> None:
    provider = provider or await _identify(base_url)
    if not model:
        async with _runtime(provider, "", base_url) as runtime:
            models = await _ask(
                runtime, Job(Outgoing("^/v1/models", None), lambda d, _: [m["id"] for m in d["data"]])
            )
        if len(models) != 1:
            raise ConfigurationError(
                f"Name one model as {provider}:MODEL. The server has: {', '.join(models)}."
            )
        model = models[0].removesuffix(":latest")

    async with _runtime(provider, model, base_url) as runtime:
        plain = await runtime.ainvoke("What colour is this?", max_output_tokens=1)
        facts = {}
        if job := facts_job(runtime.explain().target):
            with suppress(ProviderError):
                facts = {
                    name: value for name, value in (await _ask(runtime, job)).items() if value is not None
                }
        note(f"{provider}:{model} answers. The server reports: {facts or 'nothing'}")
        found = {"provider": provider, "model": model, "source": "praval probe", **facts}
        for name in _TRIED:
            try:
                failure = await _try(name, runtime, plain.usage.input_tokens)
            except PravalError as error:
                failure = str(error)
            found[name] = failure is None
            note(f"{name}: {'works' if failure is None else f'no. {failure}'}")
    write("\n[[profile]]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in found.items()))


async def _identify(base_url: str | None) -> str:
    async with _runtime("openai-compatible", "", base_url) as runtime:
        for provider, path, key in (
            ("ollama", "^/api/version", "version"),
            ("llama-cpp", "^/props", "chat_template"),
        ):
            try:
                if key in await _ask(runtime, Job(Outgoing(path, None), lambda data, _: dict(data))):
                    return provider
            except ProviderError as error:
                if error.status is None:
                    raise
    return "openai-compatible"


async def _try(capability: str, runtime: ModelRuntime, plain_tokens: int) -> str | None:
    """Why the capability does not work, or `None` if it does."""
    if capability == "tools":
        answer = await runtime.ainvoke(
            WEATHER_CALL, tools=[WEATHER_TOOL], temperature=0, max_output_tokens=1000
        )
        return None if answer.tool_calls else "The model made no call."
    if capability == "structured_output":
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
    question = ModelMessage(role="user", content=["What colour is this?", ContentPart.image(_red_square())])
    answer = await runtime.ainvoke([question], temperature=0, max_output_tokens=1000)
    seen = (
        "red" in answer.content.lower().replace(".", " ").split()
        or answer.usage.input_tokens > plain_tokens + 15
    )
    return None if seen else "The model answered without the image."


def _red_square(side: int = 64) -> bytes:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * side) * side)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")
