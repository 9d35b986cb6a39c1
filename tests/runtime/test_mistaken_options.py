"""A mistake in an option or an id gets an error that names the cure."""

from decimal import Decimal
from functools import partial, wraps

import pytest

from praval import Budget, ModelRuntime, errors
from tests.cli.test_cli import praval

MODEL = "openai:gpt-6.2-sol"


@pytest.fixture(params=["new", "derived"])
def make(request):
    return partial(ModelRuntime, MODEL) if request.param == "new" else ModelRuntime(MODEL).with_options


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"api_key": lambda tenant: "key"}, "no arguments.*'tenant'.*partial"),
        ({"store": 3}, "path of a SQLite file.*not int"),
        ({"fallbacks": 3}, "list of models.*not int"),
        ({"hedge_after": "a"}, r"ModelRuntime\(hedge_after='a'\) must be a number"),
    ],
)
def test_a_wrong_option_is_refused_at_once(make, options, advice):
    with pytest.raises(errors.ConfigurationError, match=advice):
        make(**options)


def test_the_call_of_an_async_key_function_points_to_the_function(make):
    async def key():
        return "key"

    called = key()
    with pytest.raises(errors.ConfigurationError, match="function itself"):
        make(api_key=called)
    called.close()


def test_a_key_function_may_get_its_arguments_elsewhere(make):
    def key_for(tenant):
        return tenant

    for function in (partial(key_for, "acme"), wraps(key_for)(lambda: "key"), lambda tenant="acme": tenant):
        assert make(api_key=function).assembly.route.adapter.info.has_key_function


def test_a_field_of_telemetry_points_there():
    with pytest.raises(errors.ConfigurationError, match=r"telemetry=Telemetry\(capture_wire="):
        ModelRuntime(MODEL).with_options(capture_wire=True)


@pytest.mark.parametrize("cost", [Decimal("NaN"), Decimal("sNaN"), float("nan")])
def test_a_budget_must_be_a_number(cost):
    with pytest.raises(errors.ConfigurationError, match="must be a number"):
        Budget(cost=cost)


def test_an_id_of_the_other_kind_says_which_is_wanted(tmp_path):
    runtime = ModelRuntime(MODEL, store=tmp_path / "db", tenant="acme")
    with pytest.raises(errors.NotFoundError, match="begins with int_"):
        runtime.approvals.approve("run_0123")
    with pytest.raises(errors.NotFoundError, match="Give its `run_id`"):
        runtime.resume("int_0123")


def test_the_command_says_that_a_named_store_does_not_exist(tmp_path):
    status, said, complaint = praval("approvals", "list", "--store", str(tmp_path / "nope.db"))
    assert (status, said) == (1, "")
    assert "There is no store at" in complaint
    assert not (tmp_path / "nope.db").exists()
