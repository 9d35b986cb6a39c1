"""Keep the account of a request that a wrapper makes of a user's own adapter."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from praval.errors import PravalError
from praval.models import FinalEvent, ModelEvent, ModelRequest, ModelResponse
from praval.profiles.dialogue import dialogue_of
from praval.providers.adapter import ENCLOSURE
from praval.providers.attempt import Attempt
from praval.providers.faults import translated
from praval.providers.open_streams import bound
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline
from praval.providers.user_answer import AnswerReader
from praval.wire.turn import Turn


class ObservedAttempt(Attempt):
    """It only looks on, so the wrapper still gets the adapter's own events and exceptions.

    The response is given this attempt's record, as those of our adapters are. That is how it is known again,
    even as a copy, when the wrapper returns it now or replays it later.
    """

    def __init__(self, callers: Prepared, request: ModelRequest, deadline: Deadline) -> None:
        """`request` is what the wrapper passes on, in place of the one in `callers`."""
        assert callers.checked is not None
        checked = replace(callers.checked, request=request)
        if request.messages != callers.checked.request.messages:
            checked.dialogue = dialogue_of(request.messages)  # An estimate of the input is made from this.
        target = callers.target
        turn = Turn(target.provider, target.model, target.provider)
        super().__init__(replace(callers, checked=checked), turn, deadline)
        self._reader = AnswerReader(turn)

    async def pass_on(self, events: AsyncGenerator[ModelEvent, None]) -> AsyncGenerator[ModelEvent, None]:
        """The same events, with `final` at the very end."""
        try:
            async with aclosing(events):
                while True:
                    # What the adapter asks of ours is in its own usage, and must not be counted again.
                    with bound(ENCLOSURE, None):
                        event = await anext(events, None)
                    if event is None:
                        break
                    event = _with_usage_of_its_own(event)
                    self._reader.take(event)
                    self.turn.take_events()
                    if event.type != "final":
                        yield event
            self._reader.finish()
        except PravalError as error:
            self.end("error", error)
            raise
        except Exception as error:
            self.end("error", translated(error, str(self.prepared.target)))
            raise
        except BaseException:
            self.end("cancelled")
            raise
        self.end("ok")
        yield FinalEvent(self._with_record())

    def _with_record(self) -> ModelResponse:
        response = self._reader.response
        assert response is not None
        [record] = self.records()
        # A response that has a record must name its calls, or they would seem to have been taken out.
        calls = response.tool_calls or self._reader.streamed_calls()
        fields: dict[str, Any] = {"attempts": [record], "usage": record.usage, "tool_calls": calls}
        if self.turn.has_extras:
            # The same holds for these. The message shows which text their offsets and tokens belong to.
            fields |= self.turn.extras.fields()
            fields["messages"] = response.messages or self.turn.response([]).messages
        return response.model_copy(update=fields)


def _with_usage_of_its_own(event: ModelEvent) -> ModelEvent:
    """A counted usage is known by its identity, and an adapter may give the same object each time."""
    if event.type == "usage":
        return replace(event, usage=event.usage.model_copy())
    if event.type == "final":
        return FinalEvent(event.response.model_copy(update={"usage": event.response.usage.model_copy()}))
    return event
