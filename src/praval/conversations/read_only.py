"""The history of a stored conversation, as an agent hands it out."""

from typing import Any, NoReturn

from praval.errors import ConfigurationError
from praval.models import ModelMessage


def _refuse(*arguments: Any, **keywords: Any) -> NoReturn:
    raise ConfigurationError(
        "This is a copy of a stored history, so a change to it would be lost. Assign a new list to "
        "agent.history, or call agent.trim."
    )


class ReadOnlyHistory(list[ModelMessage]):
    """A slice or a copy of it is an ordinary list."""

    append = _refuse
    extend = _refuse
    insert = _refuse
    remove = _refuse
    pop = _refuse
    clear = _refuse
    sort = _refuse
    reverse = _refuse
    __setitem__ = _refuse
    __delitem__ = _refuse

    def __iadd__(self, others: Any) -> list[ModelMessage]:  # type: ignore[override, misc]
        return [*self, *others]  # So that `agent.history += messages` is an assignment.

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
