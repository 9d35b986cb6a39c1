"""Report what a response holds besides its text, its reasoning and its calls of our functions."""

from collections.abc import Iterable

from praval._json import Json, whole_characters
from praval.errors import InvalidResponseError
from praval.models import Citation
from praval.wire.logprobs import add_logprobs
from praval.wire.openai_responses.items import (
    APPROVAL,
    IMAGE,
    OUTPUT_OF,
    WHOLE_CALLS,
    hosted_call,
    image_of,
    is_for_the_client,
)
from praval.wire.turn import Turn

_CITATIONS = ("url_citation", "file_citation", "container_file_citation", "file_path")


class ItemReporter:
    """It is given each item once that is done, and what a stream says of a message before then."""

    __slots__ = ("_awaiting_output", "_read_up_to", "_turn", "early_annotations", "early_logprobs")

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._awaiting_output: list[Json] = []
        self._read_up_to = 0
        """Where the last text part that is done ends in the turn's text."""
        # These count only where the message itself never comes, or comes without them.
        self.early_annotations: list[Json] = []
        """The events that announced them."""
        self.early_logprobs: list[Json] = []

    def read_item(self, item: Json) -> None:
        with self._turn.keeping_if_unreadable(item.get("type"), item):
            self._read_item(item)

    def _read_item(self, item: Json) -> None:
        turn = self._turn
        kind = item.get("type")
        if kind in WHOLE_CALLS:
            turn.add_hosted_call(hosted_call(item))
            if kind == IMAGE and item.get("result"):
                turn.add_media(image_of(item))
        elif kind in OUTPUT_OF and not is_for_the_client(item):
            self._awaiting_output.append(item)
        elif call := self._call_answered_by(item):
            self._awaiting_output.remove(call)
            turn.add_hosted_call(hosted_call(call, item))
        elif kind in OUTPUT_OF.values():  # Its call was in an earlier turn.
            [call_kind] = [name for name, output in OUTPUT_OF.items() if output == kind]
            turn.add_hosted_call(hosted_call({"type": call_kind, "id": item.get("id")}, item))
        else:
            turn.add_unknown(kind, item)

    def _call_answered_by(self, output: Json) -> Json | None:
        for call in self._awaiting_output:
            if OUTPUT_OF[call["type"]] == output.get("type") and call.get("call_id") == output.get("call_id"):
                return call
        return None

    def read_text(self, part: Json, position: int) -> None:
        """For the text part at this `position` of its message. Its text must be in the turn by now."""
        text = whole_characters(part.get("text") or "")
        annotations = part.get("annotations")
        if not annotations and self.early_annotations:
            annotations = self._early_annotations_of(position)
        if annotations:
            # It is searched for, since think tags or a lost delta may have moved or changed it.
            start = str(self._turn.text).find(text, self._read_up_to)
            self._annotate(annotations, None if start < 0 else start)
        self._read_up_to += len(text)
        if logprobs := part.get("logprobs"):
            add_logprobs(self._turn, logprobs)
            self.early_logprobs.clear()

    def end_message(self) -> None:
        if self.early_logprobs:
            add_logprobs(self._turn, list(self.early_logprobs))
            self.early_logprobs.clear()
        self.early_annotations.clear()

    def finish(self) -> None:
        """Report what is still waiting when the reply ends."""
        if self.early_annotations:
            self._annotate(self._early_annotations_of(0), self._read_up_to)
            later = [event["annotation"] for event in self.early_annotations if event.get("content_index")]
            self._annotate(later, None)
        self.end_message()
        if self._turn.finish is not None:
            for call in self._awaiting_output:
                self._turn.add_hosted_call(hosted_call(call))

    def _early_annotations_of(self, position: int) -> list[Json]:
        events = self.early_annotations
        return [event["annotation"] for event in events if (event.get("content_index") or 0) == position]

    def _annotate(self, annotations: Iterable[Json], part_start: int | None) -> None:
        for annotation in annotations:
            with self._turn.keeping_if_unreadable("annotation", annotation):
                if annotation.get("type") in _CITATIONS:
                    self._turn.add_citation(_citation(annotation, part_start))
                else:
                    self._turn.add_unknown(annotation.get("type"), annotation)


def _citation(annotation: Json, part_start: int | None) -> Citation:
    """Offsets count code points in the text part. A file's citation is a point, and not a span."""
    start = annotation.get("start_index", annotation.get("index"))
    end = annotation.get("end_index", start)
    is_unplaced = annotation.get("end_index") == 0  # As for a chart that the text does not mention.
    if part_start is None or is_unplaced or type(start) is not int or type(end) is not int:
        start = None
        end = None
    else:
        start += part_start
        end += part_start
    return Citation(
        url=annotation.get("url"),
        title=annotation.get("title") or annotation.get("filename"),
        source_id=annotation.get("file_id"),
        start=start,
        end=end,
    )


def unanswerable_approval(items: Iterable[Json]) -> InvalidResponseError | None:
    """A response that waits for the approval of an MCP call says that it is completed, but has no answer."""
    for item in items:
        if item.get("type") == APPROVAL:
            return InvalidResponseError(
                f"The model waits for approval to call {item.get('name')!r} on the MCP server "
                f"{item.get('server_label')!r}, and Praval cannot give it. Set require_approval to 'never' "
                "on that tool, or connect the server as tools of your own, whose calls can be approved."
            )
    return None
