"""Readers that keep what a chat window would show, from nothing but a run's events."""

import anyio


class Reader:
    def __init__(self, runs, run_id):
        self._runs = runs
        self._run_id = run_id
        self._cursor = None
        self.ended_turns = []
        """The text of each turn that it saw end. None of them may ever be withdrawn."""
        self.open_text = ""
        self.withdrawals = 0
        self.withdrawals_of_ended_turns = 0
        self.calls = []
        self.results = []
        self.final = None
        self.connections = 0

    async def stay_attached(self, on_pause):
        self.connections += 1
        async for cursor, event in self._runs.afollow(self._run_id, through_pauses=True):
            self._take(cursor, event)
            if event.type == "approval_required":
                on_pause(event.interventions)

    async def keep_reconnecting(self, chance):
        """It leaves after a few events, often in the middle of a batch, and stays away for a moment."""
        while self.final is None:
            self.connections += 1
            events_left = chance.randint(1, 8)
            async for cursor, event in self._runs.afollow(self._run_id, after=self._cursor):
                self._take(cursor, event)
                events_left -= 1
                if events_left == 0:
                    break
            await anyio.sleep(chance.choice((0, 0, 0.05, 0.2, 0.6)))

    def _take(self, cursor, event):
        self._cursor = cursor
        match event.type:
            case "delta":
                self.open_text += event.delta
            case "usage":
                self.ended_turns.append(self.open_text)
                self.open_text = ""
            case "retry" if self.open_text:
                self.withdrawals += 1
                self.open_text = ""
            case "retry":
                self.withdrawals_of_ended_turns += 1
            case "tool_call":
                self.calls.append(event.tool_call.id)
            case "tool_result":
                self.results.append(event.tool_call.id)
            case "final" if event.response.finish_reason != "paused":
                self.final = event.response
