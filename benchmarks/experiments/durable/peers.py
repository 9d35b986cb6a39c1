"""The durable long run on other libraries, each set up as its own manual says."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from ...long_task import TOOL_NAMES
from ...trial import Subject, check
from ..long_run.archive import Archive
from ..long_run.frameworks import pydantic_ai_listener
from .way import Way

GRAPH_STEPS_IN_A_ROUND = 2


@asynccontextmanager
async def on_langgraph(subject: Subject, archive: Archive, store: str, **options) -> AsyncIterator[Way]:
    from langchain.agents import create_agent
    from langchain.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    model = ChatOpenAI(model="bench", base_url=subject.base_url(), api_key="x")
    tools = [tool(function, parse_docstring=True) for function in archive.functions().values()]

    def config(name: str) -> dict:
        limit = GRAPH_STEPS_IN_A_ROUND * (archive.shape.rounds + 2)
        return {"configurable": {"thread_id": name}, "recursion_limit": limit}

    async def run(name: str, prompt: str) -> None:
        asked = {"messages": [{"role": "user", "content": prompt}]}
        # Only "sync" has each checkpoint on disk before the next step begins, as the other libraries do.
        async for message, _ in agent.astream(asked, config(name), stream_mode="messages", durability="sync"):
            if message.type == "AIMessageChunk":
                archive.heard.append(message.content)

    async def stored_results(name: str) -> list[str]:
        state = await agent.aget_state(config(name))
        check(state.next, ())
        return [message.content for message in state.values["messages"] if message.type == "tool"]

    async with AsyncSqliteSaver.from_conn_string(store) as checkpoints:
        agent = create_agent(model, tools, checkpointer=checkpoints, **options)
        yield Way(run, stored_results)


def on_langgraph_with_deltas(subject: Subject, archive: Archive, store: str):
    """By default each checkpoint has the whole conversation. `DeltaChannel`, in beta, has what is new."""
    from langchain.agents import AgentState
    from langgraph.channels import DeltaChannel

    def appended(messages: list, writes: list[list]) -> list:
        return [*messages, *(message for write in writes for message in write)]

    class DeltaState(AgentState):
        messages: Annotated[list, DeltaChannel(appended)]

    return on_langgraph(subject, archive, store, state_schema=DeltaState)


@asynccontextmanager
async def on_dbos(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    from dbos import DBOS, SetWorkflowID
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    # With no exporter and no key for its Conductor service, DBOS sends nothing anywhere.
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{store}", "enable_otlp": False})
    # A tool's result is stored only if the tool is a step.
    tools = [DBOS.step(name=name)(function) for name, function in archive.functions().items()]
    agent = Agent(subject.connect().model, name="clerk", tools=tools, capabilities=[DBOSDurability()])
    # A handler that is given to `DBOSDurability` costs more, since each event of a tool is then a step.
    options = {
        "event_stream_handler": pydantic_ai_listener(archive),
        "usage_limits": UsageLimits(request_limit=None),
    }

    @DBOS.workflow()
    async def answer(prompt: str) -> str:
        return (await agent.run(prompt, **options)).output

    async def run(name: str, prompt: str) -> None:
        with SetWorkflowID(name):
            await answer(prompt)

    async def stored_results(name: str) -> list[str]:
        check((await DBOS.get_workflow_status_async(name)).status, "SUCCESS")
        steps = await DBOS.list_workflow_steps_async(name)
        return [step["output"] for step in steps if step["function_name"] in TOOL_NAMES]

    DBOS.launch()
    try:
        yield Way(run, stored_results)
    finally:
        DBOS.destroy()
