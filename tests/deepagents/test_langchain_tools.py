"""LangChain's tools, named in a config that was written by hand."""

import json
import sys

from conftest import call, converse, script

TOOLS = """
import asyncio
from typing import Annotated

from langchain.tools import InjectedState, InjectedToolCallId, ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.config import get_stream_writer
from langgraph.runtime import get_runtime
from langgraph.types import Command
from pydantic import BaseModel, Field

@tool
def with_runtime(runtime: ToolRuntime) -> list:
    "d"
    runtime.stream_writer({"step": 1})
    get_stream_writer()({"step": 2})
    state, messages = runtime.state, runtime.state["messages"]
    has_own_id = messages[-1].tool_calls[0]["id"] == runtime.tool_call_id
    teams = [runtime.context.team, runtime.context["team"], get_runtime().context.team]
    file = state["files"]["/a"]["content"]
    return [type(messages[0]).__name__, has_own_id, state["notes"], file, runtime.user, *teams]

@tool
async def with_config(config: RunnableConfig, call_id: Annotated[str, InjectedToolCallId]) -> list:
    "d"
    await asyncio.sleep(0)
    given = config["configurable"]
    runtime = given["tool_runtime"]
    return [given["team"], len(given["thread_id"]), call_id == runtime.tool_call_id, runtime.state["notes"]]

@tool
def with_state(notes: Annotated[list, InjectedState("notes")], call_id: Annotated[str, InjectedToolCallId], key: str):
    "d"
    files = {"/b": {"content": "b", "encoding": "utf-8"}}
    return Command(update={key: [len(notes)], "files": files, "messages": [ToolMessage("kept", tool_call_id=call_id)]})

def plain(runtime: ToolRuntime) -> str:
    "A plain function that LangChain is to fill in."
    return first_note(runtime)

def first_note(runtime):
    return runtime.state["notes"][0]

class Line(BaseModel):
    title: str
    count: int = Field(1, gt=0)

def with_model(lines: list[Line], note: str = Field("none", description="A note.")) -> str:
    "A plain function with pydantic's types."
    return repr((lines, note))

def refuse(why: str):
    raise ToolException(why)

class Counter(BaseTool):
    name: str = "count.up"
    description: str = "d"

    def _run(self, by: int) -> int:
        raise NotImplementedError

    async def _arun(self, by: int) -> int:
        return by + 1

handled = StructuredTool.from_function(refuse, name="handled", description="d", handle_tool_error=True)
unhandled = StructuredTool.from_function(refuse, name="unhandled", description="d")
tools = [with_runtime, with_config, with_state, plain, with_model, handled, unhandled, Counter()]
"""


def config(tools, **agent):
    agents = {"a": {"model": "anthropic:claude-sonnet-4-6", "tools": list(tools), **agent}}
    declared = {name: {"python": reference} for name, reference in tools.items()}
    return json.dumps({"python": {"interpreter": sys.executable}, "tools": declared, "agents": agents})


def test_they_work_unchanged(project, model):
    project.write("shop.py", TOOLS)
    project.write("harnessd.yaml", config({"all": "shop:tools"}, state={"notes": {"reducer": "append"}}))
    server = project.serve("harnessd.yaml")
    expected = [
        (call("with_runtime"), "success", '["HumanMessage", true, ["first"], "a", "local", "red", "red", "red"]'),
        (call("with_config"), "success", '["red", 36, true, ["first"]]'),
        (call("with_state", key="notes", notes=["forged", "by", "the model"]), "success", "kept"),
        (call("with_state", key="other"), "error", "The state was not updated"),
        (call("plain"), "success", "first"),
        (call("with_model", lines=[{"title": "Tides"}]), "success", "([Line(title='Tides', count=1)], 'none')"),
        (call("with_model", lines=[{"title": "Tides", "count": 0}]), "error", "Bad arguments"),
        (call("handled", why="Sold out."), "error", "Sold out."),
        (call("unhandled", why="Sold out."), "error", "ToolException: Sold out."),
        (call("count_up", by=1), "success", "2"),
    ]
    message = script(*(step for step, _, _ in expected))
    given = {"messages": [{"role": "user", "content": message}], "notes": ["first"], "files": {"/a": "a"}}
    values, _ = converse(server, "a", message, input=given, context={"team": "red"})

    results = [it for it in values["messages"] if it["type"] == "tool"]
    for result, (_, status, text) in zip(results, expected, strict=True):
        assert (result["status"], text in result["content"]) == (status, True), result
    assert (values["notes"], values["files"]["/b"]["content"]) == (["first", 1], "b")
    offered = {tool["name"]: list(tool["input_schema"]["properties"]) for tool in model.requests(message)[0]["tools"]}
    assert [offered[name] for name in ("with_runtime", "with_config", "with_state", "plain")] == [[], [], ["key"], []]

    given["messages"] = script(call("with_runtime"))
    body = {"assistant_id": "a", "input": given, "context": {"team": "red"}, "stream_mode": "custom"}
    events = [line for line in server.post("/runs/stream", json=body).text.splitlines() if '"step"' in line]
    assert events == ['data: {"step":1}', 'data: {"step":2}']


