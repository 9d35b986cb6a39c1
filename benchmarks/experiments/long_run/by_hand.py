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
    functions = archive.functions()
    create = client.client.chat.completions.create

    async def run(prompt: str) -> None:
        messages = [{"role": "user", "content": prompt}]
        while True:
            words = []
            calls = []
            async for chunk in await create(messages=messages, tools=CHAT_TOOLS, **CHAT_SETTINGS):
                if not chunk.choices:
                    continue
                delta = chunk.choices[0].delta
                if delta.content:
                    words.append(delta.content)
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


def bare(client, archive: Archive):
    """HTTP and a JSON parse of each event. Each message is written as JSON once."""
    functions = archive.functions()
    head = json.dumps({**CHAT_SETTINGS, "tools": CHAT_TOOLS})[:-1].encode() + b',"messages":['
    headers = {"Content-Type": "application/json"}

    def written(message: dict) -> bytes:
        return json.dumps(message, ensure_ascii=False).encode()

    async def deltas_of(body: bytes) -> list[dict]:
        deltas = []
        async with client.session.post(client.url, data=body, headers=headers) as response:
            rest = b""
            async for data in response.content.iter_any():
                *events, rest = (rest + data).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]":
                        deltas += [choice["delta"] for choice in json.loads(event[6:].decode())["choices"]]
        return deltas

    async def run(prompt: str) -> None:
        pieces = [head, written({"role": "user", "content": prompt})]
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
                b"," + written({"role": "assistant", "content": "".join(words), "tool_calls": calls})
            )
            pieces += [b"," + written(await _chat_result(call, functions)) for call in calls]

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
