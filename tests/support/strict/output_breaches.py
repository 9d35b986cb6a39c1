"""Requests that break the rules of Gemini, Cohere and Chat on hosted tools, documents and logprobs."""

from dataclasses import replace

from tests.support.strict.breaches import ASKED, to

_SEARCH = {"googleSearch": {}}
_MIXED = [_SEARCH, {"functionDeclarations": [{"name": "look"}]}]
_NEW = "gemini:gemini-3.8-flash"
_OLD = "gemini:gemini-2.5-pro"


def _with_a_key(sent):
    return replace(sent, headers={"x-goog-api-key": "key"})


def _ran(tool_type):
    return {"role": "model", "parts": [{"toolCall": {"toolType": tool_type}}]}


OUTPUT_BREACHES = {
    "gemini.built_in_tools_stand_alone": to(_OLD, tools=_MIXED),
    "gemini.older_models_show_no_calls": to(_OLD, ASKED, _ran("URL_CONTEXT"), ASKED),
    "gemini.mixed_tools_show_their_calls": _with_a_key(to(_NEW, tools=_MIXED)),
    "gemini.media_processing_is_not_replayed": to(_NEW, ASKED, _ran("MEDIA_PROCESSING"), ASKED),
    "gemini.some_settings_are_for_vertex": _with_a_key(
        to(_NEW, tools=[{"googleSearch": {"excludeDomains": ["example.com"]}}])
    ),
    "gemini.only_image_models_draw": to(_NEW, generationConfig={"responseModalities": ["IMAGE"]}),
    "gemini.top_logprobs_need_logprobs": to(_NEW, generationConfig={"logprobs": 2}),
    "cohere.no_response_format_beside_documents": to(
        "cohere:any", documents=["Notes"], response_format={"type": "json_object"}
    ),
    "cohere.document_ids_differ": to("cohere:any", documents=[{"id": "0", "data": {}}] * 2),
    "chat.top_logprobs_need_logprobs": to("deepseek:any", top_logprobs=2),
    "chat.only_search_models_search": to("openai-chat:gpt-4o", web_search_options={}),
    "chat.other_tools_are_the_hosts_own": to("groq:qwen/qwen3-32b", tools=[{"type": "browser_search"}]),
}
