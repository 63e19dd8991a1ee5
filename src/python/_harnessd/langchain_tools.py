"""LangChain's tools, called as LangGraph's tool node calls them. It is imported only for code that has one."""

import ast
import base64
import inspect
import textwrap
import typing
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ValidationError, field_serializer

from . import langchain_reflection
from .runtime import Context, Runtime
from .tools import source_of
from .values import Json, Unsupported, jsonable

NO_STORE = (
    "it uses LangGraph's store, which tools do not get; route a folder of the agent's `backend` to `store`, and use "
    "`runtime.files`"
)
NO_INTERRUPT = "it calls `interrupt`; gate the tool with `interrupt_on`, or give the agent `ask_user`"
NO_GOTO = "it returns a `Command` with `goto`, and an agent has no other nodes; use a subagent, or a hook's `jump_to`"
NO_RETURN_DIRECT = "it has `return_direct`; remove that, and end the run with a `before_model` hook's `jump_to`"

#: The class of each type of message, and the fields that only it has.
MESSAGES: dict[str, tuple[type[BaseMessage], tuple[str, ...]]] = {
    "system": (SystemMessage, ()),
    "human": (HumanMessage, ()),
    "ai": (AIMessage, ("tool_calls",)),
    "tool": (ToolMessage, ("tool_call_id", "status", "artifact")),
}

# LangChain dumps a tool's arguments, and pydantic would then warn with a part of the context, which may be a secret.
warnings.filterwarnings("ignore", message="Pydantic serializer warnings")
langchain_reflection.remember()

#: Gives a hidden argument from the call's `ToolRuntime`.
Injector = Callable[[Any], Any]


class LangChainTool:
    def __init__(self, tool: Any, context_schema: Any = None) -> None:
        self._tool: BaseTool = tool if isinstance(tool, BaseTool) else _from_function(tool)
        self.is_async = _is_async(self._tool)
        function = _function_of(self._tool)
        if self._tool.return_direct:
            raise Unsupported(NO_RETURN_DIRECT)
        source = _parsed(function)
        _check_source(source, function)
        annotations = _annotations(self._tool, function)
        self._injectors = dict(_injectors(annotations, function))
        takes_config = any("RunnableConfig" in str(annotation) for annotation in annotations.values())
        self.takes_runtime = takes_config or bool(self._injectors)
        self.takes_state = takes_config or any(_may_reach_state(name, source, function) for name in self._injectors)
        self._context_schema = _context_schema(annotations) or context_schema
        offered = convert_to_openai_tool(self._tool)["function"]
        self.name: str = self._tool.name
        self.description: str = self._tool.description
        self.parameters: Json = _without(offered.get("parameters", {"type": "object"}), set(self._injectors))
        self._tool = _never_dumping(self._tool, set(self._injectors))

    def call(self, call: Json, runtime: Runtime) -> Any:
        injected = _tool_runtime(call, runtime, self._context_schema)
        args = {name: value for name, value in call["args"].items() if name not in self._injectors}
        for name, inject in self._injectors.items():
            if (value := inject(injected)) is not inspect.Parameter.empty:
                args[name] = value
        tool_call = {"type": "tool_call", "id": runtime.tool_call_id, "name": self.name, "args": args}
        invoke = self._tool.ainvoke if self.is_async else self._tool.invoke
        # The runtime's own config does not lead back to it, since LangChain would then dump the state twice.
        configurable = {**injected.config["configurable"], "tool_runtime": injected}
        return invoke(tool_call, injected.config | {"configurable": configurable})

    def result(self, returned: Any, runtime: Runtime) -> Json:
        messages: list[Any] = []
        state: Json = {}
        for part in returned if isinstance(returned, list) else [returned]:
            if isinstance(part, ToolMessage):
                messages.append(part)
                continue
            if part.goto:
                raise Unsupported(NO_GOTO)
            update = dict(part.update or {})
            messages += convert_to_messages(update.pop("messages", []))
            for path, file in update.pop("files", {}).items():
                runtime.files.write(path, _bytes_of(file))
            state |= jsonable(update)
        if len(messages) != 1 or not isinstance(messages[0], ToolMessage):
            raise Unsupported("the `messages` of its `Command` must be one `ToolMessage`")
        [message] = messages
        content, artifact = jsonable(message.content), jsonable(message.artifact)
        return {"content": content, "artifact": artifact, "failed": message.status == "error", "state": state}


