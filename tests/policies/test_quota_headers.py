"""The pace that each provider's rate-limit headers teach."""

from datetime import UTC, datetime, timedelta

import pytest

from praval import Timeouts, errors
from tests.support.server import Response
from tests.support.speakers import say


def quota(pattern, **values):
    return {pattern.format(field): str(value) for field, value in values.items()}


def in_a_minute():
    return (datetime.now(UTC) + timedelta(minutes=1)).isoformat()


SPENT = {
    "mistral tokens": lambda: quota("X-RateLimit-{}-Tokens-Minute", limit=30, remaining=0),
    "mistral requests": lambda: quota("x-ratelimit-{}-req-minute", limit=2, remaining=0),
    "cerebras": lambda: quota("x-ratelimit-{}-tokens-minute", limit=30, remaining=3, reset=41.5),
    "groq tokens": lambda: quota("x-ratelimit-{}-tokens", limit=30, remaining=0, reset="59.5s"),
    "xai": lambda: quota("x-ratelimit-{}-requests", limit=2, remaining=0),
    "azure": lambda: quota("x-ratelimit-{}-requests", limit=2, remaining=0, reset=60000, renewalperiod=60),
    "together": lambda: quota("x-ratelimit-{}", limit=1, remaining=0, reset=30),
    "together tokens": lambda: quota("x-tokenlimit-{}", limit=1, remaining=0),
    "anthropic": lambda: quota(
        "anthropic-ratelimit-output-tokens-{}", limit=9, remaining=0, reset=in_a_minute()
    ),
}
NO_REASON_TO_WAIT = {
    "groq by the day": quota("x-ratelimit-{}-requests", limit=1000, remaining=9, reset="23h47m2.4s"),
    "cerebras by the day": quota("x-ratelimit-{}-requests-day", limit=100, remaining=1, reset=33011.3),
    "azure": quota("x-ratelimit-{}-requests", limit=60000, remaining=0, reset=60000, renewalperiod=60),
    "azure unknown": quota("x-ratelimit-{}-tokens", limit=-1, remaining=-1, reset=0),
    "one is left": quota("x-ratelimit-{}-req-minute", limit=2, remaining=1),
    "plenty": quota("x-ratelimit-{}-tokens-minute", limit=500, remaining=400),
    "a gateway's date": quota("x-ratelimit-{}", limit=20, remaining=0, reset=1798891200000),
    "nonsense": quota("x-ratelimit-{}-requests", limit="inf", remaining="nan", reset="Tomorrow"),
}


@pytest.fixture
def told(server, connect, via):
    """Gives a runtime that has had one answer with these headers."""

    def tell(headers, total):
        server.default = lambda request: Response(say("Fine")(request).chunks, headers=headers)
        runtime = connect(timeouts=Timeouts(total=total))
        for _ in range(20):
            try:
                via.invoke(runtime)
                break
            except errors.ProviderTimeoutError:  # The machine is busy.
                continue
        return runtime

    return tell


@pytest.mark.parametrize("name", SPENT)
def test_spent_quota_holds_the_next_call_back(told, via, name):
    runtime = told(SPENT[name](), total=0.06)
    with pytest.raises(errors.ProviderTimeoutError, match="waited for the rate limit"):
        via.invoke(runtime)


@pytest.mark.parametrize("via", ["asyncio"], indirect=True)
@pytest.mark.parametrize("name", NO_REASON_TO_WAIT)
def test_other_headers_hold_nothing_back(told, via, name):
    assert via.invoke(told(NO_REASON_TO_WAIT[name], total=5)).content == "Fine"