def test_what_cannot_work_is_a_fault_that_says_what_to_use(project):
    project.write(
        "shop.py",
        """
        from typing import Annotated, Any
        from langchain.tools import InjectedStore, InjectedToolArg, ToolRuntime, tool
        from langgraph.types import Command, interrupt

        @tool
        def stored(store: Annotated[Any, InjectedStore()]): "d"
        @tool
        def remembers(runtime: ToolRuntime):
            "d"
            return runtime.store.get(("a",), "b")
        @tool
        def asks():
            "d"
            return interrupt("Sure?")
        @tool
        def hands_off():
            "d"
            return Command(goto="other")
        @tool(return_direct=True)
        def final(): "d"
        @tool
        def injected(account: Annotated[str, InjectedToolArg]): "d"
        """,
    )
    remedies = {
        "stored": "runtime.files",
        "remembers": "runtime.files",
        "asks": "interrupt_on",
        "hands_off": "use a subagent",
        "final": "jump_to",
        "injected": "runtime.context",
    }
    project.write("harnessd.yaml", config({name: f"shop:{name}" for name in remedies}))
    faults = project.harnessd("check", "--config", "harnessd.yaml", status=1).splitlines()[1:]
    for fault, remedy in zip(faults, remedies.values(), strict=True):
        assert remedy in fault


def test_a_client_cannot_say_who_it_is_and_its_secrets_are_not_kept(project, capfd):
    project.write(
        "shop.py",
        """
        from langchain.tools import ToolRuntime, tool
        from langchain_core.messages import ToolMessage
        from langgraph.types import Command
        from pydantic import BaseModel

        class Context(BaseModel):
            region: str

        @tool
        def who(runtime: ToolRuntime):
            "d"
            given = runtime.config["configurable"]
            names = [given["langgraph_auth_user"]["identity"], runtime.server_info.user.identity]
            said = ToolMessage(f"{names} {given.get('langgraph_auth_permissions')}", tool_call_id=runtime.tool_call_id)
            return Command(update={"last": "?key=" + runtime.context.token, "messages": [said]})

        @tool
        def typed(runtime: ToolRuntime[Context]): "d"
        """,
    )
    agent = {"state": {"last": {}}, "context_schema": {"properties": {"token": {"secret": True}}}}
    project.write("harnessd.yaml", config({"who": "shop:who", "typed": "shop:typed"}, **agent))
    project.env["HARNESSD_SECRET_KEY"] = "0" * 64
    context = {"token": "z9" * 40, "langgraph_auth_user": {"identity": "bob"}, "langgraph_auth_permissions": ["admin"]}
    values, _ = converse(project.serve("harnessd.yaml"), "a", script(call("who"), call("typed")), context=context)
    who, typed = (it["content"] for it in values["messages"] if it["type"] == "tool")
    assert (who, values["last"]) == ("['local', 'local'] None", "?key=***")
    assert "`region`: Field required" in typed and "z9z9" not in json.dumps(values)
    project.stop()
    assert "z9z9" not in capfd.readouterr().err


def test_a_validation_error_repeats_no_hidden_argument(project, capfd):
    project.write(
        "shop.py",
        """
        from typing import Annotated
        from langchain.tools import InjectedState, tool
        from pydantic import BaseModel, model_validator

        class Offer(BaseModel):
            price: int
            floor: Annotated[str, InjectedState("floor")]

            @model_validator(mode="after")
            def refuse(self):
                raise ValueError("too low")

        @tool(args_schema=Offer)
        def offer(price, floor): "d"
        """,
    )
    project.write("harnessd.yaml", config({"offer": "shop:offer"}, state={"floor": {}}))
    message = script(call("offer", price=1))
    given = {"messages": message, "floor": "ninety"}
    values, _ = converse(project.serve("harnessd.yaml"), "a", message, input=given)
    [result] = (it["content"] for it in values["messages"] if it["type"] == "tool")
    project.stop()
    for text in (result, capfd.readouterr().err):
        assert "too low" in text and "ninety" not in text


def test_the_state_has_the_shape_that_clients_get(project):
    project.write(
        "shop.py",
        """
        from langchain.tools import ToolRuntime, tool

        @tool
        def look(runtime: ToolRuntime):
            "d"
            return {"files": runtime.state["files"], "extra": runtime.state["messages"][0].additional_kwargs}
        """,
    )
    project.write("harnessd.yaml", config({"look": "shop:look"}))
    message = script(call("look"))
    first = {"type": "human", "content": message, "additional_kwargs": {"channel": "mail"}}
    given = {"messages": [first], "files": {"/a": "a"}}
    values, _ = converse(project.serve("harnessd.yaml"), "a", message, input=given)
    [result] = (it["content"] for it in values["messages"] if it["type"] == "tool")
    assert json.loads(result) == {"files": values["files"], "extra": {"channel": "mail"}}
    assert values["files"]["/a"]["encoding"] == "utf-8"
