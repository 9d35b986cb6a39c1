"""Turn answers and errors into rows, and keep count of them for the user."""

from decimal import Decimal

from praval._json import Json
from praval.cli.cures import in_shell_terms
from praval.cli.map.results import Results
from praval.cli.map.rows import RowQuestion
from praval.cli.terminal import note
from praval.errors import IncompleteAnswerError, PravalError
from praval.models import ModelResponse
from praval.wire import extras

_ANSWER_FIELDS = {"content", "parsed", "refusal", "tool_calls", "finish_reason", "provider", "model", "usage"}
_MOST_ERRORS_SHOWN = 50


class RowRecorder:
    """The same for answers that come one by one and for those of a batch."""

    def __init__(self, results: Results, *, fails_cut_answers: bool) -> None:
        self.results = results
        self._fails_cut_answers = fails_cut_answers
        self.unfinished = 0
        """The answers of this run that were cut or refused, and were written without an error."""
        self._tokens = 0
        self._cached = 0
        self._errors = 0
        self._is_priced = True

    def succeed(self, question: RowQuestion, response: ModelResponse) -> None:
        try:
            # Media is inside the row, so that no kill can leave one without the other.
            given = {name for name in extras.NAMES if getattr(response, name)}
            fields = response.model_dump(mode="json", include=_ANSWER_FIELDS | given)
            if response.finish_reason != "stop" and self._fails_cut_answers:
                fields |= self._reported(question, _unfinished(response))
            elif response.finish_reason not in ("stop", "tool_calls"):
                self.unfinished += 1
            self._add(question, fields, response)
        except ValueError as problem:
            error = PravalError(f"The answer cannot be written as JSON ({problem}).")
            error.partial = response
            self.fail(question, error)

    def fail(self, question: RowQuestion, error: PravalError) -> None:
        """The error becomes the question's row."""
        self._add(question, self._reported(question, error), error.partial)

    def spent(self) -> str:
        """What this run has used so far, in words."""
        results = self.results
        parts = [f"{self._tokens:,} tokens"]
        parts.append(f"${results.new_cost:.4f}" if self._is_priced else "price unknown")
        if self._is_priced and results.earlier_cost:
            parts.append(f"${results.new_cost + results.earlier_cost:.4f} with earlier runs")
        if self._cached:
            parts.append(f"{self._cached:,} rows from the cache")
        return ", ".join(parts)

    def _add(self, question: RowQuestion, fields: Json, response: ModelResponse | None) -> None:
        cost = Decimal() if response is None else response.cost
        self.results.add(question, fields, cost)
        if cost is None:
            self._is_priced = False
        if response is not None and response.cached:
            self._cached += 1
        elif response is not None:
            self._tokens += response.usage.total_tokens

    def _reported(self, question: RowQuestion, error: PravalError) -> Json:
        """Tells the user, and gives the error as the fields of a row."""
        message = in_shell_terms(str(error))
        self._errors += 1
        if self._errors <= _MOST_ERRORS_SHOWN:
            note(f"{question.place}: {message}")
        elif self._errors == _MOST_ERRORS_SHOWN + 1:
            note("More rows have failed. Their errors are in the output.")
        return {"error": {"type": type(error).__name__, "message": message}}


def _unfinished(response: ModelResponse) -> PravalError:
    if response.finish_reason == "length":
        return IncompleteAnswerError("The answer was cut at the token limit. Raise --max-output-tokens.")
    words = f" {response.refusal}" if response.refusal else ""
    return IncompleteAnswerError(f"The answer ended early, with {response.finish_reason!r}.{words}")
