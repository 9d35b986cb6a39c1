"""Stream to a browser, stop when it leaves, and take approvals.

    pip install fastapi uvicorn && uvicorn --app-dir examples web_service:app

A real service must check who is asking and who is approving.
"""

import json
import os
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel

from praval import EventStream, ModelRuntime, errors, tool

app = FastAPI()
runtime = ModelRuntime(os.environ.get("PRAVAL_MODEL", "openai:gpt-6.2-sol"))


@tool(requires_approval=True)
def refund(order: str, amount: float) -> str:
    """Pay an order back."""
    return f"Refunded {amount} for {order}."


class Question(BaseModel):
    text: str


class Verdict(BaseModel):
    approve: bool


async def as_lines(events: EventStream) -> AsyncIterator[str]:
    """When the browser leaves, this is cancelled or dropped, and the model's request closes with it."""
    row: dict[str, Any]
    try:
        async for event in events:  # The plain form, since this generator yields.
            if event.type == "delta":
                row = {"text": event.delta}
            elif event.type == "approval_required":
                calls = {call.id: call.tool_call.model_dump() for call in event.interventions}
                row = {"run_id": event.run_id, "calls": calls}
            else:
                continue
            yield json.dumps(row) + "\n"
    except errors.PravalError as error:
        yield json.dumps({"text": f"[{type(error).__name__}]"}) + "\n"
    finally:
        await events.aclose()


@app.post("/ask")
async def ask(question: Question) -> StreamingResponse:
    return StreamingResponse(as_lines(runtime.astream(question.text, tools=[refund])))


@app.post("/calls/{id}")
async def decide(id: str, verdict: Verdict) -> None:
    try:
        if verdict.approve:
            await runtime.aapprove(id, reviewer="web")
        else:
            await runtime.areject(id, reviewer="web")
    except (errors.NotFoundError, errors.AlreadyDecidedError) as error:
        raise HTTPException(409, str(error)) from None


@app.post("/runs/{run_id}")
async def resume(run_id: str) -> StreamingResponse:
    return StreamingResponse(as_lines(runtime.aresume_stream(run_id, tools=[refund])))


@app.get("/", response_class=HTMLResponse)
async def page() -> str:
    return """<!doctype html>
<form><input name="text" size="60" value="Refund order B7."> <button>Ask</button></form><pre></pre>
<script>
function post(url, body) {
  const headers = {"content-type": "application/json"};
  return fetch(url, {method: "POST", headers, body: JSON.stringify(body)});
}

async function handle(row) {
  if (row.text) document.querySelector("pre").append(row.text);
  if (!row.run_id) return;
  // The run has paused. Decide each of its calls, and then resume it.
  for (const [id, call] of Object.entries(row.calls)) {
    const approve = confirm(`${call.name} ${JSON.stringify(call.arguments)}`);
    await post(`/calls/${id}`, {approve});
  }
  await show(await post(`/runs/${row.run_id}`));
}

async function show(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  while (true) {
    const {value, done} = await reader.read();
    if (done) return;
    const lines = (unfinishedLine + value).split("\\n");
    unfinishedLine = lines.pop();
    for (const line of lines) await handle(JSON.parse(line));
  }
}

document.forms[0].onsubmit = async event => {
  event.preventDefault();
  await show(await post("/ask", {text: event.target.text.value}));
};
</script>"""
