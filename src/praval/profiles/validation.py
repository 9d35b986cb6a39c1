"""Decide, before any I/O, whether a model can serve a request as asked, and settle what will be sent."""

from praval._json import dumps
from praval.models import Downgrade, ModelMessage, ModelRequest
from praval.profiles.caching import caches_on_request
from praval.profiles.claude import check_for_claude
from praval.profiles.dialogue import Dialogue, dialogue_of
from praval.profiles.findings import Findings, lacking
from praval.profiles.fitting import fit
from praval.profiles.history import History, history_of, is_blank
from praval.profiles.media import user_media_problems
from praval.profiles.offered_tools import check_tools
from praval.profiles.parameters import check_parameters, check_reasoning
from praval.profiles.resolution import Explanation, is_claude
from praval.schemas.dialects import count_parameters, for_answer
from praval.schemas.nodes import Unfit, WireSchema

_NEED_A_TURN = ("messages", "generate_content", "cohere_chat", "converse")
_NO_SETTINGS = {"messages"}


class Review(Findings):
    """The checks of one request for one model, in their order.

    The request's tools must be `ToolSpec`s or hosted, and its response schema a JSON Schema. After `run`,
    `request` has its defaults applied, its downgrades made and its history fitted.
    """

    def __init__(self, request: ModelRequest, profile: Explanation, stream: bool) -> None:
        super().__init__(request, profile)
        self.dialogue = dialogue_of(request.messages)
        """The messages and tools of `request`, with what is remembered of them."""
        self.stream = stream
        self.schema: WireSchema | None = None
        """The response schema in the model's dialect, if the model is to enforce it."""

    def run(self, *, has_stream_path: bool) -> "Review":
        self._apply_defaults()
        self._settle_caching()
        self._check_task()
        self._check_streaming(has_stream_path)
        history = self._check_history()
        if self.request.tools or self.request.tool_choice:
            functions = check_tools(self)
            self.dialogue.offer(functions, self.hosted_tools)
        if self.request.model_fields_set != _NO_SETTINGS:
            self._check_settings()
        if not history.problems:
            self._fit_history(history)
        if is_claude(self.profile.target):
            check_for_claude(self, self.dialogue)
        return self

    def _check_settings(self) -> None:
        check_parameters(self)
        if self.request.reasoning is not None:
            check_reasoning(self)
        if self.request.response_schema is not None:
            self._check_schema()
        for combination in self.profile.capabilities.unsupported_combinations:
            self._check_combination(combination)

    def _apply_defaults(self) -> None:
        if defaults := self.profile.capabilities.default_parameters:
            unset = [name for name in defaults if getattr(self.request, name) is None]
            self.change(**{name: defaults[name] for name in unset})

    def _settle_caching(self) -> None:
        """Encoders and adapters are given a lifetime, or nothing."""
        asked = self.request.prompt_cache
        if asked == "auto":
            asked = self.profile.capabilities.default_parameters.get("prompt_cache", "auto")
        if asked == "auto":
            asked = "short" if caches_on_request(self.request, self.profile) else None
        if (asked or None) != self.request.prompt_cache:
            self.change(prompt_cache=asked or None)

    def _check_task(self) -> None:
        tasks = self.profile.capabilities.tasks
        if "chat" not in tasks:
            self.refuse(f"{self.profile.target} does {' and '.join(tasks)} only; use a chat model.")

    def _check_streaming(self, has_stream_path: bool) -> None:
        can_stream = self.profile.capabilities.native_streaming
        target = self.profile.target
        if can_stream and not has_stream_path:
            self.refuse(
                f"The {self.profile['native_streaming'].layer} claims native_streaming for {target}, whose "
                "adapter has no `astream` or `stream`; add one, or set native_streaming to False."
            )
        elif self.stream and not can_stream:
            reason = f"{target} has no native_streaming"
            self.emulate_or_refuse("stream", reason, f"{reason}; call ainvoke or invoke")
            self.stream = False

    def _check_history(self) -> History:
        history = history_of(self.dialogue)
        self.invalid += history.problems
        if "user_media" in history.traits and any(self.dialogue.map(user_media_problems, self.profile)):
            # Once more on the whole history, in which a problem must name its place.
            self.refuse(*user_media_problems(self.request.messages, self.profile))
        self._check_last_turn()
        return history

    def _check_last_turn(self) -> None:
        target = self.profile.target
        messages = self.request.messages
        for message in reversed(messages):
            if message.role == "system" or is_blank(message):
                continue
            is_prefill = message.role == "assistant" and not message.tool_calls
            if is_prefill and not self.profile.capabilities.prefill:
                self.refuse(f"{target} cannot continue an assistant turn; end with a user message.")
            return
        if target.endpoint in _NEED_A_TURN or all(map(is_blank, messages)):
            self.refuse(f"{target} needs a message besides the system's; add a user message.")

    def _fit_history(self, history: History) -> None:
        if not (history.traits or history.call_count > 0 or self.profile.capabilities.history_rules):
            return  # Plain turns of text fit every model.
        fitted, downgrades = fit(self.dialogue, history, self.request, self.profile)
        self._show(fitted)
        self.downgrades += downgrades

    def _show(self, dialogue: Dialogue) -> None:
        """Send these messages in place of the request's."""
        if dialogue is not self.dialogue:
            self.dialogue = dialogue
            self.change(messages=dialogue.messages)

    def _check_schema(self) -> None:
        capabilities = self.profile.capabilities
        target = self.profile.target
        if not capabilities.structured_output:
            reason = f"{target} has no native structured output"
            self._emulate_schema(reason, lacking(self.profile, "structured_output", "structured output"))
            return
        try:
            self.schema = self._enforceable_schema()
        except Unfit as unfit:
            reason = f"{target} cannot enforce the response_schema, which has {unfit}"
            self._emulate_schema(reason, f"{reason}; change the schema")
            return
        may_call = bool(self.request.tools) and self.request.tool_choice != "none"
        if may_call and capabilities.schema_blocks_tools:
            self._leave_room_for_calls()
        elif capabilities.schema_in_prompt:
            self._put_schema_in_prompt()

    def _enforceable_schema(self) -> WireSchema:
        capabilities = self.profile.capabilities
        rewritten = for_answer(self.request.response_schema, capabilities.schema_dialect)
        if capabilities.schema_limits:
            counts = count_parameters(rewritten.schema)
            for kind, most in capabilities.schema_limits.items():
                if counts[kind] > most:
                    raise Unfit("#", f"{counts[kind]} {kind} properties, where {most} is the limit,")
        return rewritten

    def _leave_room_for_calls(self) -> None:
        """The server's grammar for a schema has no way to write a call, so a model would invent results."""
        reason = (
            f"{self.profile.target} cannot call tools under a response_schema, so the schema is given in "
            "the prompt, and is enforced if a later answer has to be asked for again."
        )
        self.downgrades.append(Downgrade(setting="response_schema", action="emulate", reason=reason))
        self._put_schema_in_prompt()
        self._stop_enforcing_schema()

    def _emulate_schema(self, reason: str, refusal: str) -> None:
        if not self.emulate_or_refuse("response_schema", reason, refusal):
            return
        is_in_prompt = self.schema is not None and self.profile.capabilities.schema_in_prompt
        if not is_in_prompt:
            self._put_schema_in_prompt()
        self._stop_enforcing_schema()

    def _stop_enforcing_schema(self) -> None:
        self.schema = None
        self.change(response_schema=None)

    def _put_schema_in_prompt(self) -> None:
        schema = dumps(self.request.response_schema).decode()
        text = f"Give your final answer as JSON alone, matching this JSON Schema:\n{schema}"
        messages = self.request.messages
        if messages[0].role == "system":
            text = f"{messages[0].text}\n\n{text}"
            messages = messages[1:]
        system = ModelMessage(role="system", content=text)
        self._show(self.dialogue.with_messages([system, *messages]))

    def _check_combination(self, combination: str) -> None:
        """A combination reads "a + b | c": beside `a`, the model takes neither `b` nor `c`."""
        *conditions, forbidden = combination.split("+")
        causes = []
        for condition in conditions:
            used = self._used_in(condition)
            if not used:
                return
            causes.append(used[0])
        for feature in self._used_in(forbidden):
            reason = self._why_not_together(feature, causes)
            if feature == "response_schema":
                self._emulate_schema(reason, f"{reason}; remove one of them")
            elif feature == "tools" and self.profile.target.provider == "openai-chat":
                self.refuse(f"{reason}; use the 'openai:' provider, which takes both.")
            else:
                self.drop_or_refuse(feature, reason)

    def _used_in(self, alternatives: str) -> list[str]:
        features = map(str.strip, alternatives.split("|"))
        return [feature for feature in features if self.uses(feature)]

    def _why_not_together(self, feature: str, causes: list[str]) -> str:
        reason = f"{self.profile.target} does not take `{feature}`"
        if causes:
            reason += " together with " + " and ".join(f"`{cause}`" for cause in causes)
            reason = reason.replace("`hosted_tools`", "a hosted tool")
        if "reasoning" in causes and self.request.reasoning is None:
            can_stop = "off" in self.profile.capabilities.reasoning_levels
            reason += " (on by default; reasoning='off' stops it)" if can_stop else " (always on)"
        return reason
