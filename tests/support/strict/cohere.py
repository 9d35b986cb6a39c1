"""Cohere's Chat v2. The rules that it shares with Chat Completions are in that protocol's file.

"The list of errors" is https://docs.cohere.com/reference/errors.
"""

from tests.support.strict import chat, openai, schemas
from tests.support.strict.rules import AtMost, Between, all_match, distinct, rule, settings

settings(
    "cohere 7.4 v2/raw_client.py",
    ("cohere", "p", Between(0.01, 0.99)),
    ("cohere", "k", Between(0, 500)),
    ("cohere", "presence_penalty", Between(0, 1)),
    ("cohere", "frequency_penalty", Between(0, 1)),
    ("cohere", "stop_sequences", AtMost(5)),
    ("cohere", "tool_choice", ("REQUIRED", "NONE")),
)


def response_schemas(sent):
    schema = sent.get("response_format.json_schema")
    return [] if schema is None else [schema]


@rule("cohere")
def tool_names_are_identifiers(sent):
    """The list of errors: "tool names can only contain certain characters (A-Za-z0-9_)"."""
    return all_match(r"[A-Za-z_][A-Za-z0-9_]*", (function["name"] for function in openai.functions(sent)))


@rule("cohere")
def tools_say_something(sent):
    """The list of errors: "tool must have at least a description, input, or output"."""
    return all(
        function.get("description") or function["parameters"].get("properties")
        for function in openai.functions(sent)
    )


@rule("cohere")
def no_text_beside_calls(sent):
    """vercel/ai#5794: "text content is not allowed when tool_calls are provided". Use `tool_plan`."""
    for message in chat.messages(sent, "assistant"):
        content = message.get("content") or []
        has_text = isinstance(content, str) or any(part["type"] == "text" for part in content)
        if has_text and chat.calls_of(message):
            return False
    return True


@rule("cohere")
def only_one_penalty(sent):
    """The list of errors: "cannot specify both frequency_penalty and presence_penalty"."""
    return not (sent.get("frequency_penalty") and sent.get("presence_penalty"))


@rule("cohere")
def no_response_format_beside_tools(sent):
    """cohere 7.4 types/response_format_v2.py."""
    return not (sent.get("tools") and sent.get("response_format"))


@rule("cohere")
def response_schema_is_an_object(sent):
    """The list of errors: "schema must be an object"."""
    return all(root.get("type") == "object" for root in response_schemas(sent))


@rule("cohere")
def objects_require_a_property_that_they_have(sent):
    """Cohere's guide to structured outputs; "required field name not found in properties"."""
    for node in schemas.nodes(*response_schemas(sent)):
        required = set(node.get("required", ()))
        if schemas.has_type(node, "object") and not (
            required and required <= set(node.get("properties", ()))
        ):
            return False
    return True


@rule("cohere")
def properties_are_typed(sent):
    """The list of errors: "property title must have a type"."""
    found = schemas.nodes(*response_schemas(sent))
    return all(schemas.is_typed(child) for node in found for child in schemas.children(node, ["properties"]))


@rule("cohere:command-r*", "cohere:command-a-03-2025", "cohere:command-a-reasoning*")
def only_vision_models_see(sent):
    """litellm 1.115 model_prices_and_context_window_backup.json, supports_vision."""
    return all(part["type"] != "image_url" for part in chat.parts(sent))


@rule("cohere")
def no_response_format_beside_documents(sent):
    """cohere 7.4 types/response_format_v2.py."""
    return not (sent.get("documents") and sent.get("response_format"))


@rule("cohere")
def document_ids_differ(sent):
    """cohere 7.4 types/document.py: an id is unique."""
    return distinct(
        each["id"] for each in sent.get("documents", ()) if isinstance(each, dict) and "id" in each
    )
