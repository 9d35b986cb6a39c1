"""A served agent's answer on its way to a requester, with its citations and its media."""

from dataclasses import dataclass, field

from praval._type_adapters import adapter_for
from praval.errors import HandlerError, ReefError
from praval.models import Citation, ContentPart, ModelResponse, UnknownContent
from praval.models.sources import sources_of
from praval.reef.carrier import Answer
from praval.reef.payloads import read_payload, write_payload


@dataclass(frozen=True)
class AgentAnswer:
    """What `Reef.ask` gives. Its fields are those of the agent's `ModelResponse`.

    Attributes:
        content: The text, which is empty in an answer of media alone.
        citations: Its sources, whose offsets are in `content`.
        media: The images and other media that the agent's model made.
        unknown_content: What the model gave that Praval has no class for.

    Example:
        ```python
        answer = await reef.ask("painter", "Draw an otter.")
        Path("otter.png").write_bytes(answer.media[0].data)
        ```
    """

    content: str
    citations: list[Citation] = field(default_factory=list)
    media: list[ContentPart] = field(default_factory=list)
    unknown_content: list[UnknownContent] = field(default_factory=list)


def reply_for(response: ModelResponse) -> Answer:
    """Raises `ReefError` if the answer is more than a payload may hold."""
    if not (response.citations or response.media or response.unknown_content):
        return {"value": response.content}
    whole = AgentAnswer(response.content, response.citations, response.media, response.unknown_content)
    written = write_payload(adapter_for(AgentAnswer).dump_python(whole, mode="json"))
    return {"value": response.content, "whole": read_payload(written)}


def whole_of(reply: Answer, sender: str) -> AgentAnswer:
    if "whole" in reply:
        whole: AgentAnswer = adapter_for(AgentAnswer).validate_python(reply["whole"])
        return whole
    if not isinstance(reply["value"], str):
        raise ReefError(f"{sender} is no served agent, and its reply is not text. Use `request`.")
    return AgentAnswer(reply["value"])


def value_of(reply: Answer, sender: str) -> object:
    """Raises where the bare text would hide what the answer is."""
    if "whole" in reply and not reply["value"].strip():
        what = "media" if reply["whole"]["media"] else "content that is no text"
        raise HandlerError(f"{sender} answered only with {what}, which `request` cannot give. Use `ask`.")
    return reply["value"]


def tool_result_of(reply: Answer, sender: str) -> object:
    """The asker's model is shown the text with its sources, and the media."""
    if "whole" not in reply:
        return reply["value"]
    answer = whole_of(reply, sender)
    text = _with_sources(answer)
    if text:
        return [ContentPart.from_text(text), *answer.media] if answer.media else text
    if not answer.media:
        raise HandlerError(f"{sender} answered only with content of an unknown kind.")
    return answer.media


def _with_sources(answer: AgentAnswer) -> str:
    if not answer.citations:
        return answer.content
    listed = "".join(f"\n- {source}" for source in sources_of(answer.citations))
    return f"{answer.content}\n\nSources:{listed}".lstrip("\n")
