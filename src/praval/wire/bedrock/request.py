"""Requests of Bedrock Converse."""

from urllib.parse import quote

from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    messages = checked.request.messages
    turns = [{"role": one.role, "content": [{"text": one.text}]} for one in messages if one.role != "system"]
    system = [{"text": one.text} for one in messages if one.role == "system"]
    return Outgoing(
        f"/model/{quote(recipient.model, safe='')}/converse", {"messages": turns, "system": system}
    )
