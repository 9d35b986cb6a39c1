"""The web app: who is asking, the chat, and the supervisor's routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from shop import ORDERS, Customer, Ledger, dollars, list_orders, refund, track_parcel
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from praval import Agent, ModelRuntime, Worker, errors
from praval.testing import ScriptedProvider
from praval.ui import Visitor, conversation_prefix, vercel

PAGE = Path(__file__).parent / "page"
INSTRUCTIONS = "You are a shop's support assistant. Look orders up, never guess. Be brief, in plain text."

DEMO_ACCOUNTS = {
    "books.customer-1": Visitor("customer-1", tenant="books"),
    "books.customer-2": Visitor("customer-2", tenant="books"),
    "books.supervisor": Visitor("supervisor", tenant="books", may_approve=["refund"]),
    "tea.customer-1": Visitor("customer-1", tenant="tea"),
    "tea.supervisor": Visitor("supervisor", tenant="tea", may_approve=["refund"]),
}


def identify(request: Request) -> Visitor | None:
    """DEMO ONLY: this believes whatever the browser says. Check your own session or token here."""
    return DEMO_ACCOUNTS.get(request.headers.get("x-demo-account", ""))


def signed_in(visitor: Annotated[Visitor | None, Depends(identify)]) -> Visitor:
    if visitor is None:
        raise HTTPException(401, "Sign in first.")
    return visitor


def supervising(visitor: Annotated[Visitor, Depends(signed_in)]) -> Visitor:
    if "refund" not in visitor.may_approve:
        raise HTTPException(403, "Only a supervisor may do this.")
    return visitor


SignedIn = Annotated[Visitor, Depends(signed_in)]
Supervisor = Annotated[Visitor, Depends(supervising)]


def create_app(model: str | ScriptedProvider, data: Path) -> FastAPI:
    data.mkdir(parents=True, exist_ok=True)
    ledger = Ledger(data / "ledger.db")
    runtime = ModelRuntime(model, store=data / "runs.db")
    agent = Agent("support", runtime, system_message=INSTRUCTIONS, tools=[list_orders, track_parcel, refund])
    # The worker owns the runs, so they go on without a browser, after an approval, and after a restart.
    worker = Worker(agent, deps=lambda tenant, metadata: Customer(tenant, metadata["user"], ledger))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with runtime, worker:
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    # Otherwise any site could reach the demo, by pointing a name of its own at this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    # FastAPI reads a whole body before it checks the sign-in.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=2**20)

    @app.get("/api/conversations")
    async def conversations(visitor: SignedIn) -> list[dict[str, str]]:
        shop = worker.runtime_of(visitor.tenant)
        rows = []
        for info in await shop.alist_conversations(prefix=conversation_prefix(visitor.user), limit=20):
            messages = (await shop.aexport_conversation(info.name)).messages
            if messages:
                title = messages[0].text[:80] or "An attachment"
                rows.append({"id": info.name.rpartition(":")[2], "title": title})
        return rows

    @app.get("/api/refunds")
    async def refunds(visitor: Supervisor) -> dict[str, Any]:
        assert visitor.tenant is not None
        waiting = []
        for call in await worker.runtime_of(visitor.tenant).apending():
            customer = call.metadata["user"]
            arguments = call.tool_call.arguments
            # The item and its price are the shop's own facts, and not the model's.
            order = ORDERS.get((visitor.tenant, customer), {}).get(arguments["number"])
            what = f"{order.item}, {dollars(order.cents)}" if order else "Not an order of this customer"
            waiting.append({**arguments, "id": call.id, "customer": customer, "what": what})
        paid = await anyio.to_thread.run_sync(ledger.refunds, visitor.tenant)
        return {"waiting": waiting, "paid": {number: dollars(cents) for number, cents in paid.items()}}

    @app.post("/api/refunds/{id}")
    async def decide(id: str, approved: Annotated[bool, Body(embed=True)], visitor: Supervisor) -> None:
        shop = worker.runtime_of(visitor.tenant)  # Another shop's call does not exist for this runtime.
        try:
            if approved:
                await shop.aapprove(id, reviewer=visitor.user)
            else:
                await shop.areject(id, reviewer=visitor.user, reason="A supervisor declined the refund.")
        except errors.NotFoundError:
            raise HTTPException(404, "There is no such request.") from None
        except errors.AlreadyDecidedError:
            raise HTTPException(409, "That request is no longer waiting.") from None

    @app.get("/")
    async def index() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    app.mount("/api", vercel.app(worker, identify=identify, path="/chat"))
    app.mount("/dist", StaticFiles(directory=PAGE / "dist"))
    return app
