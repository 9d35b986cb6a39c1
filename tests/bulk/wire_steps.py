"""Takes a batch through a mock one step at a time, below the stored job that would do so for a user."""

from contextlib import aclosing
from itertools import count

import pytest

from praval import ModelRequest
from praval.errors import PravalError
from praval.runtime.errands import batch_api_of
from tests.bulk.services import MODELS, batch_service


@pytest.fixture
def steps_for(server, connect, tmp_path):
    """Takes a provider, the options of its mock, and those of the runtime."""

    def make(provider, service=None, **options):
        server.default = batch_service(provider, **service or {})
        return Steps(server.default, connect(**{"model": MODELS[provider]} | options), tmp_path / "entries")

    return make


class Steps:
    def __init__(self, service, runtime, path):
        self.service = service
        self.runtime = runtime
        self.api = batch_api_of(runtime.assembly.setup)
        self.path = path
        self.prepared = {}
        self._labels = (f"label{number}" for number in count())

    def entry(self, id, prompt, **options):
        self.prepared[id] = self.api.prepare(ModelRequest(messages=prompt, **options))
        return self.api.entry(id, self.prepared[id])

    async def submit(self, prompts, label=None, **options):
        """`staged` is kept on the object too, for a submission that raises."""
        label = label or next(self._labels)
        with self.api.new_file(self.path) as file:
            for number, prompt in enumerate(prompts):
                file.add(self.entry(f"{label}-{number}", prompt, **options))
            self.staged = await self.api.stage(file, label)
            return self.staged, await self.api.submit(file, self.staged)

    async def wait(self, status):
        while not status.has_ended:
            status = await self.api.status(status.id)
        return status

    async def outcomes(self, status):
        """The response or the error of each entry that has a result, by its number."""
        outcomes = {}
        async with aclosing(self.api.results(status)) as parts:
            async for results in parts:
                for id, raw in results:
                    number = int(id.rpartition("-")[2])
                    assert number not in outcomes
                    try:
                        outcomes[number] = self.api.decode(self.prepared[id], raw)
                    except PravalError as error:
                        outcomes[number] = error
        return outcomes

    async def run(self, prompts, **options):
        """The outcome of each prompt, in order."""
        _, status = await self.submit(prompts, **options)
        self.status = await self.wait(status)
        outcomes = await self.outcomes(self.status)
        return [outcomes.get(number) or self.api.missing(self.status) for number in range(len(prompts))]
