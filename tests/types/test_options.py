"""The keywords that a type checker is told of are the ones that work."""

import inspect
from typing import get_type_hints

import pytest

from praval import Agent, ModelRequest, ModelRuntime, RequestOptions, tool
from praval.agent.options import AgentOptions, RuntimeOptions, TypedAgentOptions
from praval.errors import CapabilityError
from praval.models import ResumeOptions, ToolCall
from praval.models.options import CommonResumeOptions, TypedOptions, TypedResumeOptions
from praval.profiles import Capabilities
from praval.testing import ScriptedProvider
from praval.tools.tool import Tool, ToolOptions


def names(options):
    return options.__optional_keys__ | options.__required_keys__


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def test_request_options_are_the_fields_of_a_request():
    fields = ModelRequest.model_fields.keys() - {"messages"}
    flags = {"accept_changed_tools", "accept_changed_hooks", "accept_changed_model"}
    resuming = (fields - {"run_id"}) | flags
    assert RequestOptions.__optional_keys__ == names(TypedOptions) == fields
    assert ResumeOptions.__optional_keys__ == names(TypedResumeOptions) == resuming
    assert CommonResumeOptions.__optional_keys__ == resuming - {"response_schema"}


def test_an_agent_takes_those_and_the_options_of_a_runtime():
    expected = names(RequestOptions) | keywords(ModelRuntime)
    assert AgentOptions.__optional_keys__ == names(TypedAgentOptions) == expected
    declared = get_type_hints(RuntimeOptions)
    taken = get_type_hints(ModelRuntime.__init__)
    assert declared == {name: taken[name] for name in declared}


def test_tool_options_are_those_of_a_tool():
    assert names(ToolOptions) == keywords(Tool)


def test_a_request_takes_capabilities_as_a_runtime_does(via):
    no_tools = Capabilities(tools=False)
    assert ModelRequest(messages="Hi", capabilities=no_tools).capabilities == {"tools": False}
    agent = Agent("clerk", ModelRuntime(ScriptedProvider("Hello")), capabilities=no_tools, tools=[lambda: 1])
    with pytest.raises(CapabilityError, match="tools"):
        via.call(agent, "chat", "Hi")


def test_every_request_of_a_map_gets_tools_that_came_as_an_iterator():
    model = ScriptedProvider("One", "Two")
    results = ModelRuntime(model).map(["a", "b"], tools=iter([tool(lambda: 1, name="count")]))
    assert [result.error for result in results] == [None, None]
    assert [len(request.tools) for request in model.requests] == [1, 1]


def resume(runtime, move, method):
    gate = tool(lambda: 1, name="gate", requires_approval=True)
    stand_in = tool(lambda point: 0, name="move")
    *_, asked, _ = runtime.stream("Hi", tools=[gate, stand_in])
    runtime.approve(asked.interventions[0].id, reviewer="ada")
    return getattr(runtime, method)(asked.run_id, tools=[gate, move], accept_changed_tools=True)


SYNC_FORMS = {
    "invoke": lambda runtime, move: runtime.invoke("Hi", tools=[move]),
    "generate_text": lambda runtime, move: runtime.generate_text("Hi", tools=(move,)),
    "request": lambda runtime, move: runtime.invoke(ModelRequest(messages="Hi", tools=[move])),
    "stream": lambda runtime, move: list(runtime.stream("Hi", tools=[move])),
    "prepare": lambda runtime, move: runtime.prepare("Hi", tools=[move]).result(),
    "map": lambda runtime, move: list(runtime.map(["Hi"], tools=[move])),
    "map of requests": lambda runtime, move: list(runtime.map([ModelRequest(messages="Hi", tools=[move])])),
    "chat": lambda runtime, move: Agent("a", runtime, tools=[move]).chat("Hi"),
    "generate": lambda runtime, move: Agent("a", runtime).generate("Hi", tools=[move]),
    "resume": lambda runtime, move: resume(runtime, move, "resume"),
    "resume_stream": lambda runtime, move: list(resume(runtime, move, "resume_stream")),
}


@pytest.mark.parametrize("form", SYNC_FORMS)
def test_a_sync_caller_can_pass_a_tool_that_names_a_local_type(form):
    Point = tuple[int, int]
    moves = []

    def move(point: "Point"):
        moves.append(point)

    pause = [ToolCall(id="0", name="gate")] if form.startswith("resume") else []
    model = ScriptedProvider(*pause, ToolCall(id="1", name="move", arguments={"point": [1, 2]}), "Done")
    SYNC_FORMS[form](ModelRuntime(model), move)
    assert moves == [(1, 2)]
