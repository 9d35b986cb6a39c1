"""Turn answers and errors into rows, and keep count of them for the user."""

from decimal import Decimal

from praval._json import Json
from praval.cli.cures import in_shell_terms
from praval.cli.map.results import Results
from praval.cli.map.rows import RowQuestion
from praval.cli.terminal import note
from praval.cli.transcript import counted
from praval.errors import IncompleteAnswerError, PravalError
from praval.models import ModelResponse
from praval.run.model_turns import met_limit
from praval.wire import extras

_ANSWER_FIELDS = {"content", "parsed", "refusal", "tool_calls", "finish_reason", "provider", "model", "usage"}
_MOST_ERRORS_SHOWN = 50


class RowRecorder:
    """The same for answers that come one by one and for those of a batch."""

    def __init__(self, results: Results, *, is_plain_jsonl: bool) -> None:
        self.results = results
        self._is_plain_jsonl = is_plain_jsonl
        self._tokens = 0
        self._cached = 0
        self._errors = 0
        self._is_priced = True

    def succeed(self, question: RowQuestion, response: ModelResponse) -> None:
        try:
            # Media is inside the row, so that no kill can leave one without the other.
            given = {name for name in extras.NAMES if getattr(response, name)}
            fields = response.model_dump(mode="json", include=_ANSWER_FIELDS | given)
            if not self.ended_as_asked(question, response):
                fields |= self._reported(question, _unfinished(response))
            self._add(question, fields, response)
        except ValueError as problem:
            error = PravalError(f"The answer cannot be written as JSON ({problem}).")
            error.partial = response
            self.fail(question, error)

    def fail(self, question: RowQuestion, error: PravalError) -> None:
        """The error becomes the question's row."""
        partial = error.partial
        fields: Json = {}
        if isinstance(error, IncompleteAnswerError) and partial and partial.finish_reason == "length":
            # A batch raises where a direct call returns, and both must leave the same text and cure.
            fields = {"content": partial.content, "finish_reason": partial.finish_reason}
            error = _unfinished(partial)
        self._add(question, fields | self._reported(question, error), partial)

    def cost_so_far(self) -> str:
        """That of this run."""
        return f"${self.results.new_cost:.4f}" if self._is_priced else "price unknown"

    def spent(self) -> str:
        """What this run has used so far, in words."""
        results = self.results
        parts = [f"{self._tokens:,} tokens", self.cost_so_far()]
        if self._is_priced and results.earlier_cost:
            parts.append(f"${results.cost_of_all_runs:.4f} with earlier runs")
        if self._cached:
            parts.append(f"{counted(self._cached, 'row')} from the cache")
        return ", ".join(parts)

    def ended_as_asked(self, question: RowQuestion, response: ModelResponse) -> bool:
        """A whole request may offer tools or set its own limit, and JSONL can say that it ended there."""
        if response.finish_reason == "tool_calls":
            return self._is_plain_jsonl
        if response.finish_reason == "length":
            own_limit = question.fields.get("max_output_tokens")
            return self._is_plain_jsonl and isinstance(own_limit, int) and met_limit(own_limit, response)
        return response.finish_reason == "stop"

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
        return IncompleteAnswerError(
            "The answer was cut at a token limit. Give a higher --max-output-tokens, and --retry-errors."
        )
    words = f" {response.refusal}" if response.refusal else ""
    return IncompleteAnswerError(f"The answer ended early, with {response.finish_reason!r}.{words}")
