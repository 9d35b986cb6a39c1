"""How large a model's context window is: by its profile, and by what its refusals and answers show."""

from praval.models import ModelRequest
from praval.policies.route import Route
from praval.wire.windows import Overflow

SMALLEST_WINDOW = 256


class Window:
    """That of one route, for one kind of request. What it learns goes into `learned`."""

    def __init__(self, route: Route, request: ModelRequest, learned: dict[str, int]) -> None:
        capabilities = route.profile.capabilities
        self.model = str(route.target)
        self._declared = (request.capabilities or {}).get("context_window") or capabilities.context_window
        self._key = f"{self.model} {self._declared}"  # Ollama's window is whatever the profile asks for.
        self._learned = learned
        default_limit = capabilities.default_parameters.get("max_output_tokens")
        self.output_limit: int | None = request.max_output_tokens or default_limit

    @property
    def is_learned(self) -> bool:
        return self._key in self._learned

    @property
    def tokens(self) -> int | None:
        return self._learned.get(self._key, self._declared)

    @property
    def room(self) -> int | None:
        """The tokens that a prompt may have, since many providers count the output limit in the window."""
        if self.tokens is None:
            return None
        # Others do not, and there a high limit must not crowd the prompt out before any refusal.
        most_reserved = self.tokens * (0.9 if self.is_learned else 0.5)
        return self.tokens - int(min(self.output_limit or 0, most_reserved))

    def learn(self, tokens: int) -> None:
        self._learned[self._key] = max(min(tokens, self.tokens or tokens), SMALLEST_WINDOW)

    def learn_from_refusal(self, stated: Overflow, refused: int, accepted: int) -> None:
        """`refused` and `accepted` are the sizes of this prompt and of the last that was answered."""
        reserved = self.output_limit or 0
        needed = (stated.prompt or refused) + reserved
        # A stated window that the stated prompt fits in has a part set aside that we do not know of.
        if stated.window and (stated.prompt is None or needed > stated.window):
            self.learn(stated.window)
        elif self.tokens and needed > self.tokens:
            self.learn(self.tokens)
        else:
            refused = stated.prompt or refused
            self.learn(max(refused // 2, accepted if accepted < refused else 0) + reserved)

    def learn_from_answer(self, tokens: int) -> None:
        """A guess that was too low gives way to what the model has been seen to hold."""
        if self.is_learned and tokens > self._learned[self._key]:
            self._learned[self._key] = min(tokens, self._declared or tokens)
