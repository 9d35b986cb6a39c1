"""Hold a turn from a batch to all that a run would, except that nothing can be asked again."""

from praval.bulk.call import ValidRow
from praval.bulk.stored_results import RowOutcome
from praval.errors import PravalError
from praval.models import ModelResponse
from praval.providers.prepared import Prepared
from praval.run import answers
from praval.run.judging import StepJudge
from praval.run.model_turns import met_limit


def judged(turn: ModelResponse, row: ValidRow, prepared: Prepared) -> RowOutcome:
    try:
        return _response_for(turn, row, prepared)
    except PravalError as error:
        error.partial = turn
        return error


def flaw_for_a_cache(outcome: RowOutcome, row: ValidRow) -> str | None:
    """A call whose arguments do not fit its tool goes back to the caller, but is not given a second time."""
    if isinstance(outcome, PravalError):
        return f"is its row's {type(outcome).__name__}"
    return StepJudge(row.assignment).flaw_in(outcome) if outcome.tool_calls else None


def _response_for(turn: ModelResponse, row: ValidRow, prepared: Prepared) -> ModelResponse:
    assert prepared.checked is not None
    answers.require_choice(prepared.checked.request.tool_choice, turn)
    if turn.tool_calls:
        answers.require_usable_calls(turn, row.assignment)
        return turn
    if row.assignment.output is not None:
        parsed = answers.parse(turn, row.assignment.output)
        if isinstance(parsed, answers.Misfit):
            raise parsed.error()
        return turn.model_copy(update={"parsed": parsed})
    if turn.finish_reason == "length":
        was_cut_by_own_limit = met_limit(prepared.checked.request.max_output_tokens, turn)
        answers.whole_text(turn, was_cut_by_own_limit=was_cut_by_own_limit)
    return turn
