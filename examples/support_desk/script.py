"""Stands in for a model, so that the desk needs no key. Delete this file once you have a real one."""

import json
import re
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from praval.models import ModelEvent, ModelRequest, ToolCall
from praval.testing import Reply, ScriptedProvider

POLICY = """You can return anything within 30 days of its delivery, and you need not give a reason.

Pack the item in its original box if you still have it, and put the order number inside. We pay for the \
postage. If the item came damaged, keep it: there is no need to send it back.

Ask me for a refund whenever you are ready. A supervisor looks at each request, usually within a day, and \
you can close this page while you wait. The money goes back to the card that you paid with, and most banks \
show it within five working days."""


class DeskScript(ScriptedProvider):
    """Decides from the request alone, so it serves any number of conversations, also after a restart."""

    async def astream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        async for event in ScriptedProvider(replace(answer(request), delay=0.05)).astream(request):
            yield event


def answer(request: ModelRequest) -> Reply:
    question = next(message.text for message in reversed(request.messages) if message.role == "user")
    last = request.messages[-1]

    def call(text: str, name: str, **arguments: Any) -> Reply:
        return Reply(text, [ToolCall(id=f"call_{len(request.messages)}", name=name, arguments=arguments)])

    def mentions(pattern: str) -> bool:
        return re.search(pattern, question, re.IGNORECASE) is not None

    if last.role == "user":
        if mentions("policy"):
            return Reply(POLICY)
        if mentions(r"order|refund|parcel|track|\b[BT]\d{3}\b"):
            return call("", "list_orders")
        return Reply(f"I am only a script, and have no answer to “{question}”. Ask me about your orders.")

    if last.is_error:
        return Reply("I am sorry, that did not go through. Is there anything else that I can do?")
    if request.messages[-2].tool_calls[0].name != "list_orders":
        return Reply(f"{last.text} Is there anything else that I can do?")

    orders = json.loads(last.text)
    if mentions(r"\b[BT]\d{3}\b"):
        orders = [order for order in orders if mentions(order["number"])]
    if not orders:
        return Reply("I cannot find that among your orders.")
    if mentions("refund"):
        numbers = [order["number"] for order in orders if not order["refunded"]]
        if not numbers:
            return Reply("That has already been refunded.")
        return call("I will ask a supervisor to approve that.", "refund", number=numbers[0], reason=question)
    if mentions("where|parcel|track"):
        return call("Let me find your parcel.", "track_parcel", number=orders[-1]["number"])
    lines = ["{number}: {item}, {price}".format(**order) for order in orders]
    return Reply("\n".join(["Here is what you have ordered.", *lines]))
