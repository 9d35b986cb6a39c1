"""Gemini's generateContent."""

from itertools import pairwise

from tests.support.strict import schemas
from tests.support.strict.rules import NEVER, AtMost, Between, all_match, models, rule, settings, signature

PLACEHOLDER = "skip_thought_signature_validator"
_LEVEL = "generationConfig.thinkingConfig.thinkingLevel"
_BUDGET = "generationConfig.thinkingConfig.thinkingBudget"
_GRADED = ("LOW", "MEDIUM", "HIGH")
_SIGNING = ("gemini-[34]*", "gemini-helium*")
_WITHOUT_MINIMAL = ("gemini-3.[78]-flash", "gemini-3.1-pro*", "gemini-4-argon*", "gemini-4-carbon*")
_WITHOUT_PREFILL = ("gemini-3.5-flash-lite*", "gemini-3.[6-9]*", "gemini-4*", "gemini-helium*")

settings(
    "pydantic-ai profiles/google.py, _MODEL_THINKING_LEVELS",
    ("gemini:gemini-2*", _LEVEL, NEVER),
    ("gemini:gemini-3*", _LEVEL, ("MINIMAL", *_GRADED)),
    (models("gemini", *_WITHOUT_MINIMAL), _LEVEL, _GRADED),
    ("gemini:gemini-3-pro*", _LEVEL, ("LOW", "HIGH")),
    (models("gemini", "gemini-4-hydrogen*", "gemini-4-neon*"), _LEVEL, (*_GRADED, "XHIGH")),
)
settings(
    "pydantic-ai models/google.py; a budget of -1 lets the model choose",
    ("gemini:gemini-2.5-pro*", _BUDGET, {-1, *range(128, 32_769)}),
    ("gemini:gemini-2.5-flash-lite", _BUDGET, {-1, 0, *range(512, 24_577)}),
    ("gemini:gemini-2.5-flash", _BUDGET, {-1, *range(1, 24_577)}),
    ("gemini:gemini-3.5-flash-lite", _BUDGET, {-1, *range(1, 24_577)}),
    ("gemini", "generationConfig.presencePenalty", NEVER),
    ("gemini", "generationConfig.frequencyPenalty", NEVER),
)
settings(
    "Google's API reference, GenerationConfig",
    ("gemini", "generationConfig.temperature", Between(0, 2)),
    ("gemini", "generationConfig.stopSequences", AtMost(5)),
)
settings(
    "\"Invalid value at 'generation_config.seed' (TYPE_INT32)\"",
    ("gemini", "generationConfig.seed", Between(-(2**31), 2**31 - 1)),
)


def contents(sent):
    return sent.get("contents", [])


def parts(sent):
    return [part for content in contents(sent) for part in content.get("parts", ())]


def having(content, kind):
    return [part[kind] for part in content.get("parts", ()) if kind in part]


def tools(sent):
    """Google reads a lone object as a list of one."""
    given = sent.get("tools", [])
    return given if isinstance(given, list) else [given]


def declarations(sent):
    return [each for tool in tools(sent) for each in tool.get("functionDeclarations", ())]


def signs_calls(sent):
    return sent.model_is(*_SIGNING)


def thought_signature(sent):
    return signature("gemini", sent.address)


@rule("gemini")
def there_is_a_user_turn(sent):
    """pydantic-ai models/google.py, _needs_leading_user_turn."""
    return any(content.get("role", "user") == "user" for content in contents(sent))


@rule("gemini")
def no_content_is_empty(sent):
    """54xzh/FLIT#70: "required oneof field 'data'"; also "contents.parts must not be empty"."""
    return all(content.get("parts") and all(content["parts"]) for content in contents(sent))


@rule("gemini")
def calls_follow_a_user_turn(sent):
    """pydantic-ai models/google.py, _needs_leading_user_turn."""
    pairs = pairwise([{"role": "model"}, *contents(sent)])
    return not any(before.get("role") == "model" and having(turn, "functionCall") for before, turn in pairs)


@rule("gemini")
def responses_match_the_calls_before_them(sent):
    """google-gemini/gemini-cli#17068: a turn of calls is followed by exactly as many responses."""
    for before, turn in pairwise([{}, *contents(sent), {}]):
        called = sorted(call["name"] for call in having(before, "functionCall"))
        if called != sorted(response["name"] for response in having(turn, "functionResponse")):
            return False
    return True


@rule("gemini")
def responses_stand_alone(sent):
    """pydantic-ai models/google.py, _split_function_responses; vellum-ai/vellum-assistant#1901."""
    counts = [(len(having(turn, "functionResponse")), len(turn.get("parts", ()))) for turn in contents(sent)]
    return all(responses in (0, total) for responses, total in counts)


@rule("gemini")
def responses_have_a_name(sent):
    """The error is "function_response.name: Name cannot be empty"."""
    return all(part["functionResponse"]["name"] for part in parts(sent) if "functionResponse" in part)


@rule("gemini")
def responses_hold_no_reference(sent):
    """pydantic-ai models/google.py: a `$ref` key is read as the name of one of the response's parts."""

    def refers(value):
        if isinstance(value, dict):
            return "$ref" in value or any(map(refers, value.values()))
        return isinstance(value, list) and any(map(refers, value))

    responses = [part["functionResponse"] for part in parts(sent) if "functionResponse" in part]
    return not any(refers(each["response"]) and not each.get("parts") for each in responses)


