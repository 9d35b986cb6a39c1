"""Decide, before any I/O, whether a model can serve a request as asked, and settle what will be sent."""

import math
from dataclasses import dataclass, field
from typing import Any

from praval._json import dumps
from praval.errors import CapabilityError, InvalidRequestError
from praval.models import Downgrade, ModelMessage, ModelRequest, ToolSpec
from praval.profiles import claude
from praval.profiles.capabilities import SAMPLING
from praval.profiles.fitting import fit
from praval.profiles.history import TOOL_NAME, History, is_blank
from praval.profiles.media import media_problems
from praval.profiles.resolution import Explanation
from praval.profiles.signatures import calls_began_without_thinking
from praval.schemas.nodes import Unfit, WireSchema, has_type

LEVEL_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32768}
_DROPPABLE = (*SAMPLING, "reasoning", "prompt_cache")
_NEED_A_TURN = ("messages", "generate_content", "cohere_chat")
_NO_SETTINGS = {"messages"}
_OWNED_OPTIONS = {"model", "messages", "input", "contents", "stream"}


@dataclass(slots=True)
class Review:
    """`request` has its defaults applied and its downgrades made.

    Its tools must already be `ToolSpec`s, and its response schema a JSON Schema.
    """

    request: ModelRequest
    profile: Explanation
    stream: bool
    schema: WireSchema | None = None
    invalid: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    downgrades: list[Downgrade] = field(default_factory=list)

    def run(self, *, has_stream_path: bool) -> "Review":
        self._apply_defaults()
        self._check_streaming(has_stream_path)
        history = self._check_history()
        if self.request.tools or self.request.tool_choice:
            self._check_tools()
        if self.request.model_fields_set != _NO_SETTINGS:
            self._check_parameters()
        if self.request.reasoning is not None:
            self._check_reasoning()
        if self.request.response_schema is not None:
            self._check_schema()
        self._check_combinations()
        if not history.problems and (history.is_unusual or self.profile.capabilities.history_rules):
            self._fit_history(history)
        if self.profile.target.endpoint == "messages":
            self._check_for_claude()
        return self

    def raise_problems(self) -> None:
        if self.unsupported:
            raise CapabilityError(self.invalid + self.unsupported)
        if self.invalid:
            raise InvalidRequestError(self.invalid)

    def _change(self, **fields: Any) -> None:
        self.request = self.request.model_copy(update=fields)

    def _lacks(self, capability: str, what: str) -> str:
        target, layer = self.profile.target, self.profile[capability].layer
        return (
            f"{target} is not known to support {what} (set by the {layer}); choose another model or, "
            f"if it does, opt in with a profile or capabilities={{'{capability}': True}}"
        )

    def _drop_or_refuse(self, setting: str, reason: str) -> None:
        if setting not in _DROPPABLE:
            self.unsupported.append(f"{reason}; change or remove it.")
        elif "drop" in self.profile.capabilities.downgrade:
            self._change(**{setting: None})
            self.downgrades.append(Downgrade(setting=setting, action="drop", reason=f"{reason}."))
        else:
            self.unsupported.append(f"{reason}; change or remove `{setting}`, or set downgrade='drop'.")

    def _emulate_or_refuse(self, setting: str, reason: str, refusal: str) -> bool:
        if "emulate" in self.profile.capabilities.downgrade:
            self.downgrades.append(Downgrade(setting=setting, action="emulate", reason=f"{reason}."))
            return True
        self.unsupported.append(f"{refusal}, or set downgrade='emulate'.")
        return False

    def _apply_defaults(self) -> None:
        if defaults := self.profile.capabilities.default_parameters:
            self._change(**{name: v for name, v in defaults.items() if getattr(self.request, name) is None})

    def _check_streaming(self, has_stream_path: bool) -> None:
        capabilities, target = self.profile.capabilities, self.profile.target
        if "chat" not in capabilities.tasks:
            self.unsupported.append(
                f"{target} does {' and '.join(capabilities.tasks)} only; use a chat model."
            )
        if capabilities.native_streaming and not has_stream_path:
            self.unsupported.append(
                f"The {self.profile['native_streaming'].layer} claims native_streaming for {target}, whose "
                "adapter has no `astream` or `stream`; add one, or set native_streaming to False."
            )
        elif self.stream and not capabilities.native_streaming:
            reason = f"{target} has no native_streaming"
            self._emulate_or_refuse("stream", reason, f"{reason}; call ainvoke or invoke")
            self.stream = False

    def _check_history(self) -> History:
        capabilities, target = self.profile.capabilities, self.profile.target
        messages = self.request.messages
        history = History(messages)
        self.invalid += history.problems
        for where, part in history.user_media:
            if getattr(capabilities, f"{part.type}_input"):
                self.unsupported += [f"{where}: {problem}" for problem in media_problems(part, self.profile)]
            else:
                self.unsupported.append(
                    f"{where}: {self._lacks(f'{part.type}_input', f'{part.type} input')}."
                )
        last = next((m for m in reversed(messages) if m.role != "system" and not is_blank(m)), None)
        if last is None and (target.endpoint in _NEED_A_TURN or all(map(is_blank, messages))):
            self.unsupported.append(f"{target} needs a message besides the system's; add a user message.")
        elif last and not capabilities.prefill and last.role == "assistant" and not last.tool_calls:
            self.unsupported.append(f"{target} cannot continue an assistant turn; end with a user message.")
        return history

    def _fit_history(self, history: History) -> None:
        messages, downgrades = fit(self.request, history, self.profile)
        if messages is not self.request.messages:
            self._change(messages=messages)
        self.downgrades += downgrades

    def _check_for_claude(self) -> None:
        request = self.request
        target = self.profile.target
        self.unsupported += claude.problems(request, target)
        if self._uses("reasoning") and request.top_p is not None and request.top_p < claude.LEAST_TOP_P:
            self._drop_or_refuse("top_p", f"{target} needs `top_p` of {claude.LEAST_TOP_P} or more to reason")
        if self.invalid or self.unsupported or not self._uses("reasoning_budget"):
            return
        reason = f"{target} cannot begin to reason in the middle of a turn"
        if request.messages[-1].role == "assistant":
            self._drop_or_refuse("reasoning", reason)
        elif calls_began_without_thinking(request.messages, target):
            # Another model made these calls, and refusing would leave their results unread for good.
            self._change(reasoning=None)
            self.downgrades.append(Downgrade(setting="reasoning", action="drop", reason=f"{reason}."))

    def _check_tools(self) -> None:
        capabilities, request = self.profile.capabilities, self.request
        names: set[str] = set()
        for tool in request.tools:
            if not TOOL_NAME.fullmatch(tool.name):
                self.invalid.append(
                    f"The tool name {tool.name!r} must be 1 to 64 ASCII letters, digits, '_' or '-', "
                    "and start with a letter or '_'; rename it."
                )
            if tool.name in names:
                self.invalid.append(f"Two tools are named {tool.name!r}; rename one.")
            names.add(tool.name)
        self._change(tools=[self._adapted(tool) for tool in request.tools])
        choice = request.tool_choice
        mode = choice if choice in (None, "auto", "none", "required") else "named"
        if not names and mode in ("auto", "none"):
            self._change(tool_choice=None)
        elif (mode == "named" and choice not in names) or (mode and not names):
            self.invalid.append(
                f"tool_choice={choice!r} fits none of the request's tools ({', '.join(sorted(names))}); "
                "use 'auto', 'none', 'required' or a tool's name."
            )
        elif mode and mode not in capabilities.tool_choices:
            self.unsupported.append(
                f"{self.profile.target} does not honour a {mode!r} tool_choice; "
                f"use one of: {', '.join(capabilities.tool_choices)}."
            )
        if names and not capabilities.tools:
            self.unsupported.append(f"{self._lacks('tools', 'tools')}.")

    def _adapted(self, tool: ToolSpec) -> ToolSpec:
        from praval.schemas.dialects import for_tool, tool_dialect_of

        schema = tool.parameters
        if not isinstance(schema, dict) or ("type" in schema and not has_type(schema, "object")):
            self.invalid.append(f"The parameters of {tool.name!r} must be a JSON Schema of type 'object'.")
            return ToolSpec(tool.name)
        target = self.profile.target
        if target.endpoint == "adapter":
            return tool
        try:
            return ToolSpec(tool.name, tool.description, for_tool(schema, tool_dialect_of(target.table)))
        except (Unfit, TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
            self.invalid.append(
                f"The parameters of {tool.name!r} are not a usable JSON Schema ({error}); correct them."
            )
            return ToolSpec(tool.name)

    def _check_parameters(self) -> None:
        capabilities, request, target = self.profile.capabilities, self.request, self.profile.target
        for verb, names in (
            ("refuses", capabilities.refused_parameters),
            ("ignores", capabilities.ignored_parameters),
        ):
            for name in names:
                if getattr(self.request, name) is not None:
                    self._drop_or_refuse(name, f"{target} {verb} `{name}`")
        for name, (low, high) in capabilities.parameter_ranges.items():
            value = getattr(self.request, name)
            size = len(value) if isinstance(value, list) else value
            if isinstance(size, int | float) and not low <= size <= high:
                what = f"the length of `{name}`" if isinstance(value, list) else f"`{name}`"
                bounds = f"of {low:.10g} or more" if math.isinf(high) else f"from {low:.10g} to {high:.10g}"
                self._drop_or_refuse(name, f"{target} needs {what} {bounds}, not {size}")
        limit = capabilities.output_limit
        if limit and (request.max_output_tokens or 0) > limit:
            self.unsupported.append(f"{target} writes at most {limit:,} tokens; lower `max_output_tokens`.")
        if request.prompt_cache and request.prompt_cache not in capabilities.prompt_cache:
            self._drop_or_refuse("prompt_cache", f"{target} has no {request.prompt_cache!r} prompt_cache")
        options = (request.provider_options or {}).get(target.provider, {})
        for name in options.keys() & _OWNED_OPTIONS:
            self.invalid.append(
                f"provider_options may not set {name!r}, which the runtime writes; remove it."
            )

    def _check_reasoning(self) -> None:
        capabilities, target = self.profile.capabilities, self.profile.target
        asked, levels = self.request.reasoning, capabilities.reasoning_levels
        if not capabilities.reasoning:
            # Nothing says that a local or unlisted model does not reason, so "off" cannot be promised there.
            if asked == "off" and self.profile["reasoning"].layer == "model":
                self._change(reasoning=None)
            else:
                self._drop_or_refuse("reasoning", self._lacks("reasoning", "reasoning"))
        elif isinstance(asked, str) and asked not in levels:
            known = ", ".join(levels) or "none"
            self._drop_or_refuse("reasoning", f"{target} has no reasoning level {asked!r} (it has: {known})")
        elif asked is True and capabilities.reasons_by_default:
            return
        elif type(asked) is int or (capabilities.levels_as_budgets and asked != "off"):
            self._check_budget(asked)

    def _check_budget(self, asked: str | int | None) -> None:
        capabilities, target = self.profile.capabilities, self.profile.target
        if not capabilities.reasoning_budget:
            levels = ", ".join(capabilities.reasoning_levels)
            self._drop_or_refuse("reasoning", f"{target} takes a reasoning level ({levels}), not a budget")
            return
        low, high = capabilities.reasoning_budget
        level = asked if isinstance(asked, str) else "medium"
        budget = asked if type(asked) is int else min(max(LEVEL_BUDGETS[level], low), high)
        cap = self.request.max_output_tokens
        if not low <= budget <= high:
            self._drop_or_refuse("reasoning", f"{target} takes a reasoning budget from {low} to {high}")
        elif cap and budget >= cap:
            reason = f"A reasoning budget of {budget} leaves none of max_output_tokens={cap} for the answer"
            self._drop_or_refuse("reasoning", reason)
        else:
            self._change(reasoning=budget)

    def _check_schema(self) -> None:
        capabilities, target = self.profile.capabilities, self.profile.target
        if not capabilities.structured_output:
            reason = f"{target} has no native structured output"
            self._emulate_schema(reason, self._lacks("structured_output", "structured output"))
            return
        try:
            self.schema = self._enforceable_schema()
        except Unfit as unfit:
            reason = f"{target} cannot enforce the response_schema, which has {unfit}"
            self._emulate_schema(reason, f"{reason}; change the schema")
        else:
            if capabilities.schema_blocks_tools and self.request.tools and self.request.tool_choice != "none":
                self._leave_room_for_calls()
            elif capabilities.schema_in_prompt:
                self._show_schema()

    def _enforceable_schema(self) -> WireSchema:
        from praval.schemas.dialects import count_parameters, for_answer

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
        self._show_schema()
        self.schema = None
        self._change(response_schema=None)

    def _emulate_schema(self, reason: str, refusal: str) -> None:
        if self._emulate_or_refuse("response_schema", reason, refusal):
            if not (self.schema and self.profile.capabilities.schema_in_prompt):
                self._show_schema()
            self.schema = None
            self._change(response_schema=None)

    def _show_schema(self) -> None:
        schema = dumps(self.request.response_schema).decode()
        text = f"Give your final answer as JSON alone, matching this JSON Schema:\n{schema}"
        first, *rest = self.request.messages
        if first.role == "system":
            text = f"{first.text}\n\n{text}"
        else:
            rest.insert(0, first)
        self._change(messages=[ModelMessage(role="system", content=text), *rest])

    def _check_combinations(self) -> None:
        for combination in self.profile.capabilities.unsupported_combinations:
            groups = [[word.strip() for word in group.split("|")] for group in combination.split("+")]
            *others, last = ([word for word in group if self._uses(word)] for group in groups)
            if not all(others):
                continue
            for word in last:
                beside = " and ".join(f"`{group[0]}`" for group in others)
                reason = f"{self.profile.target} does not take `{word}`" + (
                    beside and f" together with {beside}"
                )
                if self.request.reasoning is None and ["reasoning"] in others:
                    can_stop = "off" in self.profile.capabilities.reasoning_levels
                    reason += " (on by default; reasoning='off' stops it)" if can_stop else " (always on)"
                if word == "response_schema":
                    self._emulate_schema(reason, f"{reason}; remove one of them")
                elif word == "tools" and self.profile.target.provider == "openai-chat":
                    self.unsupported.append(f"{reason}; use the 'openai:' provider, which takes both.")
                else:
                    self._drop_or_refuse(word, reason)

    def _uses(self, feature: str) -> bool:
        request = self.request
        match feature:
            case "reasoning" if request.reasoning is None:
                return self.profile.capabilities.reasons_by_default
            case "reasoning" | "explicit_reasoning":
                return request.reasoning not in (None, "off")
            case "reasoning_budget":
                return type(request.reasoning) is int
            case "forced_tool":
                return request.tool_choice not in (None, "auto", "none")
            case "tools":
                return bool(request.tools)
        return getattr(request, feature) is not None
