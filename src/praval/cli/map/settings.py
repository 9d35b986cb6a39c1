"""What the options add to every request."""

from dataclasses import dataclass
from functools import cached_property

from praval import ModelMessage, ModelRequest, WebSearch
from praval._json import Json, dumps
from praval.cli.map.rows import RowQuestion, short_digest
from praval.errors import PravalError
from praval.runtime.mapping import as_row_error


@dataclass(frozen=True)
class MapSettings:
    """A row that is a whole request keeps its own value of each."""

    model: str
    prompt: str | None
    system: str | None
    schema: Json | None
    reasoning: str | int | None
    temperature: float | None
    max_output_tokens: int | None
    web_search: WebSearch | None

    @cached_property
    def marks(self) -> Json:
        """What each answer keeps, so that a later run can tell whether it asks in the same way.

        The keys are the names of options. The token limit is not one: raising it is the cure for cut answers.
        """
        marks: Json = {"model": self.model}
        for name, value in (("prompt", self.prompt), ("system", self.system), ("schema", self.schema)):
            if value is not None:
                marks[name] = short_digest(dumps(value).decode())
        if self.reasoning is not None:
            marks["reasoning"] = self.reasoning
        if self.temperature is not None:
            marks["temperature"] = self.temperature
        if self.web_search is not None:
            marks["search"] = True
        return marks

    def changes_since(self, earlier: Json) -> str:
        """The options that differ from those which left the `earlier` marks, as "--model and --system"."""
        names = earlier | self.marks
        changed = [name for name in names if earlier.get(name) != self.marks.get(name)]
        return " and ".join(f"--{name}" for name in changed)

    def request(self, fields: Json) -> ModelRequest:
        """Raises `InvalidRequestError` if the fields are not valid."""
        request = ModelRequest(**self._defaults | fields)
        changes: Json = {}
        if self.system is not None and request.messages[0].role != "system":
            changes["messages"] = [self._system_message, *request.messages]
        if self.web_search is not None:
            changes["tools"] = [*request.tools, self.web_search]
        return request.model_copy(update=changes) if changes else request

    def request_for(self, question: RowQuestion) -> ModelRequest | PravalError:
        """The request, or why the question cannot be asked."""
        if question.problem is not None:
            return question.problem
        try:
            return self.request(question.fields)
        except Exception as error:
            return as_row_error(error)

    @cached_property
    def _defaults(self) -> Json:
        fields = {
            "response_schema": self.schema,
            "reasoning": self.reasoning,
            "temperature": self.temperature,
            "max_output_tokens": self.max_output_tokens,
        }
        return {name: value for name, value in fields.items() if value is not None}

    @cached_property
    def _system_message(self) -> ModelMessage:
        return ModelMessage(role="system", content=self.system or "")
