"""Whatever a user gives, what is sent is what the service takes, or it is refused first with the cure."""

from functools import cache
from itertools import cycle

import anyio
import pytest

from tests.support.generated import histories, models, schemas, settings
from tests.support.generated.drawing import FULL, distinct_examples
from tests.support.generated.survey import Survey
from tests.support.strict import SERVICES

pytestmark = [pytest.mark.parametrize("service", SERVICES), pytest.mark.timeout(600)]

ASK = [{"role": "user", "content": "word0"}]


@cache
def drawn(kind):
    """Pairs of an example and a downgrade policy."""
    strategy, sample, full = {
        "histories": (histories.history_requests(), 120, 2000),
        "tools": (schemas.tools, 50, 500),
        "response schemas": (schemas.response_schemas, 40, 500),
        "settings": (settings.combinations(), 4, 120),
    }[kind]
    examples = distinct_examples(strategy, sample=sample, full=full)
    return list(zip(examples, cycle([None, ("drop", "emulate"), "drop", ("drop", "emulate"), "emulate"])))


def survey_of(title, cases, *, least_accepted):
    """Sends each case of a model, a request, a downgrade policy and the words that must reach the model."""
    survey = Survey()

    async def send_all():
        for model, request, downgrade, words in cases:
            await survey.send(model, request, downgrade=downgrade, must_reach=words)

    anyio.run(send_all)
    survey.conclude(f"{len(cases)} {title}")
    # Refusing everything would otherwise pass.
    assert survey.counts["accepted"] >= least_accepted * len(cases)


def test_histories(service):
    cases = [
        (model, request, downgrade, histories.words_in(request["messages"]))
        for (request, downgrade), model in zip(drawn("histories"), cycle(models.names(service)))
    ]
    survey_of(f"histories on {service}", cases, least_accepted=0.5)


def test_tool_schemas(service):
    capable = filter(models.always_takes_tools, models.names(service))
    cases = [
        (model, {"messages": ASK, "tools": [tool]}, downgrade, schemas.top_names_of(tool["parameters"]))
        for (tool, downgrade), model in zip(drawn("tools"), cycle(capable))
    ]
    survey_of(f"tool schemas on {service}", cases, least_accepted=0.65)


def test_response_schemas(service):
    cases = [
        (
            model,
            {"messages": ASK, "response_schema": schema, "max_reasks": 0},
            downgrade,
            schemas.top_names_of(schema),
        )
        for (schema, downgrade), model in zip(drawn("response schemas"), cycle(models.names(service)))
    ]
    survey_of(f"response schemas on {service}", cases, least_accepted=0.4)


def test_settings(service):
    cases = []
    for number, model in enumerate(models.names(service)):
        alone = settings.ALONE if FULL else settings.ALONE[number % 6 :: 6]
        for chosen, downgrade in [*((each, "drop") for each in alone), *drawn("settings")]:
            cases.append((model, {"messages": ASK, "max_reasks": 0, **chosen}, downgrade, ["word0"]))
    survey_of(f"settings on {service}", cases, least_accepted=0.4)
