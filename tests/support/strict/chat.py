"""Chat Completions: the rules that OpenAI has, and shares with some of the hosts that copy its API."""

from tests.support.strict import openai
from tests.support.strict.openai import CHAT, ROUTED
from tests.support.strict.rules import all_match, distinct, media_type_of, models, rule

HOSTS = ("groq", "openrouter", "deepseek", "mistral", "cerebras", "together", "xai")


def messages(sent, *roles):
    return [message for message in sent.body["messages"] if not roles or message["role"] in roles]


def roles(sent):
    return [message["role"] for message in messages(sent)]


def calls_of(message):
    return message.get("tool_calls") or []


def calls(sent):
    return [call for message in messages(sent) for call in calls_of(message)]


def parts(sent, *roles):
    """Of the messages whose content is a list."""
    contents = [message.get("content") for message in messages(sent, *roles)]
    return [part for content in contents if isinstance(content, list) for part in content]


def image_types(sent):
    """Of the images that are sent inline."""
    urls = [part["image_url"]["url"] for part in parts(sent) if part["type"] == "image_url"]
    return {media_type_of(url) for url in urls} - {None}


@rule(*CHAT, *HOSTS, "cohere", "vllm", "llama-cpp", "lmstudio")
def there_is_a_message(sent):
    """`messages` is required by every SDK, and OpenAI answers an empty list with "empty array"."""
    return bool(sent.body["messages"])


@rule(*CHAT, ROUTED, "openrouter:anthropic/*", "deepseek", "mistral", "cohere")
def results_follow_their_calls(sent):
    """OpenAI and DeepSeek: "must be followed by tool messages responding to each 'tool_call_id'".

    Mistral: "Not the same number of function calls and responses". Cohere: "tool call id not found".
    """
    waiting = []
    for message in messages(sent):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return False
        else:
            waiting = [call["id"] for call in calls_of(message)]
    return not waiting


@rule(*CHAT, "deepseek", "mistral", "cohere")
def call_ids_differ_within_a_turn(sent):
    """openclaw/openclaw#47136; BuilderIO/agent-native#2312; Cohere: "cannot have duplicate tool ids"."""
    return all(distinct(call["id"] for call in calls_of(message)) for message in messages(sent))


@rule(*CHAT, "deepseek")
def a_list_of_calls_is_not_empty(sent):
    """NousResearch/hermes-agent#79221: "Invalid 'messages[N].tool_calls': empty array"."""
    return all(message.get("tool_calls") != [] for message in messages(sent))


@rule(*CHAT)
def call_ids_are_short(sent):
    """The error is "Expected a string with maximum length 40"."""
    return all(len(call["id"]) <= 40 for call in calls(sent))


@rule(*CHAT, ROUTED, "mistral")
def called_names_are_plain(sent):
    """mcp-use/mcp-use#90. Mistral: "Function name was ... but must be a-z, A-Z, 0-9", of at most 64."""
    pattern = r"[A-Za-z0-9_-]{1,64}" if sent.service == "mistral" else r"[A-Za-z0-9_-]+"
    return all_match(pattern, (call["function"]["name"] for call in calls(sent)))


@rule(*CHAT)
def speakers_names_have_no_spaces(sent):
    """jekalmin/extended_openai_conversation#251: "Invalid 'messages[1].name'", for a space."""
    return all_match(r"\S+", (message["name"] for message in messages(sent) if "name" in message))


@rule(*CHAT, "groq", "deepseek", "llama-cpp")
def assistant_has_content_or_calls(sent):
    """openai 3.77 and groq 1.7, chat_completion_assistant_message_param.py; seen on llama-server b9222.

    DeepSeek: "Invalid assistant message: content or tool_calls must be set".
    """
    return all(each.get("content") is not None or calls_of(each) for each in messages(sent, "assistant"))


@rule(*CHAT, "cerebras")
def only_the_user_sends_media(sent):
    """openai 3.77 types/chat/ and cerebras 2.0 types/chat/: the other roles have only text parts."""
    return all(part["type"] in ("text", "refusal") for part in parts(sent, "assistant", "tool"))


@rule(*CHAT, "groq")
def images_have_a_common_type(sent):
    """The recording vision-base64-edcb-02; pydantic-ai providers/groq.py."""
    return image_types(sent) <= openai.IMAGE_TYPES


@rule("openai-chat")
def only_audio_models_hear(sent):
    """pydantic-ai providers/openai.py; the recording multimodal-tool-return-matrix-...-46e5-02."""
    return "audio" in sent.model or all(part["type"] != "input_audio" for part in parts(sent))


@rule(*CHAT)
def files_are_pdf_and_not_on_azure(sent):
    """pydantic-ai models/openai/_chat_model.py and providers/azure.py."""
    files = [part["file"] for part in parts(sent) if part["type"] == "file"]
    if sent.service == "azure":
        return not files
    return all(media_type_of(file["file_data"]) == "application/pdf" for file in files if "file_data" in file)


@rule("openai-chat:o1-mini")
def there_is_no_system_message(sent):
    """The recording openai-o1-mini-system-role-system-90bd-01."""
    return "system" not in roles(sent)


@rule(*models("openai-chat", "gpt-5.[456]*", "gpt-6*"))
def no_tools_while_reasoning(sent):
    """pydantic-ai profiles/openai.py. GPT-5.5 refuses them only beside an explicit effort."""
    if sent.model_is("gpt-5.5*") and not openai.effort(sent):
        return True
    return not (sent.get("tools") and openai.reasons(sent))


@rule(*CHAT, "xai", "vllm", "cohere")
def a_tool_choice_needs_tools(sent):
    """OpenAI: "'tool_choice' is only allowed when 'tools' are specified"; cohere 7.4 v2/raw_client.py.

    xAI: "A tool_choice was set on the request but no tools were specified". vLLM: "`tools` must be set".
    """
    return bool(sent.get("tools")) or sent.get("tool_choice", "none") in ("none", "NONE")


@rule(*CHAT, "deepseek", "cerebras", "llama-cpp")
def top_logprobs_need_logprobs(sent):
    """openai 3.77 types/chat/completion_create_params.py, whose words the others repeat."""
    return sent.get("top_logprobs") is None or sent.get("logprobs") is True


@rule(*CHAT)
def only_search_models_search(sent):
    """pydantic-ai profiles/openai.py, openai_chat_supports_web_search."""
    return "web_search_options" not in sent.body or "search" in sent.model


@rule(*HOSTS)
def other_tools_are_the_hosts_own(sent):
    """Groq's guide to built-in tools, which only gpt-oss has; OpenRouter's guide to server tools."""
    kinds = {tool.get("type", "function") for tool in sent.get("tools", ())} - {"function"}
    if sent.service == "groq" and sent.model_is("openai/gpt-oss*"):
        return kinds <= {"browser_search", "code_interpreter"}
    return all(sent.service == "openrouter" and kind.startswith("openrouter:") for kind in kinds)
