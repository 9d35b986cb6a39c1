"""An agent that streams its answers and remembers the conversation."""

import asyncio
import os

from praval import Agent


async def main() -> None:
    model = os.environ.get("PRAVAL_MODEL", "anthropic:claude-sonnet-5-6")
    async with Agent("guide", model, system_message="Answer in one sentence.") as agent:
        for question in ("Name a long river.", "Where does it end?"):
            async for event in agent.astream(question):
                if event.type == "delta":
                    print(event.delta, end="", flush=True)
            print()


asyncio.run(main())
