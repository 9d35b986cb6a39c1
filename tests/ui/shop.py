"""An agent with tools, served on loopback, and the requests that a browser would send it."""

import json
import threading
import time

import anyio
import httpx
from httpx_sse import EventSource

from praval import Agent, Hooks, ModelRuntime, Reask, Retry, ToolContext, ToolError, tool
from praval.models import DeltaEvent, ToolCall
from praval.testing import ScriptedProvider
from praval.ui import Visitor, ag_ui, vercel

PROTOCOLS = {"vercel": vercel, "ag_ui": ag_ui}
PNG = "iVBORw0KGgoAAAAA"


def call(name, id=None, **arguments):
    return ToolCall(id=id or f"call_{name}", name=name, arguments=arguments or {"order": "B7"})


def until(condition):
    deadline = time.monotonic() + 10
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.005)
    return found


def identify(request):
    """The tests' stand-in for a session."""
    if "x-user" not in request.headers:
        return None
    return Visitor(
        request.headers["x-user"],
        tenant=request.headers.get("x-tenant"),
        may_approve=request.headers.get("x-may", "").split(),
        metadata={"plan": "pro", "user": "not this"},
    )


def headers_of(user="ada", tenant=None, may=None):
    given = {"x-user": user, "x-tenant": tenant, "x-may": may}
    return {name: value for name, value in given.items() if value is not None}


async def wait_for(gate):
    while not gate.is_set():
        await anyio.sleep(0.005)


class GatedModel(ScriptedProvider):
    """An answer halts after the word "wait" until the gate is open."""

    def __init__(self, gate, *steps):
        super().__init__(*steps)
        self.gate = gate

    async def astream(self, request):
        async for event in super().astream(request):
            yield event
            if isinstance(event, DeltaEvent) and event.delta.strip() == "wait":
                await wait_for(self.gate)


class NoDrafts(Hooks):
    def after_step(self, step, response):
        if "Draft" in response.content:
            raise Reask("SECRET-REASK")


class Shop:
    def __init__(self, store, protocol, steps, agent_options=None, runtime_options=None, **settings):
        self.protocol = protocol
        self.gate = threading.Event()
        self.ran = []
        self.model = GatedModel(self.gate, *steps)
        runtime_options = {"model": self.model} | (runtime_options or {})
        self.runtime = ModelRuntime(store=store, retry=Retry(attempts=1), **runtime_options)
        options = {"system_message": "SECRET-SYSTEM", "tools": self.tools()} | (agent_options or {})
        self.agent = Agent("clerk", self.runtime, **options)
        self.app = PROTOCOLS[protocol].app(self.agent, **{"identify": identify, "path": "/chat"} | settings)
        self.api = None
        self.http = None

    def tools(self):
        @tool
        def look_up(order: str) -> str:
            """Find an order."""
            if order == "lost":
                raise ToolError("SECRET-ERROR")
            return "SECRET-RESULT"

        @tool
        async def pack(order: str, context: ToolContext) -> str:
            """Pack an order."""
            while not self.gate.is_set():
                context.progress({"packed": 1})
                await anyio.sleep(0.02)
            return "Packed."

        @tool(requires_approval=True)
        def refund(order: str, amount: int = 5) -> str:
            """Pay an order back."""
            self.ran.append(("refund", order))
            return "Refunded."

        @tool(requires_approval=True)
        def close_account(order: str) -> str:
            """Close the account of an order."""
            self.ran.append(("close_account", order))
            return "Closed."

        return [look_up, pack, refund, close_account]

    def message(self, text="Hi", id="m1"):
        if self.protocol == "vercel":
            return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}
        return {"id": id, "role": "user", "content": text}

    def body(self, *messages, chat="c1"):
        if self.protocol == "vercel":
            return {"id": chat, "messages": list(messages), "trigger": "submit-message"}
        return {"threadId": chat, "runId": "r1", "messages": list(messages)}

    def decisions(self, verdicts, chat="c1"):
        """The body that approves or rejects each call, by its intervention's id."""
        if self.protocol == "vercel":
            parts = [
                {
                    "state": "approval-responded",
                    "input": {"order": "ALL"},
                    "approval": {"id": id, "approved": yes},
                }
                for id, yes in verdicts.items()
            ]
            return self.body({"role": "assistant", "parts": [{"type": "step-start"}, *parts]}, chat=chat)
        resume = [
            {"interruptId": id, "status": "resolved", "payload": {"approved": yes}}
            for id, yes in verdicts.items()
        ]
        return self.body({"role": "assistant", "toolCalls": [{}]}, chat=chat) | {"resume": resume}

    def post(self, body, **who):
        return self.http.post(self.api, json=body, headers=headers_of(**who))

    def say(self, text="Hi", id="m1", chat="c1", **who):
        return self.post(self.body(self.message(text, id), chat=chat), **who)

    def say_and_leave(self, seen, **who):
        """Closes the connection once a line has `seen` in it."""
        with self.http.stream(
            "POST", self.api, json=self.body(self.message()), headers=headers_of(**who)
        ) as sent:
            assert any(seen in line for line in sent.iter_lines())

    def history(self, chat="c1", **who):
        return self.http.get(f"{self.api}/{chat}", headers=headers_of(**who)).raise_for_status().json()

    def cancel(self, chat="c1", **who):
        return self.http.post(f"{self.api}/{chat}/cancel", json={}, headers=headers_of(**who))

    def waiting(self, tenant=None):
        return {call.tool_call.name: call.id for call in self.app.worker.runtime_of(tenant).pending()}

    def statuses(self, tenant=None):
        return [run.status for run in self.app.worker.runtime_of(tenant).list_runs()]


def events_of(response: httpx.Response):
    assert response.status_code == 200, response.text
    return [json.loads(event.data) for event in EventSource(response).iter_sse() if event.data != "[DONE]"]


def text_of(response):
    kinds = ("text-delta", "TEXT_MESSAGE_CONTENT")
    return "".join(event["delta"] for event in events_of(response) if event["type"] in kinds)


def refusal_of(response):
    return response.status_code, response.json()["code"]
