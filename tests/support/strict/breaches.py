"""For each rule, a request that breaks it."""

from tests.support.strict import bedrock_breaches, hosted_breaches
from tests.support.strict.anthropic import thinking_signature
from tests.support.strict.openai import RESPONSES
from tests.support.strict.rules import AtMost, Between, Sent

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Hi"}
ASSISTANT = {"role": "assistant", "content": "Hello"}
SILENT = {"role": "assistant", "content": ""}
EMPTY = {"type": "object", "properties": {}}
STRING = {"type": "string"}
ASKED = {"role": "user", "parts": [{"text": "Hi"}]}
SAID = {"role": "model", "parts": [{"text": "Hello"}]}
CALLED = {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}}]}


def valid_request(service, model, **fields):
    if service == "bedrock":
        body = bedrock_breaches.to(model).body
    elif service == "gemini":
        body = {"contents": [ASKED]}
    elif service in RESPONSES:
        body = {"model": model, "input": [USER]}
    elif service == "anthropic":
        body = {"model": model, "messages": [USER], "max_tokens": 2000}
    else:
        body = {"model": model, "messages": [USER]}
    return Sent(service, model, body | fields, {"anthropic-version": "2026-10-21"}, "here")


def breach_of_setting(service, model, setting):
    match setting.allowed:
        case Between(low):
            value = low - 1
        case AtMost(items):
            value = ["a"] * (items + 1)
        case _:
            value = "unheard of"
    for key in reversed(setting.path.split(".")):
        value = {key: value}
    return valid_request(service, model, **value)


def to(name, *turns, **fields):
    service, _, model = name.partition(":")
    if turns:
        field = {"gemini": "contents", "openai": "input"}.get(service, "messages")
        fields[field] = list(turns)
    return valid_request(service, model, **fields)


def closed(**properties):
    return {**EMPTY, "properties": properties, "required": list(properties), "additionalProperties": False}


def nested(levels):
    return closed(inner=nested(levels - 1)) if levels else STRING


def offer(parameters=EMPTY, name="look"):
    return {"tools": [{"type": "function", "function": {"name": name, "parameters": parameters}}]}


def answer_in(schema, name="answer"):
    described = {"name": name, "schema": schema, "strict": True}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def calling(*ids, name="look"):
    function = {"name": name, "arguments": "{}"}
    return {
        "role": "assistant",
        "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids],
    }


def showing(part, role="user"):
    return {"role": role, "content": [part]}


def picture(media_type="image/png"):
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,AA=="}}


def _openai():
    gpt = "openai-chat:gpt-4.1"
    return {
        "no_sampling_while_reasoning": to("openai:gpt-6.2-sol", temperature=0.5),
        "tool_names_are_plain": to(gpt, **offer(name="a.b")),
        "parameters_are_a_plain_object": to(gpt, **offer(EMPTY | {"anyOf": [EMPTY]})),
        "parameters_have_properties": to(gpt, **offer({"type": "object"})),
        "arrays_have_items": to(gpt, **offer(closed(a={"type": "array"}))),
        "parameters_fit_draft_2020": to(gpt, **offer(closed(a={"type": "array", "items": [STRING]}))),
        "response_format_has_a_plain_name": to(gpt, **answer_in(closed(), "List[int]")),
        "strict_root_is_an_object": to(gpt, **answer_in(STRING)),
        "strict_objects_are_closed_and_all_required": to(gpt, **answer_in(EMPTY)),
        "strict_keywords_are_supported": to(gpt, **answer_in(closed(a=STRING | {"format": "uri"}))),
        "strict_items_are_typed": to(gpt, **answer_in(closed(a={"type": "array", "items": {}}))),
        "strict_references_stand_alone_and_name_a_definition": to(
            gpt, **answer_in(closed(a=STRING, b={"$ref": "#/properties/a"}))
        ),
        "strict_schemas_are_small_enough": to(gpt, **answer_in(nested(11))),
    }


