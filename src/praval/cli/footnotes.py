"""What `ask` and `chat` tell after an answer: its sources, its media, and what could not be shown."""

from pathlib import Path

from praval.cli.media import save
from praval.cli.terminal import note, visible, write
from praval.cli.transcript import media_text
from praval.models import Citation, ContentPart, ModelEvent
from praval.models.sources import sources_of


class Footnotes:
    """Media is saved as it arrives, so that an answer which fails later does not take it along."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._citations: list[Citation] = []
        self._media: list[tuple[ContentPart, Path | None]] = []
        self._unknown_kinds: list[str] = []

    def take(self, event: ModelEvent) -> None:
        if event.type == "citation":
            self._citations.append(event.citation)
        elif event.type == "media":
            path = None if event.media.data is None else save(event.media, self._folder)
            self._media.append((event.media, path))
        elif event.type == "unknown_content":
            self._unknown_kinds.append(event.unknown_content.kind)

    def tell(self) -> None:
        """They go to standard error, so that a pipe gets the answer alone."""
        if self._citations:
            note("Sources:")
        for number, source in enumerate(sources_of(self._citations), 1):
            note(f"[{number}] {visible(str(source))}")
        for media, path in self._media:
            if path is None:
                note(f"Not saved, since only its address came: {media_text(media)}")
            else:
                note(f"Saved {media.mime_type or media.type} as {path}")
        for kind in dict.fromkeys(self._unknown_kinds):
            note(f"Not shown: content of the unknown kind {kind!r}.")

    def write_places(self) -> None:
        """For an answer of media alone, standard output gets where each piece is."""
        for media, path in self._media:
            write(f"{path or visible(media.url or media.file_id or '')}\n")
