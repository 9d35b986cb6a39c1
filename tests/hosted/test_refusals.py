"""What a model cannot do is refused before anything is sent."""

import pytest

from praval import CodeExecution, FileSearch, ImageGeneration, ToolSpec, WebFetch, WebSearch, errors
from tests.hosted.samples import CITATION
from tests.support.speakers import say

CLAUDE = "anthropic:claude-sonnet-5-5"
GEMINI = "gemini:gemini-3.5-flash"


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        (CLAUDE, {"tools": [ImageGeneration()]}, "has no ImageGeneration"),
        (CLAUDE, {"tools": [FileSearch(["vs_1"])]}, "has no FileSearch"),
        (GEMINI, {"tools": [FileSearch(["vs_1"])]}, "cannot search those stores"),
        ("openai:gpt-4.1", {"tools": [FileSearch(["fileSearchStores/a"])]}, "cannot search those stores"),
        ("ollama:test", {"tools": [WebSearch()]}, "has no WebSearch"),
        ("deepseek:any", {"tools": [WebSearch()]}, "opt in"),
        ("openai:gpt-4.1", {"tools": [WebFetch()]}, "use WebSearch"),
        ("azure:any", {"tools": [WebSearch()]}, "azure-responses:"),
        ("xai:grok-4", {"tools": [WebSearch()]}, "xai-responses:"),
        ("openai-chat:gpt-4.1", {"tools": [CodeExecution()]}, "'openai:' provider"),
        (GEMINI, {"tools": [WebFetch(max_uses=1)]}, "does not take `max_uses` on WebFetch"),
        (GEMINI, {"tools": [WebSearch()], "tool_choice": "required"}, "cannot be made to use"),
        (CLAUDE, {"logprobs": True}, "logprobs"),
        (CLAUDE, {"top_logprobs": 2}, "logprobs"),
        ("openai:gpt-4.1", {"cite_documents": True}, "cite_documents"),
    ],
)
def test_no_downgrade_leaves_out_what_was_asked_for(server, connect, model, fields, words):
    with pytest.raises(errors.CapabilityError, match=words):
        connect(model, downgrade=["drop", "emulate"]).invoke("Hi", **fields)
    assert server.requests == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [WebSearch]}, "with the brackets"),
        ({"tools": WebSearch()}, "give a list"),
        ({"tools": [{"type": "web_search"}]}, "such as WebSearch"),
        ({"logprobs": 5}, "top_logprobs"),
        ({"tools": [WebSearch(), WebSearch()]}, "Two tools are named 'web_search'"),
        ({"tools": [WebSearch(), ToolSpec("web_search")]}, "Two tools are named 'web_search'"),
        ({"tools": [WebSearch()], "tool_choice": "web_search"}, "offer it alone"),
    ],
)
def test_a_mistake_is_named(connect, fields, words):
    with pytest.raises(errors.InvalidRequestError, match=words):
        connect(CLAUDE).invoke("Hi", **fields)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: WebSearch(allowed_domains=[]), "empty allowed_domains"),
        (lambda: WebSearch(allowed_domains=["a.example"], blocked_domains=["b.example"]), "not both"),
        (lambda: WebFetch(blocked_domains=["https://a.example"]), "not the URL"),
        (lambda: WebSearch(max_uses=0), "above 0"),
        (lambda: WebSearch(location="Brno"), "a dict of texts"),
        (lambda: WebSearch(location={"country": "Wales"}), "two letters"),
        (lambda: FileSearch([]), "needs the id of a store"),
        (lambda: ImageGeneration(aspect_ratio="wide"), "such as '3:2'"),
        (lambda: ImageGeneration(format="bmp"), "png, jpeg, webp"),
    ],
)
def test_a_wrong_option_is_named(make, words):
    with pytest.raises(errors.InvalidRequestError, match=words):
        make()


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("ollama:test", {"tools": [WebSearch()]}),
        ("cohere:test", {"tools": [WebSearch()]}),
        ("bedrock:us.anthropic.claude-sonnet-4-6", {"tools": [WebSearch()]}),
        ("bedrock:us.amazon.nova-pro-v1:0", {"logprobs": True}),
        (CLAUDE, {"logprobs": True}),
        (GEMINI, {"cite_documents": True}),
        ("openai:test", {"cite_documents": True}),
        ("openai-chat:test", {"cite_documents": True}),
    ],
)
def test_no_profile_opts_in_to_what_the_protocol_cannot_ask_for(server, connect, model, fields):
    everything = {"hosted_tools": ["web_search"], "logprobs": True, "document_citations": True}
    with pytest.raises(errors.CapabilityError, match="remove it"):
        connect(model, capabilities=everything).invoke("Hi", **fields)
    assert server.requests == []


def test_a_users_message_has_no_citations(connect):
    message = {"role": "user", "content": ["Hi", {"type": "citation", "citation": CITATION.model_dump()}]}
    with pytest.raises(errors.InvalidRequestError, match="only an assistant has"):
        connect(CLAUDE).invoke([message])


@pytest.mark.parametrize("model", [CLAUDE, GEMINI, "openai:gpt-4.1"])
def test_the_choice_none_holds_for_hosted_tools(server, connect, model):
    server.default = say("Fine.")
    connect(model).invoke("Hi", tools=[WebSearch()], tool_choice="none")
    assert "tools" not in server.sent_json


@pytest.mark.parametrize(
    ("model", "sent"), [("anthropic:claude-haiku-4-5", {"type": "any"}), ("openai:gpt-4.1", "required")]
)
def test_a_required_search_that_is_not_made_is_an_error(server, connect, model, sent):
    server.default = say("I know that.")
    with pytest.raises(errors.ToolChoiceError):
        connect(model).invoke("Hi", tools=[WebSearch()], tool_choice="required")
    assert server.sent_json["tool_choice"] == sent