def _from_function(function: Callable[..., Any]) -> BaseTool:
    source = source_of(function)
    description = inspect.getdoc(source) or source.__name__
    if inspect.iscoroutinefunction(source):
        return StructuredTool.from_function(coroutine=function, description=description)
    return StructuredTool.from_function(function, description=description)


def _never_dumping(tool: BaseTool, hidden: set[str]) -> BaseTool:
    """LangChain dumps a call's arguments only to list their names, and the hidden ones may hold the whole thread."""
    schema = tool.args_schema
    # A subclass may keep state of its own, which a copy would part from.
    if not (hidden and type(tool) is StructuredTool and isinstance(schema, type) and issubclass(schema, BaseModel)):
        return tool
    leave_out = field_serializer(*hidden, check_fields=False)(lambda _self, _value: None)
    sparing = type(schema.__name__, (schema,), {"__module__": schema.__module__, "_leave_out": leave_out})
    return tool.model_copy(update={"args_schema": sparing})


def _is_async(tool: BaseTool) -> bool:
    """One that can do both runs on a thread, where it holds up no other."""
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None and getattr(tool, "func", None) is None
    # A subclass has to define `_run`, if only to raise.
    return type(tool)._arun is not BaseTool._arun


def _function_of(tool: BaseTool) -> Any:
    own = tool._arun if _is_async(tool) else tool._run
    return source_of(getattr(tool, "func", None) or getattr(tool, "coroutine", None) or own)


def _parsed(function: Any) -> list[ast.AST]:
    """Empty if its source cannot be had."""
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return []


def _may_reach_state(parameter: str, source: list[ast.AST], function: Any) -> bool:
    """A thread's state can be megabytes. It is not sent to code that only takes other attributes of its `runtime`."""
    if parameter != "runtime" or not source or hasattr(function, "__wrapped__"):
        return True
    uses = [node for node in source if isinstance(node, ast.Name) and node.id == parameter]
    attributes = [node for node in source if isinstance(node, ast.Attribute) and node.value in uses]
    return not uses or len(attributes) < len(uses) or any(node.attr == "state" for node in attributes)


def _check_source(source: list[ast.AST], function: Any) -> None:
    """Finds what would fail in a call. It sees only the tool's own function, and not what that calls."""
    names = getattr(inspect.unwrap(function), "__globals__", {})
    for node in source:
        if isinstance(node, ast.Attribute) and ast.unparse(node) == "runtime.store":
            raise Unsupported(NO_STORE)
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            continue
        called = names.get(node.func.id)
        if not str(getattr(called, "__module__", "")).startswith("langgraph."):
            continue
        name = getattr(called, "__name__", "")
        if name == "Command" and any(keyword.arg == "goto" for keyword in node.keywords):
            raise Unsupported(NO_GOTO)
        if name in ("interrupt", "get_store"):
            raise Unsupported(NO_INTERRUPT if name == "interrupt" else NO_STORE)


