"""Objects that 0.8.0 pickled open whole, although their classes have gained fields since."""

import json
import pickle
from decimal import Decimal
from pathlib import Path

import pytest

from praval import ModelMessage, Price, ToolContext
from praval.models import event_from_json

FIXTURE = Path(__file__).parents[1] / "fixtures" / "objects-0.8.0.pickle"


@pytest.fixture
def old():
    return pickle.loads(FIXTURE.read_bytes())


def test_a_response_keeps_its_cost(old):
    response = old["events"][-1].response
    assert response.content == "Three."
    assert response.attempts[0].tariff.price == Price(Decimal("0.5"), 2)
    assert response.cost == Decimal("0.000030")


def test_events_can_be_written_and_pickled_again(old):
    events = old["events"]
    assert [event_from_json(event.to_json()) for event in events] == events
    assert pickle.loads(pickle.dumps(events)) == events


def test_a_pause_keeps_its_interventions(old):
    (waiting,) = old["pause"].interventions
    assert waiting.final_arguments == {"order": 7}
    assert waiting.validated_arguments is None
    assert type(waiting).model_validate_json(waiting.model_dump_json()) == waiting


def test_a_signed_message_is_the_one_that_its_dump_gives(old):
    signed = old["signed"]
    assert signed.provider_state.issuer is None
    assert signed.items_for("anthropic")[0]["signature"] == "SIGNED"
    assert ModelMessage(**json.loads(signed.model_dump_json())) == signed


def test_a_context(old):
    assert old["context"] == ToolContext("run", "c1", "key", {}, 3)
