"""A served agent's citations and media reach whoever asked."""

import pytest

from praval import Agent, ContentPart, Reef
from praval.errors import HandlerError, ReefError
from praval.models import Citation, UnknownContent
from praval.reef import AgentAnswer
from praval.testing import Reply
from tests.reef.test_reef import new_reef  # noqa: F401
from tests.reef.test_served_agents import ask, guide_on
from tests.shaping.helpers import scripted, told

pytestmark = pytest.mark.anyio

IMAGE = ContentPart.image(b"\x89PNG\xff\x00")
CITATIONS = [
    Citation(url="https://a.example", title="Rhône\nguide", quote="At Lyon", start=0, end=4),
    Citation(url="https://a.example"),
    Citation(source_id="0"),
]
WITH_SOURCES = "Lyon.\n\nSources:\n- Rhône guide (https://a.example)\n- document 0"
UNKNOWN = UnknownContent(kind="hologram", data={"depth": 3})


def expert(*steps, **options):
    return Agent("expert", scripted(*steps)[0], **options)


async def test_ask_gives_all_of_an_answer(new_reef):  # noqa: F811
    full = Reply("Lyon.", citations=CITATIONS, media=[IMAGE], unknown_content=[UNKNOWN])
    async with new_reef() as reef:
        await reef.serve(expert(full, Reply(media=[IMAGE]), "Plain."))
        await reef.subscribe("double", lambda spore: 2 * spore.payload)
        assert await reef.ask("expert", "Where?") == AgentAnswer("Lyon.", CITATIONS, [IMAGE], [UNKNOWN])
        assert await reef.ask("expert", "Draw it.") == AgentAnswer("", media=[IMAGE])
        assert await reef.ask("expert", "Thanks.") == AgentAnswer("Plain.")
        with pytest.raises(ReefError, match="Use `request`"):
            await reef.ask("double", 2)


async def test_request_gives_the_text_and_never_an_empty_one_for_media(new_reef):  # noqa: F811
    steps = [Reply(media=[IMAGE]), Reply(unknown_content=[UNKNOWN])]
    async with new_reef() as reef:
        await reef.serve(expert(Reply("Lyon.", citations=CITATIONS, media=[IMAGE]), *steps))
        assert await reef.request("expert", "Where?") == "Lyon."
        for _ in steps:
            with pytest.raises(HandlerError, match="Use `ask`"):
                await reef.request("expert", "Draw it.")


async def test_the_askers_model_is_shown_them(new_reef):  # noqa: F811
    steps = [Reply("Lyon.", citations=CITATIONS, media=[IMAGE]), Reply(media=[IMAGE])]
    async with new_reef() as reef:
        await reef.serve(expert(*steps, Reply(unknown_content=[UNKNOWN])))
        results = [(await guide_on(reef, ask(), "Done.").agenerate("Hi")).messages[1] for _ in range(3)]
    assert [(result.text, result.media) for result in results[:2]] == [(WITH_SOURCES, [IMAGE]), ("", [IMAGE])]
    assert results[2].is_error and "unknown kind" in results[2].text


@pytest.mark.slow
async def test_an_answer_over_the_limit_is_an_error_that_is_still_counted(new_reef):  # noqa: F811
    async with new_reef() as reef:
        await reef.serve(expert(Reply(media=[ContentPart.image(IMAGE.data + bytes(13 * 2**20))])))
        response = await guide_on(reef, ask(), "Done.").agenerate("Hi")
    assert "16 MiB" in told(response.messages)[0] and response.usage.total_tokens == 45


def test_a_sync_program_asks_too():
    with Reef().sync as reef:
        reef.serve(expert(Reply(media=[IMAGE])))
        assert reef.ask("expert", "Draw it.").media == [IMAGE]