def _annotations(tool: BaseTool, function: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError:
        hints = {}
    of_function = {name: hints.get(name) for name in inspect.signature(function).parameters}
    has_model = isinstance(tool.args_schema, type)
    return of_function | (get_all_basemodel_annotations(tool.args_schema) if has_model else {})


def _markers(annotation: Any) -> Iterator[tuple[set[str], Any]]:
    """The type and each part of it, with the names of its classes. So LangGraph need not be installed."""
    for part in (typing.get_origin(annotation) or annotation, *getattr(annotation, "__metadata__", ())):
        yield {kind.__name__ for kind in (part if isinstance(part, type) else type(part)).__mro__}, part
    if typing.get_origin(annotation) is typing.Annotated or type(None) in typing.get_args(annotation):
        yield from _markers(typing.get_args(annotation)[0])


def _injectors(annotations: dict[str, Any], function: Any) -> Iterator[tuple[str, Injector]]:
    parameters = inspect.signature(function).parameters
    for name, annotation in annotations.items():
        has_default = name in parameters and parameters[name].default is not inspect.Parameter.empty
        for kinds, marker in _markers(annotation):
            if "InjectedStore" in kinds:
                raise Unsupported(NO_STORE)
            if "ToolRuntime" in kinds or name == "runtime":
                yield name, lambda runtime: runtime
            elif "InjectedState" in kinds:
                yield name, _state_or_field(getattr(marker, "field", None))
            elif "InjectedToolArg" in kinds and "InjectedToolCallId" not in kinds:
                if not has_default:
                    raise Unsupported(f"nothing would fill in its injected `{name}`; read that from `runtime.context`")
                yield name, lambda _: inspect.Parameter.empty


def _state_or_field(field: str | None) -> Injector:
    return lambda runtime: runtime.state.get(field, inspect.Parameter.empty) if field else runtime.state


def _context_schema(annotations: dict[str, Any]) -> Any:
    """The `Context` of a parameter's `ToolRuntime[Context]`."""
    for annotation in annotations.values():
        if getattr(typing.get_origin(annotation), "__name__", "") == "ToolRuntime":
            schema = typing.get_args(annotation)[0]
            return schema if isinstance(schema, type) and schema is not type(None) else None
    return None


def _without(parameters: Json, hidden: set[str]) -> Json:
    shown = {name: schema for name, schema in parameters.get("properties", {}).items() if name not in hidden}
    required = [name for name in parameters.get("required", []) if name not in hidden]
    return {**parameters, "properties": shown, **({"required": required} if "required" in parameters else {})}


@cache
def _langgraph_types() -> tuple[Any, Any]:
    """`ToolRuntime` and `Runtime`. A tool that names neither may be installed without LangGraph."""
    try:
        from langgraph.prebuilt import ToolRuntime
        from langgraph.runtime import Runtime as GraphRuntime
    except ImportError:
        return SimpleNamespace, SimpleNamespace
    return ToolRuntime, GraphRuntime


def _tool_runtime(call: Json, runtime: Runtime, context_schema: Any) -> Any:
    """LangGraph's runtime, with the attributes of ours beside its own."""
    run, (tool_runtime_type, graph_runtime_type) = call["run"], _langgraph_types()
    context = _typed(runtime.context, context_schema)
    ids = {"thread_id": runtime.thread_id, "run_id": runtime.run_id, "assistant_id": run["assistant_id"]}
    user = Context(identity=runtime.user, display_name=runtime.user, is_authenticated=True, permissions=[])
    # A client writes the context, and must not get to say who it is or to reach LangGraph's own keys.
    given = {name: value for name, value in runtime.context.items() if not name.startswith(("langgraph_", "__"))}
    configurable = {**given, **ids, "graph_id": run["agent"]}
    configurable |= {"langgraph_auth_user": user, "langgraph_auth_user_id": runtime.user}
    # Where `get_runtime` and `get_stream_writer` look.
    configurable["__pregel_runtime"] = graph_runtime_type(context=context, stream_writer=runtime.emit)
    injected = tool_runtime_type(
        state=_state(call["state"]),
        context=context,
        config={"configurable": configurable, "metadata": run["metadata"], "tags": run["tags"]},
        stream_writer=runtime.emit,
        tool_call_id=runtime.tool_call_id,
        store=None,
    )
    vars(injected).update({**vars(runtime), "context": context})
    injected.server_info = Context(user=user, assistant_id=run["assistant_id"], graph_id=run["agent"])
    return injected


def _typed(context: Json, schema: Any) -> Any:
    """Clients add fields of their own to a context, which the class does not take."""
    if schema is None or hasattr(schema, "__required_keys__") or issubclass(schema, dict):
        return context
    if hasattr(schema, "model_validate"):
        try:
            return schema.model_validate(context)
        except ValidationError as error:
            # Its own message has a part of the input, and a part of a secret would not be starred out.
            faults = (f"`{'.'.join(map(str, it['loc']))}`: {it['msg']}" for it in error.errors())
            raise ValueError(f"the run's context is no `{schema.__name__}`: {'; '.join(faults)}") from None
    known = inspect.signature(schema).parameters
    return schema(**{name: value for name, value in context.items() if name in known})


def _state(state: Json | None) -> Json:
    if state is None:
        return {}
    keys = {key: value for key, value in state.items() if value is not None}
    return {**keys, "messages": [_message(message) for message in state["messages"]]}


def _message(sent: Json) -> BaseMessage:
    kind, own_fields = MESSAGES[sent["type"]]
    fields = {
        name: sent[name] for name in ("id", "name", "additional_kwargs", *own_fields) if sent.get(name) is not None
    }
    return kind(sent["content"], **fields)


def _bytes_of(file: Any) -> bytes:
    """Of a value in a state's `files`."""
    if file is None:
        raise Unsupported("its `Command` deletes a file, which only the `delete` tool can")
    content = file["content"] if isinstance(file, dict) else file
    text = "\n".join(content) if isinstance(content, list) else content
    is_binary = isinstance(file, dict) and file.get("encoding") == "base64"
    return base64.b64decode(text) if is_binary else text.encode()