def _chat():
    gpt = "openai-chat:gpt-4.1"
    text_file = {"type": "file", "file": {"file_data": "data:text/plain;base64,AA=="}}
    return {
        "there_is_a_message": to(gpt, messages=[]),
        "results_follow_their_calls": to(gpt, USER, calling("a"), USER),
        "call_ids_differ_within_a_turn": to(gpt, USER, calling("a", "a")),
        "a_list_of_calls_is_not_empty": to(gpt, USER, calling()),
        "call_ids_are_short": to(gpt, USER, calling("a" * 41)),
        "called_names_are_plain": to(gpt, USER, calling("a", name="toolbox.find")),
        "speakers_names_have_no_spaces": to(gpt, USER | {"name": "Ada Lovelace"}),
        "assistant_has_content_or_calls": to(gpt, USER, {"role": "assistant"}),
        "only_the_user_sends_media": to(gpt, showing(picture(), "tool")),
        "images_have_a_common_type": to(gpt, showing(picture("image/svg+xml"))),
        "only_audio_models_hear": to(gpt, showing({"type": "input_audio"})),
        "files_are_pdf_and_not_on_azure": to(gpt, showing(text_file)),
        "there_is_no_system_message": to("openai-chat:o1-mini", SYSTEM, USER),
        "no_tools_while_reasoning": to("openai-chat:gpt-6-luna", **offer()),
        "a_tool_choice_needs_tools": to(gpt, tool_choice="auto"),
    }


def _responses():
    gpt = "openai:gpt-6.2-sol"
    call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    return {
        "there_is_input": to(gpt, input=[]),
        "calls_and_outputs_pair_up": to(gpt, USER, call),
        "call_ids_are_short": to(gpt, call | {"call_id": "a" * 65}),
        "called_names_are_plain": to(gpt, call | {"name": "toolbox.find"}),
        "item_ids_differ": to(gpt, thought, thought),
        "reasoning_is_followed_by_what_it_led_to": to(gpt, USER, thought, USER),
        "unstored_reasoning_carries_its_content": to(gpt, thought, store=False),
        "reasoning_returns_to_the_account_that_encrypted_it": to(
            gpt, thought | {"encrypted_content": "AA=="}
        ),
        "only_reasoning_models_encrypt": to("openai:gpt-4.1", include=["reasoning.encrypted_content"]),
        "assistant_parts_are_output": to(gpt, showing({"type": "input_text", "text": "a"}, "assistant")),
        "images_have_a_common_type": to(
            gpt, showing({"type": "input_image", "image_url": "data:image/bmp;"})
        ),
        "files_are_documents": to(gpt, showing({"type": "input_file", "file_data": "data:audio/mpeg;"})),
        "only_one_model_hears": to(gpt, showing({"type": "input_audio"})),
    }


def _hosts():
    mistral = "mistral:mistral-medium-latest"
    claude = "openrouter:anthropic/claude-sonnet-5-6"
    return {
        "fields_are_known": to(mistral, seed=1),
        "message_fields_are_known": to(mistral, USER | {"name": "ada"}),
        "no_response_format_beside_tools": to("groq:any", **offer(), **answer_in(closed())),
        "assistant_turns_are_not_empty": to(mistral, USER, SILENT, USER),
        "only_a_prefix_ends_the_history": to(mistral, USER, ASSISTANT),
        "system_does_not_follow_the_model": to(mistral, USER, ASSISTANT, SYSTEM, USER),
        "call_ids_have_nine_characters": to(mistral, USER, calling("call_0")),
        "there_is_no_image": to("mistral:codestral-latest", showing(picture())),
        "this_turns_calls_keep_their_reasoning": to("deepseek:deepseek-flash", USER, calling("a")),
        "no_forced_tool_while_thinking": to("deepseek:deepseek-flash", **offer(), tool_choice="required"),
        "only_users_have_names": to("xai:grok-4.6", SYSTEM | {"name": "ada"}, USER),
        "no_message_is_empty": to("xai:grok-4.6", USER, SILENT, USER),
        "images_are_not_gif": to("xai:grok-4.6", showing(picture("image/gif"))),
        "call_ids_differ_for_claude": to(claude, USER, calling("a"), calling("a")),
        "parameters_suit_claude": to(claude, **offer({"oneOf": [EMPTY]})),
    }


