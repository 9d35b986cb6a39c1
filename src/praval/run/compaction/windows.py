"""How large a model's context window is: by its profile, and by what its refusals and answers show."""

from praval.errors import ContextWindowError
from praval.models import ModelRequest, ModelResponse
from praval.models.compaction import Measure
from praval.policies.route import Route
from praval.run.compaction.sizes import estimate_of, estimate_of_messages
from praval.wire.windows import Overflow

SMALLEST_WINDOW = 256

_MAY_CUT_SILENTLY = ("ollama", "lmstudio")
_NEVER_CUT_SILENTLY = ("vllm", "llama-cpp", "embedded")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_LEAST_TELLING_GROWTH = 16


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


class SilentCut(ContextWindowError):
    """A server has answered without reading the whole prompt."""


def may_cut_silently(route: Route) -> bool:
    preset = route.target.local_preset
    if preset in _MAY_CUT_SILENTLY:
        return True
    endpoint = route.adapter.info.endpoint
    if endpoint is None or preset in _NEVER_CUT_SILENTLY or endpoint.address.host not in _THIS_MACHINE:
        return False
    # It may be one of those servers under another provider's name.
    return preset is not None or endpoint.credentials.is_anonymous


def was_cut_silently(sent: ModelRequest, answer: ModelResponse, earlier: Measure | None) -> bool:
    """Whether the server counted too few tokens to have read all of `sent`. It gives no other sign.

    `earlier` is the measure of a prompt that this one only adds to.
    """
    counted = answer.usage.input_tokens
    if counted < SMALLEST_WINDOW or any(message.media for message in sent.messages):
        return False  # What media counts for differs too much between models.
    if counted < estimate_of_messages(sent.messages) * 0.4:
        return True
    # A prompt can also shrink because a template drops old reasoning, or tools give way to a schema.
    may_shrink = any(message.reasoning for message in sent.messages) or bool(
        sent.response_schema and sent.tools
    )
    if earlier is None or may_shrink:
        return False
    growth = estimate_of(sent) - earlier.estimate
    return growth >= _LEAST_TELLING_GROWTH and counted - earlier.tokens < growth / 4


def filled_the_window(answer: ModelResponse, route: Route, window: Window) -> bool:
    """For an answer that ended with `length`, short of any limit that the request has set."""
    usage = answer.usage
    if usage.total_tokens < SMALLEST_WINDOW:
        return False
    if "context" in (answer.raw_finish_reason or ""):
        return True
    if window.tokens and usage.total_tokens >= window.tokens * 0.98:
        return True
    if route.target.local_preset is None and not may_cut_silently(route):
        return False
    # A local server may have an output limit of its own, and that would be a round number.
    is_round = usage.output_tokens % 64 == 0 or usage.output_tokens % 100 == 0
    return window.output_limit is not None or not is_round
