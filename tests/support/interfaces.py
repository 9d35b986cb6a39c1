"""Call a runtime through asyncio, trio or the sync facade from one plain test."""

from dataclasses import dataclass, field

import anyio

from praval.errors import PravalError


@dataclass
class Streamed:
    events: list = field(default_factory=list)
    error: PravalError | None = None

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    @property
    def kinds(self):
        return [event.type for event in self.events]

    @property
    def text(self):
        return "".join(event.delta for event in self.of("delta"))

    @property
    def response(self):
        if self.error:
            raise self.error
        assert self.kinds[0] == "start" and self.kinds[-1] == "final"
        assert len(self.of("start")) == len(self.of("final")) == 1
        return self.events[-1].response


@dataclass
class Interface:
    name: str

    def call(self, runtime, method, *args, **kwargs):
        if self.name == "sync":
            return getattr(runtime, method)(*args, **kwargs)
        return anyio.run(lambda: getattr(runtime, f"a{method}")(*args, **kwargs), backend=self.name)

    def invoke(self, runtime, request="Hi", **fields):
        return self.call(runtime, "invoke", request, **fields)

    def stream(self, runtime, request="Hi", method="stream", into=None, **fields):
        streamed = into or Streamed()

        async def read():
            async for event in getattr(runtime, f"a{method}")(request, **fields):
                streamed.events.append(event)

        try:
            if self.name == "sync":
                for event in getattr(runtime, method)(request, **fields):
                    streamed.events.append(event)
            else:
                anyio.run(read, backend=self.name)
        except PravalError as error:
            streamed.error = error
        return streamed

    def answer(self, runtime, streamed, request="Hi", **fields):
        return (
            self.stream(runtime, request, **fields).response
            if streamed
            else self.invoke(runtime, request, **fields)
        )


SYNC = Interface("sync")
