"""The long run as a careful user would write it on each SDK, and the floor.

Each loop reads raw events, keeps its history as plain dicts, builds its tools once, and checks no argument.
"""

import json

from ...long_task import DESCRIPTION, PARAMETERS, TOOL_NAMES
from .archive import Archive

FUNCTIONS = [{"name": name, "description": DESCRIPTION, "parameters": PARAMETERS} for name in TOOL_NAMES]
CHAT_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
CHAT_SETTINGS = {"model": "bench", "stream": True, "stream_options": {"include_usage": True}}


def _new_call(id: str, name: str) -> dict:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}


async def _chat_result(call: dict, functions: dict) -> dict:
    function = call["function"]
    result = await functions[function["name"]](**json.loads(function["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": result}


def openai_chat(client, archive: Archive):
    create = client.client.chat.completions.create
    return _on_chat_chunks(
        lambda messages: create(messages=messages, tools=CHAT_TOOLS, **CHAT_SETTINGS), archive
    )


def liter_llm(client, archive: Archive):
    async def chunks_for(messages: list[dict]):
        return client.client.chat_stream(client.request(messages, tools=CHAT_TOOLS, **CHAT_SETTINGS))

    return _on_chat_chunks(chunks_for, archive)


def _on_chat_chunks(chunks_for, archive: Archive):
    """Each field of a chunk is read once, since liter-llm makes a copy for every read."""
    functions = archive.functions()

    async def run(prompt: str) -> None:
        messages = [{"role": "user", "content": prompt}]
        while True:
            words = []
            calls = []
            async for chunk in await chunks_for(messages):
                choices = chunk.choices
                if not choices:
                    continue
                delta = choices[0].delta
                if text := delta.content:
                    words.append(text)
                for piece in delta.tool_calls or ():
                    if piece.id:
                        calls.append(_new_call(piece.id, piece.function.name))
                    calls[piece.index]["function"]["arguments"] += piece.function.arguments
            archive.heard += words
            if not calls:
                return
            messages.append({"role": "assistant", "content": "".join(words), "tool_calls": calls})
            messages += [await _chat_result(call, functions) for call in calls]

    return run


def aimux(client, archive: Archive):
    from aimux import stream_text

    functions = archive.functions(sync=True)
    tool = {"type": "function", "description": DESCRIPTION, "input_schema": PARAMETERS}
    options = {"tools": [{**tool, "name": name} for name in TOOL_NAMES]}

    def run(prompt: str) -> None:
        messages = [{"role": "user", "content": prompt}]
        while True:
            words = []
            calls = []
            for part in stream_text(client.model, messages, options):
                if "TextDelta" in part:
                    words.append(part["TextDelta"]["delta"])
                elif "ToolCall" in part:
                    calls.append(part["ToolCall"])
            archive.heard += words
            if not calls:
                return
            said = [{"type": "text", "text": "".join(words)}]
            results = []
            for call in calls:
                named = {"tool_call_id": call["tool_call_id"], "tool_name": call["tool_name"]}
                result = functions[call["tool_name"]](**call["input"])
                said.append({"type": "tool_call", **named, "input": call["input"]})
                results.append({"type": "tool_result", **named, "result": result})
            messages.append({"role": "assistant", "content": said})
            messages.append({"role": "tool", "content": results})

    return run


def bare(client, archive: Archive):
    """HTTP and a JSON parse of each event. Each message is written as JSON once."""
    from pydantic_core import to_json

    from ...clients.aiohttp import deltas_in

    functions = archive.functions()
    head = to_json({**CHAT_SETTINGS, "tools": CHAT_TOOLS})[:-1] + b',"messages":['

    async def deltas_of(body: bytes) -> list[dict]:
        deltas = []
        async with client.session.post(client.url, data=body) as response:
            rest = b""
            async for data in response.content.iter_any():
                arrived, rest = deltas_in(rest + data)
                deltas += arrived
        return deltas

    async def run(prompt: str) -> None:
        pieces = [head, to_json({"role": "user", "content": prompt})]
        while True:
            words = []
            calls = []
            for delta in await deltas_of(b"".join([*pieces, b"]}"])):
                if delta.get("content"):
                    words.append(delta["content"])
                for piece in delta.get("tool_calls", ()):
                    if "id" in piece:
                        calls.append(_new_call(piece["id"], piece["function"]["name"]))
                    calls[piece["index"]]["function"]["arguments"] += piece["function"]["arguments"]
            archive.heard += words
            if not calls:
                return
            pieces.append(
                b"," + to_json({"role": "assistant", "content": "".join(words), "tool_calls": calls})
            )
            pieces += [b"," + to_json(await _chat_result(call, functions)) for call in calls]

    return run


def openai_responses(client, archive: Archive):
    functions = archive.functions()
    tools = [{"type": "function", **function, "strict": False} for function in FUNCTIONS]
    create = client.client.responses.create

    async def run(prompt: str) -> None:
        items = [{"role": "user", "content": prompt}]
        while True:
            calls = []
            async for event in await create(
                model="bench", input=items, tools=tools, store=False, stream=True
            ):
                if event.type == "response.output_text.delta":
                    archive.heard.append(event.delta)
                elif event.type == "response.output_item.done":
                    items.append(event.item.to_dict())
                    if event.item.type == "function_call":
                        calls.append(event.item)
            if not calls:
                return
            for call in calls:
                result = await functions[call.name](**json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})

    return run


def anthropic(client, archive: Archive):
    functions = archive.functions()
    tools = [{"name": name, "description": DESCRIPTION, "input_schema": PARAMETERS} for name in TOOL_NAMES]
    settings = {"model": "bench", "max_tokens": 16384, "tools": tools, "stream": True}

    async def run(prompt: str) -> None:
        messages = [{"role": "user", "content": prompt}]
        while True:
            words = []
            calls = []
            async for event in await client.client.messages.create(messages=messages, **settings):
                if event.type == "content_block_start" and event.content_block.type == "tool_use":
                    block = event.content_block
                    calls.append({"type": "tool_use", "id": block.id, "name": block.name, "input": ""})
                elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                    words.append(event.delta.text)
                elif event.type == "content_block_delta":
                    calls[-1]["input"] += event.delta.partial_json
            archive.heard += words
            if not calls:
                return
            results = []
            for call in calls:
                call["input"] = json.loads(call["input"])
                result = await functions[call["name"]](**call["input"])
                results.append({"type": "tool_result", "tool_use_id": call["id"], "content": result})
            messages.append(
                {"role": "assistant", "content": [{"type": "text", "text": "".join(words)}, *calls]}
            )
            messages.append({"role": "user", "content": results})

    return run


def gemini(client, archive: Archive):
    """With the SDK's own objects, since it would make them from dicts again in each round."""
    from google.genai import types

    functions = archive.functions()
    declarations = [
        types.FunctionDeclaration(name=name, description=DESCRIPTION, parameters_json_schema=PARAMETERS)
        for name in TOOL_NAMES
    ]
    config = types.GenerateContentConfig(
        tools=[types.Tool(function_declarations=declarations)],
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    )
    stream = client.client.aio.models.generate_content_stream

    async def result_of(call) -> types.Part:
        response = {"output": await functions[call.name](**call.args)}
        return types.Part(
            function_response=types.FunctionResponse(id=call.id, name=call.name, response=response)
        )

    async def run(prompt: str) -> None:
        contents = [types.Content(role="user", parts=[types.Part(text=prompt)])]
        while True:
            words = []
            calls = []
            async for chunk in await stream(model="bench", contents=contents, config=config):
                part = chunk.candidates[0].content.parts[0]
                if part.function_call:
                    calls.append(part)
                elif part.text:
                    words.append(part.text)
            archive.heard += words
            if not calls:
                return
            results = [await result_of(part.function_call) for part in calls]
            contents.append(types.Content(role="model", parts=[types.Part(text="".join(words)), *calls]))
            contents.append(types.Content(role="user", parts=results))

    return run


def cohere(client, archive: Archive):
    functions = archive.functions()

    async def run(prompt: str) -> None:
        messages = [{"role": "user", "content": prompt}]
        while True:
            words = []
            calls = []
            async for event in client.client.chat_stream(model="bench", messages=messages, tools=CHAT_TOOLS):
                if event.type == "content-delta":
                    words.append(event.delta.message.content.text)
                elif event.type == "tool-call-start":
                    call = event.delta.message.tool_calls
                    calls.append(_new_call(call.id, call.function.name))
                elif event.type == "tool-call-delta":
                    calls[-1]["function"]["arguments"] += event.delta.message.tool_calls.function.arguments
            archive.heard += words
            if not calls:
                return
            messages.append({"role": "assistant", "tool_plan": "".join(words), "tool_calls": calls})
            messages += [await _chat_result(call, functions) for call in calls]

    return run
