"""The one contract suite, over our adapters, a fake SDK and the vendors' real SDKs."""

import json
from types import SimpleNamespace

import anyio
import httpx
import pytest
import respx

from praval import ModelRuntime, Retry
from praval.testing import ScriptedProvider
from praval.testing.contract import API_KEY, AdapterContract
from tests.support.sdk_adapters import AnthropicSdk, OpenAISdk
from tests.support.speakers import render, say

ONCE = Retry(attempts=1)
OPTED_IN = {"tools": True, "structured_output": True}


class TestOurAdaptersOverSockets(AdapterContract):
    @pytest.fixture
    def make_runtime(self, server, connect, any_model):
        return lambda *replies: (
            server.queue(*map(say, replies)) and connect(any_model, api_key=API_KEY, retry=ONCE)
        )


class TestBedrock(AdapterContract):
    @pytest.fixture(params=["us.anthropic.claude-sonnet-4-6", "qwen.qwen3-32b-v1:0"])
    def make_runtime(self, server, connect, request):
        def make(*replies):
            server.queue(*map(say, replies))
            return connect(f"bedrock:{request.param}", api_key=API_KEY, retry=ONCE)

        return make


class TestOurAdaptersThroughRespx(AdapterContract):
    @pytest.fixture
    def make_runtime(self, any_model):
        def make(*replies):
            waiting, router = iter(replies), respx.Router()

            def answer(request):
                response = render(next(waiting), request.url.path, json.loads(request.content))
                return httpx.Response(response.status, stream=Paced(response.chunks))

            router.post().mock(side_effect=answer)
            client = httpx.AsyncClient(transport=httpx.MockTransport(router.async_handler), trust_env=False)
            return ModelRuntime(
                any_model, api_key=API_KEY, http_client=client, retry=ONCE, capabilities=OPTED_IN
            )

        return make


class Paced(httpx.AsyncByteStream):
    def __init__(self, chunks):
        self._chunks = chunks

    async def __aiter__(self):
        for chunk in self._chunks:
            if isinstance(chunk, bytes):
                yield chunk
            else:
                await anyio.sleep(chunk)


class TestScriptedProvider(AdapterContract):
    @pytest.fixture
    def make_runtime(self):
        return lambda *replies: ModelRuntime(ScriptedProvider(*replies), api_key=API_KEY, retry=ONCE)


class Loose(SimpleNamespace):
    def __getattr__(self, name):
        return None


class FakeSdk:
    """The shape of the openai SDK, with no HTTP."""

    api_key = API_KEY

    def __init__(self, replies):
        self._replies = iter(replies)
        self.chat = SimpleNamespace(completions=self)

    def create(self, **arguments):
        reply = next(self._replies)
        if reply.status >= 400:
            error = RuntimeError(reply.text)
            error.status_code = reply.status
            raise error
        chunks = render(reply, "/chat/completions", arguments).chunks
        body = b"".join(chunk for chunk in chunks if isinstance(chunk, bytes))
        values = [
            json.loads(line.removeprefix(b"data: "), object_hook=lambda d: Loose(**d))
            for line in body.splitlines()
            if b"{" in line
        ]
        return values if arguments.get("stream") else values[0]


class TestFakeSdk(AdapterContract):
    @pytest.fixture
    def make_runtime(self):
        return lambda *replies: ModelRuntime(OpenAISdk(FakeSdk(replies)), retry=ONCE)


class TestRealSdks(AdapterContract):
    @pytest.fixture(params=["openai", "anthropic"])
    def make_runtime(self, request, server):
        sdk = pytest.importorskip(request.param)
        adapter, kind = (
            (OpenAISdk, sdk.OpenAI) if request.param == "openai" else (AnthropicSdk, sdk.Anthropic)
        )
        with kind(base_url=server.url, api_key=API_KEY, max_retries=0) as client:
            yield (
                lambda *replies: (
                    server.queue(*map(say, replies)) and ModelRuntime(adapter(client), retry=ONCE)
                )
            )


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_suite_catches_a_yield_inside_a_scope():
    class Careless:
        async def astream(self, request):
            with anyio.move_on_after(10):
                yield "Hello"

    with pytest.raises(RuntimeError, match="cancel scope"):
        await AdapterContract().test_nothing_stays_open_across_a_yield(lambda *_: ModelRuntime(Careless()))
