"""One round's calls run side by side, and each is reported as it finishes."""

import asyncio
import os
import time

from praval import ModelRuntime, tool


@tool(eager=True)
async def stock(sku: str) -> int:
    """Units of a product in the warehouse."""
    await asyncio.sleep(0.1)
    return 12


def price(sku: str) -> float:
    """The price of a product, in euros."""
    time.sleep(0.1)  # A sync tool runs in a thread.
    return 9.5


async def main() -> None:
    runtime = ModelRuntime(os.environ.get("PRAVAL_MODEL", "openai:gpt-6.2-sol"))
    async with runtime.astream("Give the stock and price of B7 and C2.", tools=[stock, price]) as events:
        async for event in events:
            if event.type == "tool_result":
                print(event.tool_call.name, event.tool_call.arguments, "->", event.content)
            elif event.type == "final":
                print(event.response.content)


asyncio.run(main())