@rule(*models("gemini", *_WITHOUT_PREFILL))
def the_last_turn_is_not_the_models(sent):
    """LibreChat-AI/agents#323, cline/cline#12521: "Requests ending with a model turn are not supported"."""
    return all(last.get("role") != "model" for last in contents(sent)[-1:])


@rule(*models("gemini", *_SIGNING))
def this_turns_first_calls_are_signed(sent):
    """pydantic-ai models/google.py, _function_call_part_dict; earendil-works/pi#6996."""
    for content in reversed(contents(sent)):
        if content.get("role") == "user" and having(content, "text"):
            break
        calls = [part for part in content.get("parts", ()) if "functionCall" in part]
        if calls and not calls[0].get("thoughtSignature"):
            return False
    return True


@rule("gemini")
def signatures_return_to_the_backend_that_wrote_them(sent):
    """pydantic-ai models/google.py: the Gemini API and Vertex refuse each other's signatures."""
    given = {part.get("thoughtSignature") for part in parts(sent)}
    return sent.address is None or given <= {None, PLACEHOLDER, thought_signature(sent)}


@rule("gemini")
def media_has_a_type_that_gemini_reads(sent):
    """pydantic-ai profiles/google.py, _set_gemini_file_input. The error is "Unsupported MIME type"."""
    refused = {"image/svg+xml", "application/zip", "application/octet-stream"}
    return not any(
        part["inlineData"].get("mimeType") in refused for part in parts(sent) if "inlineData" in part
    )


@rule("gemini")
def declarations_are_few_and_plainly_named(sent):
    """google-genai 3.12 types.py, FunctionDeclaration.name and Tool.function_declarations."""
    names = [each["name"] for each in declarations(sent)]
    return len(names) <= 512 and all_match(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", names)


@rule("gemini")
def parameters_describe_an_object(sent):
    """google-genai 3.12 types.py, FunctionDeclaration.parameters_json_schema."""
    given = [each["parametersJsonSchema"] for each in declarations(sent) if each.get("parametersJsonSchema")]
    return all(root.get("type", "object") == "object" for root in given)


@rule("gemini")
def references_stand_alone(sent):
    """google-genai 3.12 types.py, response_json_schema: only `$` keywords may be beside one."""
    root = sent.get("generationConfig.responseJsonSchema", {})
    referring = [node for node in schemas.nodes(root) if "$ref" in node]
    return all(key.startswith("$") for node in referring for key in node) and schemas.references_resolve(root)


@rule("gemini")
def a_calling_config_needs_tools(sent):
    """pydantic-ai models/google.py: "Function calling config is set without function_declarations"."""
    return bool(tools(sent)) or not sent.get("toolConfig.functionCallingConfig")


@rule("gemini:gemini-2*")
def no_schema_beside_functions(sent):
    """pydantic-ai models/google.py: they go together from Gemini 3 on."""
    return not (declarations(sent) and sent.get("generationConfig.responseMimeType") == "application/json")


_BUILT_IN = {"googleSearch", "urlContext", "codeExecution", "fileSearch"}
_SHOWS_CALLS = "toolConfig.includeServerSideToolInvocations"


def built_in_tools(sent):
    return {name for tool in tools(sent) for name in tool} & _BUILT_IN


def steps(sent):
    """The calls of Gemini's own tools, and their responses."""
    return [part[kind] for part in parts(sent) for kind in ("toolCall", "toolResponse") if kind in part]


def may_be_on_vertex(sent):
    """The Gemini API takes a key in a header of its own. A recording has no headers."""
    return "x-goog-api-key" not in sent.headers


@rule("gemini:gemini-2*")
def built_in_tools_stand_alone(sent):
    """pydantic-ai models/google.py: they go with functions from Gemini 3 on."""
    return not (built_in_tools(sent) and declarations(sent))


@rule("gemini:gemini-2*")
def older_models_show_no_calls(sent):
    """pydantic-ai models/google.py: "Tool call context circulation is not enabled"."""
    return not (sent.get(_SHOWS_CALLS) or steps(sent))


@rule(*models("gemini", *_SIGNING))
def mixed_tools_show_their_calls(sent):
    """pydantic-ai models/google.py: the Gemini API requires it, and Vertex ignores it."""
    is_mixed = built_in_tools(sent) and declarations(sent)
    return not is_mixed or may_be_on_vertex(sent) or bool(sent.get(_SHOWS_CALLS))


@rule("gemini")
def media_processing_is_not_replayed(sent):
    """pydantic-ai models/google.py, _replays_native_part: it is a 400."""
    return all(step.get("toolType") != "MEDIA_PROCESSING" for step in steps(sent))


@rule("gemini")
def some_settings_are_for_vertex(sent):
    """google-genai 3.12 types.py: GoogleSearch.exclude_domains and ImageConfig.image_output_options."""
    excludes = any("excludeDomains" in tool.get("googleSearch", {}) for tool in tools(sent))
    return may_be_on_vertex(sent) or not (
        excludes or sent.get("generationConfig.imageConfig.imageOutputOptions")
    )


@rule("gemini")
def only_image_models_draw(sent):
    """pydantic-ai profiles/google.py, supports_image_output and supports_tools."""
    if sent.model_is("*image*", "*nano-banana*"):
        return not declarations(sent)
    return "IMAGE" not in sent.get("generationConfig.responseModalities", ())


@rule("gemini")
def top_logprobs_need_logprobs(sent):
    """google-genai 3.12 types.py, GenerationConfig.logprobs."""
    return not sent.get("generationConfig.logprobs") or bool(sent.get("generationConfig.responseLogprobs"))
