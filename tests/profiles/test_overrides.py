"""An opt-in or a price is for the model that it was given for."""

from decimal import Decimal

import pytest

from praval import Agent, ModelRuntime, Price, Retry, errors
from praval.profiles import Capabilities
from praval.testing import Reply
from tests.support.speakers import say
from tests.tools.test_tools import add

ONCE = Retry(attempts=1)


@pytest.fixture(params=["runtime", "call", "agent", "agent on a runtime", "turn"])
def ask(request, via, server):
    """Asks a model that is down, with the override given in one of the places that take it."""
    server.default = say(Reply(status=503))

    def ask(spare, capabilities, **fields):
        options = {"base_url": server.url, "retry": ONCE, "fallbacks": [spare]}
        override = {"capabilities": capabilities}
        place = request.param
        if place == "agent":
            with Agent("clerk", "vllm:first", **options, **override) as agent:
                return via.call(agent, "generate", "Hi", **fields)
        with ModelRuntime("vllm:first", **options, **(override if place == "runtime" else {})) as runtime:
            fields |= override if place in ("call", "turn") else {}
            if place in ("runtime", "call"):
                return via.invoke(runtime, **fields)
            agent = Agent("clerk", runtime, **({} if place == "turn" else override))
            return via.call(agent, "generate", "Hi", **fields)

    return ask


def test_opt_in_and_price_stay_with_the_first_model(ask, new_server):
    other = new_server().queue(say("Fine"))
    with ModelRuntime("lmstudio:spare", base_url=other.url, price=Price(1, 2)) as spare:
        with pytest.raises(errors.ProviderUnavailableError):
            ask(spare, {"tools": True}, tools=[add])
        assert other.requests == []
        assert ask(spare, {"price": Price(1000, 1000)}).cost == Decimal("0.00002")


def test_agents_capabilities_are_its_runtimes(server):
    server.default = say("Fine")
    with Agent("clerk", "vllm:m", base_url=server.url, capabilities=Capabilities(tools=True)) as agent:
        assert agent.runtime.explain()["tools"].layer == "runtime override"
        assert agent.chat("Hi", tools=[add], capabilities={"image_input": True}) == "Fine"
    with pytest.raises(errors.ConfigurationError, match="tols"):
        Agent("clerk", "vllm:m", capabilities={"tols": True})


def test_a_calls_downgrade_policy_holds_on_a_fallback(server, new_server):
    server.default = say(Reply(status=503))
    other = new_server().queue(say("Fine"))
    with (
        ModelRuntime("vllm:spare", base_url=other.url, capabilities={"refused_parameters": "seed"}) as spare,
        ModelRuntime("vllm:first", base_url=server.url, retry=ONCE, fallbacks=[spare, spare]) as runtime,
    ):
        response = runtime.invoke("Hi", seed=1, capabilities={"downgrade": "drop"})
    assert [change.setting for change in response.downgrades] == ["seed"]