def _local():
    llama_server = "llama-cpp:any"
    return {
        "system_comes_once_and_first": to("vllm:Qwen/Qwen3.5-9B", SYSTEM, SYSTEM, USER),
        "all_turns_alternate": to("vllm:gemma-3", USER, USER),
        "turns_without_calls_alternate": to("vllm:ministral", USER, calling("a"), USER),
        "mistral_turns_are_not_empty": to("vllm:ministral", USER, SILENT, USER),
        "mistral_call_ids_have_nine_characters": to("vllm:ministral", USER, calling("call_0")),
        "there_is_a_user_message": to("lmstudio:qwen3.5-9b", SYSTEM),
        "one_call_a_turn": to("vllm:llama-3.1", USER, calling("a", "b")),
        "at_most_one_assistant_turn_ends_the_history": to(llama_server, USER, ASSISTANT, ASSISTANT),
        "a_schema_leaves_room_for_calls": to(llama_server, **offer(), **answer_in(closed())),
        "grammars_have_no_boolean_schema": to(llama_server, **offer(closed(a=True))),
        "grammars_do_not_refer_to_their_root": to(llama_server, **offer(closed(a={"$ref": "#"}))),
        "grammar_patterns_are_anchored": to(llama_server, **offer(closed(a=STRING | {"pattern": "a"}))),
        "answer_patterns_are_simple": to("ollama:any", format=closed(a=STRING | {"pattern": r"^\d+$"})),
        "untyped_values_are_bare": to("ollama:any", format=closed(a={"title": "A"})),
        "parameters_fit_ollamas_types": to("ollama:any", **offer(closed(a=True))),
    }


def _cohere():
    command = "cohere:command-a-03-2025"

    def json_in(schema):
        return {"response_format": {"type": "json_object", "json_schema": schema}}

    return {
        "tool_names_are_identifiers": to(command, **offer(name="get-time")),
        "tools_say_something": to(command, **offer()),
        "no_text_beside_calls": to(command, USER, calling("a") | ASSISTANT),
        "only_one_penalty": to(command, presence_penalty=0.5, frequency_penalty=0.5),
        "no_response_format_beside_tools": to(command, **offer(), **json_in(closed(a=STRING))),
        "response_schema_is_an_object": to(command, **json_in(STRING)),
        "objects_require_a_property_that_they_have": to(command, **json_in(EMPTY)),
        "properties_are_typed": to(command, **json_in(closed(a={}))),
        "only_vision_models_see": to(command, showing(picture())),
    }


def _gemini():
    gemini = "gemini:gemini-4-hydrogen"
    zip_file = {"inlineData": {"mimeType": "application/zip", "data": "AA=="}}
    referring = closed(a=STRING, b={"$ref": "#/properties/a", "title": "B"})

    def answered(*others, name="look", **response):
        return {
            "role": "user",
            "parts": [{"functionResponse": {"name": name, "response": response}}, *others],
        }

    def declare(**declaration):
        return [{"functionDeclarations": [declaration]}]

    return {
        "there_is_a_user_turn": to(gemini, SAID),
        "no_content_is_empty": to(gemini, {"role": "user", "parts": []}),
        "calls_follow_a_user_turn": to(gemini, ASKED, SAID, CALLED, answered()),
        "responses_match_the_calls_before_them": to(gemini, ASKED, CALLED, ASKED),
        "responses_stand_alone": to(gemini, ASKED, CALLED, answered({"text": "See this."})),
        "responses_have_a_name": to(gemini, answered(name="")),
        "responses_hold_no_reference": to(gemini, answered(output=[{"$ref": "#"}])),
        "the_last_turn_is_not_the_models": to(gemini, ASKED, SAID),
        "this_turns_first_calls_are_signed": to(gemini, ASKED, CALLED, answered()),
        "signatures_return_to_the_backend_that_wrote_them": to(
            gemini, {"parts": [{"thoughtSignature": "AA=="}]}
        ),
        "media_has_a_type_that_gemini_reads": to(gemini, {"parts": [zip_file]}),
        "declarations_are_few_and_plainly_named": to(gemini, tools=declare(name="2fa")),
        "parameters_describe_an_object": to(gemini, tools=declare(name="a", parametersJsonSchema=STRING)),
        "references_stand_alone": to(gemini, generationConfig={"responseJsonSchema": referring}),
        "a_calling_config_needs_tools": to(gemini, toolConfig={"functionCallingConfig": {"mode": "ANY"}}),
        "no_schema_beside_functions": to(
            "gemini:gemini-2.5-pro",
            tools=declare(name="look"),
            generationConfig={"responseMimeType": "application/json"},
        ),
    }


