"""What a reviewer can do. A `ModelRuntime` has all of these methods too."""

import os
import time
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from praval._forms import async_form
from praval._json import MAX_ARGUMENT_DEPTH, dumps, dumps_whole, flaw_in, loads_whole, mend, spelled
from praval.errors import InvalidRequestError
from praval.models import Decision, Intervention
from praval.schemas.nodes import Unfit
from praval.schemas.typed import json_schema_checker

if TYPE_CHECKING:
    from praval.store.store import Store


class Approvals:
    """`store` is a SQLite path or a `postgresql://` URL. The default is `PRAVAL_STORE`, else a file in the
    user's data folder. `reviewer` defaults to the name of the operating system's user."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        location = os.fspath(store or os.environ.get("PRAVAL_STORE") or "")
        # Fixed now, so that a later change of directory cannot point us at another store.
        fixed = location if ":" in location or not location else os.path.abspath(os.path.expanduser(location))
        self._location = fixed

    @cached_property
    def _store(self) -> "Store":
        from platformdirs import user_data_path

        from praval.store.databases import database_at
        from praval.store.store import Store

        return Store(
            database_at(self._location or user_data_path("praval", appauthor=False) / "runs.sqlite3")
        )

    def pending(self, run_id: str | None = None) -> list[Intervention]:
        """Calls that wait for approval, and calls whose outcome is unknown, oldest first."""
        return self._store.pending(run_id)

    def intervention(self, id: str) -> Intervention:
        """One call, in whatever state, with its decisions and its result."""
        return self._store.get(id)

    def resumable(self) -> list[str]:
        """The ids of unfinished runs that wait for nobody, with any that are being resumed right now."""
        return self._store.resumable()

    def approve(
        self, id: str, *, arguments: dict[str, Any] | None = None, reviewer: str | None = None
    ) -> Intervention:
        """`arguments` replace the model's. If they are invalid, this raises and the call stays pending."""
        if arguments is not None:
            arguments = self._checked(self._store.get(id), arguments)

        def change(call: Intervention) -> None:
            call.decisions.append(Decision(action="approve", reviewer=_name(reviewer), arguments=arguments))
            call.state = "ready"

        return self._store.decide(id, "pending", change)

    def reject(self, id: str, *, reason: str | None = None, reviewer: str | None = None) -> Intervention:
        """The model is told `reason`."""

        def change(call: Intervention) -> None:
            call.decisions.append(Decision(action="reject", reviewer=_name(reviewer), reason=mend(reason)))
            told = f"A reviewer rejected this call, so it did not run. {mend(reason or '')}".strip()
            call.result, call.state = call.answer(told, is_error=True), "done"

        return self._store.decide(id, "pending", change)

    def settle(
        self,
        id: str,
        *,
        result: Any = None,
        error: str | None = None,
        run_again: bool = False,
        reviewer: str | None = None,
    ) -> Intervention:
        """Say what became of a call whose outcome is unknown: its result, its error, or that it never ran."""
        if (result is not None) + (error is not None) + run_again != 1:
            raise InvalidRequestError("Settle with exactly one of result, error and run_again.")
        content = mend(error) if error is not None else _as_result(result)

        def change(call: Intervention) -> None:
            call.decisions.append(
                Decision(action="run_again" if run_again else "settle", reviewer=_name(reviewer))
            )
            call.state = "ready" if run_again else "done"
            call.result = None if run_again else call.answer(content, is_error=error is not None)

        return self._store.decide(id, "unknown", change)

    def prune(self, older_than: timedelta = timedelta(days=30)) -> int:
        """Delete the runs that finished longer ago than that, and count them."""
        return self._store.prune(time.time() - older_than.total_seconds())

    apending = async_form(pending)
    aintervention = async_form(intervention)
    aresumable = async_form(resumable)
    aapprove = async_form(approve)
    areject = async_form(reject)
    asettle = async_form(settle)
    aprune = async_form(prune)

    def _checked(self, call: Intervention, arguments: dict[str, Any]) -> dict[str, Any]:
        from praval.schemas.finite import finite_schema
        from praval.schemas.reading import read_arguments

        tools = self._store.request_of(call.run_id)["tools"]
        schema: dict[str, Any] = next(
            (tool["parameters"] for tool in tools if tool["name"] == call.tool_call.name), {}
        )
        plain = _plain(arguments)
        try:
            if flaw := flaw_in(plain, MAX_ARGUMENT_DEPTH):
                raise ValueError(f"they hold {flaw}.")
            edited = mend(plain)
            if isinstance(edited, dict):
                edited = read_arguments(edited, schema)
            check = json_schema_checker({**finite_schema(schema), "type": "object"})
            checked: dict[str, Any] = check(edited)
        except (ValueError, Unfit) as problem:
            raise InvalidRequestError(
                f"Those arguments do not fit {call.tool_call.name}: {problem}"
            ) from None
        return checked


def _plain(value: Any) -> Any:
    """The value in the types of JSON."""
    if flaw := flaw_in(value, allow_inf_nan=True):
        raise InvalidRequestError(f"That value holds {flaw}, so it cannot be stored. Change it.")
    try:
        return loads_whole(dumps_whole(value))
    except ValueError:
        raise InvalidRequestError(f"A {type(value).__name__} cannot be written as JSON.") from None


def _as_result(value: Any) -> str:
    return mend(value) if isinstance(value, str) else dumps(spelled(_plain(value))).decode()


def _name(reviewer: str | None) -> str:
    import getpass

    try:
        return mend(reviewer or getpass.getuser())
    except (KeyError, OSError):
        return "unknown"
