"""The clients under test, one module per library so that a measurement imports only its own.

A client is a class built from `(protocol, base_url)`, with `call(messages) -> str` and
`stream(messages, on_text)`. These are coroutines unless its mode is `threads`.
"""

from typing import NamedTuple


class Client(NamedTuple):
    name: str
    factory: str  # "module:Class" in this package
    packages: tuple[str, ...]  # distributions that it needs, whose versions go in the report
    mode: str = "asyncio"  # or "trio" or "threads"
    protocol: str = "openai-chat"
    slow: bool = False  # gets fewer repeats by default
    plain: bool = False  # uses plain HTTP even where the others use TLS
    may_hang: bool = False  # is given less time, and running out of it is a result and not a failure


PRAVAL = Client("praval", "praval:Async", ("praval-runtime",))
TRIO = Client("praval-trio", "praval:Async", ("praval-runtime", "trio"), mode="trio")
SYNC = Client("praval-sync", "praval:Sync", ("praval-runtime",), mode="threads")
FLOOR = Client("aiohttp", "aiohttp:Bare", ("aiohttp",))
OPENAI = Client("openai", "openai:Async", ("openai",))
OPENAI_AIOHTTP = Client("openai-aiohttp", "openai:OnAiohttp", ("openai", "aiohttp"))
PYDANTIC_AI = Client("pydantic-ai", "pydantic_ai:Direct", ("pydantic-ai-slim", "openai"), slow=True)
LITELLM = Client("litellm", "litellm:Async", ("litellm",), slow=True)
LITER_LLM = Client("liter-llm", "liter_llm:Async", ("liter-llm",), may_hang=True)
# aimux trusts only the authorities that are compiled into it, so it is compared with Praval on plain HTTP.
AIMUX = Client("aimux-http", "aimux:Sync", ("arcships-aimux",), mode="threads", plain=True)
PLAIN = PRAVAL._replace(name="praval-http", plain=True)
