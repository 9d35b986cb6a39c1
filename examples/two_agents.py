"""A writer asks a researcher over a Reef. Set REEF_URL to a Redis URL to span machines."""

import asyncio
import os

from praval import Agent, ModelRuntime, Reef


async def main() -> None:
    runtime = ModelRuntime(os.environ.get("PRAVAL_MODEL", "anthropic:claude-sonnet-5-6"))
    async with runtime, Reef(os.environ.get("REEF_URL")) as reef:
        researcher = Agent("researcher", runtime, system_message="Give facts, briefly.")
        writer = Agent("writer", runtime, tools=[reef.tool_for("researcher", "Ask for facts.")])
        await reef.serve(researcher)
        await reef.serve(writer)

        print(await reef.request("writer", "Write two lines on coral. Check the facts first."))
        print(f"The researcher answered {len(researcher.history) // 2} time(s).")


asyncio.run(main())