def _anthropic():
    new = "anthropic:claude-sonnet-5-6"
    old = "anthropic:claude-haiku-4-5"
    budget = {"type": "enabled", "budget_tokens": 2000}
    failure = {"type": "tool_result", "tool_use_id": "a", "content": "", "is_error": True}
    drawing = {"type": "image", "source": {"type": "base64", "media_type": "image/svg+xml", "data": "AA=="}}
    nullables = {f"field_{number}": {"type": ["string", "null"]} for number in range(17)}

    def uses(id="a", name="look"):
        return showing({"type": "tool_use", "id": id, "name": name, "input": {}}, "assistant")

    def thought(signed):
        return showing({"type": "thinking", "thinking": "Hm.", "signature": signed}, "assistant")

    def tool(schema, name="look"):
        return [{"name": name, "input_schema": schema}]

    def output(schema):
        return {"format": {"type": "json_schema", "schema": schema}}

    signed_without_system = thought(thinking_signature(to(new, USER), "Hm."))
    return {
        "there_is_a_message": to(new, messages=[]),
        "no_message_is_empty": to(new, USER, SILENT, USER),
        "text_is_whole_characters": to(new, USER | {"content": "\ud83d"}),
        "no_text_is_blank": to(new, USER | {"content": " "}),
        "results_open_the_turn_after_their_calls": to(new, USER, uses(), USER),
        "call_ids_differ": to(new, uses(), USER, uses()),
        "call_ids_are_plain": to(new, uses("functions.look:0")),
        "called_names_have_a_sane_length": to(new, uses(name="n" * 201)),
        "a_failed_result_is_text": to(new, showing(failure)),
        "media_has_a_type_that_claude_reads": to(new, showing(drawing)),
        "system_entries_sit_between_user_and_assistant": to(new, USER, ASSISTANT, SYSTEM, USER),
        "there_is_no_system_entry": to(old, USER, SYSTEM),
        "there_is_no_prefill": to(new, USER, ASSISTANT),
        "a_prefill_does_not_end_in_whitespace": to(old, USER, ASSISTANT | {"content": "Lake "}),
        "thinking_keeps_its_signature": to(old, USER, thought(""), USER),
        "thinking_keeps_what_came_before_it": to(new, USER, signed_without_system, USER, system="Be brief."),
        "block_binding_needs_its_beta_and_adaptive_thinking": to(
            new, thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        ),
        "sampling_needs_the_older_api_version": to(old, temperature=0.5),
        "sampling_is_narrow_while_thinking": to(old, thinking=budget, top_p=0.5),
        "temperature_or_top_p": to(old, temperature=0.5, top_p=0.5),
        "a_budget_leaves_room_and_forces_no_tool": to(old, thinking=budget),
        "stop_sequences_are_not_blank": to(new, stop_sequences=["\n"]),
        "tool_names_are_plain_and_differ": to(new, tools=tool(EMPTY, "a.b")),
        "input_is_a_plain_object": to(new, tools=tool(EMPTY | {"anyOf": [EMPTY]})),
        "argument_names_are_plain": to(new, tools=tool(closed(**{"$filter": STRING}))),
        "input_fits_draft_2020": to(new, tools=tool(closed(a=STRING | {"required": True}))),
        "strict_schemas_use_what_is_enforced": to(
            new, output_config=output(closed(a=STRING | {"maxLength": 3}))
        ),
        "strict_references_resolve_and_end": to(new, output_config=output(closed(a={"$ref": "#"}))),
        "strict_schemas_are_simple_enough": to(old, output_config=output(closed(**nullables))),
    }


def _shapes():
    stray = USER | {"stray": 1}
    return {
        "fits_openai_chat": to("openai-chat:any", stray),
        "fits_openai_responses": to("openai:any", stray),
        "fits_anthropic": to("anthropic:any", stray),
        "fits_gemini": to("gemini:any", ASKED | {"stray": 1}),
        "fits_cohere": to("cohere:any", stray),
    }


_BY_FILE = {
    "openai": _openai(),
    "chat": _chat(),
    "responses": _responses(),
    "hosts": _hosts(),
    "local": _local(),
    "cohere": _cohere(),
    "gemini": _gemini(),
    "anthropic": _anthropic(),
    "shapes": _shapes(),
    "bedrock": bedrock_breaches.BREACHES,
    "hosted_tools": hosted_breaches.breaches(to),
}
BREACHES = {f"{file}.{name}": sent for file, breaches in _BY_FILE.items() for name, sent in breaches.items()}
