"""The tests that every adapter must pass. They need pytest."""

import contextvars
import json
from collections.abc import Callable
from typing import Any

import anyio
import pytest

from praval.errors import AuthenticationError, IncompleteStreamError, RateLimitError
from praval.models import ModelEvent, ModelMessage, ModelResponse, ToolCall
from praval.runtime.model_runtime import ModelRuntime
from praval.testing.direct import DirectCaller
from praval.testing.prompts import COLOUR_SCHEMA, WEATHER_CALL, WEATHER_TOOL
from praval.testing.scripted import Reply

API_KEY = "contract-CANARY-key"
"""Give this to the adapter as its key."""

Caller = ModelRuntime | DirectCaller
MakeRuntime = Callable[..., Caller]

_HELLO = Reply("Hello, wörld 🍋!")
_LONG = Reply("Once upon a time " * 50, delay=0.02)
_STORY = "Tell me a long story."


@pytest.fixture(name="make_runtime")
def _call_directly(self: object, make_adapter: Callable[..., Any]) -> MakeRuntime:
    return lambda *replies: DirectCaller(make_adapter(*replies))


class AdapterContract:
    """Subclass this as `TestSomething`, and write one of two fixtures in the class.

    Either gives a function that takes `Reply`s, which your backend must then give in turn.

    - `make_runtime` returns a `ModelRuntime` around your adapter, with `Retry(attempts=1)`. Any kind of
      adapter can pass, since the runtime supplies `final`, typed errors and redaction.
    - `make_adapter` returns the adapter itself, whose `ainvoke` and `astream` are called directly. It must
      then supply those things too, as the adapters from `connect` do.

    For a real model, which cannot be told what to say, set `scripted = False`: the checks then hold to the
    protocol alone.

    Example:
        ```python
        class TestMine(AdapterContract):
            @pytest.fixture
            def make_runtime(self):
                return lambda *replies: ModelRuntime(Mine(fake_backend(replies)), retry=Retry(attempts=1))
        ```
    """

    pytestmark = pytest.mark.anyio
    scripted = True

    def __init_subclass__(cls) -> None:
        # A fixture of this base would hide a `make_runtime` that a module or a conftest.py defines.
        if hasattr(cls, "make_adapter") and not hasattr(cls, "make_runtime"):
            cls.make_runtime = _call_directly  # type: ignore[attr-defined]

    @pytest.fixture(params=["whole", "streamed"])
    def streamed(self, request: pytest.FixtureRequest) -> bool:
        return bool(request.param == "streamed")

    async def test_answer(self, make_runtime: MakeRuntime, streamed: bool) -> None:
        async with make_runtime(_HELLO) as runtime:
            response = await _answer(runtime, streamed, "Say hello.", max_output_tokens=40)
        assert response.content and response.finish_reason in ("stop", "length")
        assert [message.text for message in response.messages] == [response.content]
        if self.scripted:
            assert (response.content, response.finish_reason) == (_HELLO.text, "stop")
            assert (response.usage.input_tokens, response.usage.output_tokens) == (10, 5)
        assert response.usage.complete and response.usage.output_tokens > 0

    async def test_token_limit(self, make_runtime: MakeRuntime, streamed: bool) -> None:
        async with make_runtime(Reply("Once upon", finish_reason="length", output_tokens=2)) as runtime:
            response = await _answer(runtime, streamed, _STORY, max_output_tokens=2)
        assert response.finish_reason == "length"

    async def test_tool_call_and_its_result(self, make_runtime: MakeRuntime, streamed: bool) -> None:
        call = ToolCall(id="call00001", name="get_weather", arguments={"city": "Paris"})
        async with make_runtime(Reply(tool_calls=[call]), Reply("It is sunny.")) as runtime:
            _require(runtime, "tools")
            settings = {"tools": [WEATHER_TOOL], "max_output_tokens": 60}
            first = await _answer(runtime, streamed, WEATHER_CALL, **settings)
            [made] = first.tool_calls
            assert first.finish_reason == "tool_calls"
            assert (made.name, made.arguments) == (call.name, call.arguments)
            saved = [
                ModelMessage.model_validate_json(message.model_dump_json()) for message in first.messages
            ]
            result = ModelMessage(role="tool", tool_call_id=made.id, content="Sunny")
            second = await _answer(runtime, streamed, [*WEATHER_CALL, *saved, result], **settings)
        if self.scripted:
            assert second.content == "It is sunny."
        else:
            assert second.content or second.usage.output_tokens

    async def test_structured_output(self, make_runtime: MakeRuntime, streamed: bool) -> None:
        async with make_runtime(Reply('{"colour": "red"}')) as runtime:
            _require(runtime, "structured_output")
            settings = {"response_schema": COLOUR_SCHEMA, "max_output_tokens": 200, "max_reasks": 0}
            response = await _answer(runtime, streamed, "Name a colour.", **settings)
        # Parsing is a runtime's work.
        answer = json.loads(response.content) if isinstance(runtime, DirectCaller) else response.parsed
        assert answer in ({"colour": "red"}, {"colour": "green"})

    async def test_break_then_call_again(self, make_runtime: MakeRuntime) -> None:
        async with make_runtime(_LONG, _HELLO) as runtime:
            _require(runtime, "native_streaming")
            async for event in runtime.astream(_STORY):
                if event.type == "delta":
                    break
            assert (await _answer(runtime, True, "Say hello.", max_output_tokens=20)).content

    async def test_cancel_then_call_again(self, make_runtime: MakeRuntime) -> None:
        async with make_runtime(_LONG, _HELLO) as runtime:
            _require(runtime, "native_streaming")
            with anyio.CancelScope() as scope:
                async for event in runtime.astream(_STORY):
                    if event.type == "delta":
                        scope.cancel()
            assert scope.cancelled_caught
            assert (await _answer(runtime, True, "Say hello.", max_output_tokens=20)).content

    async def test_nothing_stays_open_across_a_yield(self, make_runtime: MakeRuntime) -> None:
        async with make_runtime(_HELLO) as runtime:
            _require(runtime, "native_streaming")
            stream = runtime.astream("Say hello.", max_output_tokens=20)
            before = dict(contextvars.copy_context())
            kind = ""
            while kind != "final":
                # Leaving this scope fails if the adapter has left one of its own open inside it.
                with anyio.CancelScope():
                    kind = (await anext(stream)).type
                changed = [
                    var.name for var, value in contextvars.copy_context().items() if before.get(var) != value
                ]
                assert "current_context" not in changed, "a span is current across a yield"
            await stream.aclose()

    async def test_cut_stream(self, make_runtime: MakeRuntime) -> None:
        self._require_script()
        async with make_runtime(Reply("The total is", cut=True)) as runtime:
            _require(runtime, "native_streaming")
            with pytest.raises(IncompleteStreamError) as raised:
                await _answer(runtime, True, "Add these up.")
        assert raised.value.partial and raised.value.partial.content == "The total is"

    async def test_rate_limit(self, make_runtime: MakeRuntime, streamed: bool) -> None:
        self._require_script()
        async with make_runtime(Reply("Slow down", status=429), _HELLO) as runtime:
            with pytest.raises(RateLimitError) as raised:  # An adapter that retries by itself would succeed.
                await _answer(runtime, streamed, "Say hello.")
        assert raised.value.status == 429

    async def test_key_is_redacted(self, make_runtime: MakeRuntime, streamed: bool) -> None:
        self._require_script()
        async with make_runtime(Reply(f"The key {API_KEY} is wrong", status=401)) as runtime:
            with pytest.raises(AuthenticationError) as raised:
                await _answer(runtime, streamed, "Say hello.")
        error = raised.value
        assert API_KEY not in f"{error!r} {vars(error)} {error.__cause__!r} {error.__context__!r}"

    def _require_script(self) -> None:
        if not self.scripted:
            pytest.skip("a real model cannot be told to fail")


def _require(runtime: Caller, capability: str) -> None:
    if not getattr(runtime.capabilities, capability):
        pytest.skip(f"the adapter does not claim {capability}")


async def _answer(runtime: Caller, streamed: bool, prompt: Any, **fields: Any) -> ModelResponse:
    """The response, from a stream whose events agree with it if `streamed`."""
    capabilities = runtime.capabilities
    if "temperature" not in capabilities.refused_parameters + capabilities.ignored_parameters:
        fields["temperature"] = 0
    if not streamed:
        return await runtime.ainvoke(prompt, **fields)
    _require(runtime, "native_streaming")
    events: list[ModelEvent] = [event async for event in runtime.astream(prompt, **fields)]
    kinds = [event.type for event in events]
    last = events[-1]
    if isinstance(runtime, ModelRuntime):
        assert kinds[0] == "start" and kinds.count("start") == 1
    assert last.type == "final" and kinds.count("final") == 1
    assert "".join(event.delta for event in events if event.type == "delta") == last.response.content
    assert [event.tool_call for event in events if event.type == "tool_call"] == last.response.tool_calls
    return last.response
