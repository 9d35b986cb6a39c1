"""An answer that has one of everything."""

from praval.models import Citation, ContentPart, HostedCall, Logprob, UnknownContent
from praval.testing import Reply

PNG = b"\x89PNG\r\n\x1a\n" + b"otter" * 20
IMAGE = ContentPart.image(PNG)
TEXT = "Žluté vydry 🦦 hold hands."
SEARCH = HostedCall(
    id="ws_1", name="web_search", arguments={"query": "otters"}, result=[{"title": "FOUND-sleep"}]
)
CITATION = Citation(url="https://zoo.example/otters", title="Otters", quote="They do.", start=6, end=13)
UNKNOWN = UnknownContent(kind="hologram", data={"depth": 3})
LOGPROBS = [Logprob(TEXT, -0.5, tuple(TEXT.encode()), (Logprob("No", -9999.0),))]
EVENT_TYPES = ["hosted_call", "media", "citation", "unknown_content"]


def rich(**fields):
    outputs = {"citations": [CITATION], "media": [IMAGE], "hosted_calls": [SEARCH], "logprobs": LOGPROBS}
    return Reply(TEXT, **outputs | {"unknown_content": [UNKNOWN]} | fields)


def outputs_of(holder):
    return holder.citations, holder.media, holder.hosted_calls, holder.logprobs, holder.unknown_content


OUTPUTS = ([CITATION], [IMAGE], [SEARCH], LOGPROBS, [UNKNOWN])
NO_OUTPUTS = ([], [], [], [], [])
