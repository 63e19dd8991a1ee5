"""From `module:name` in a config to the code that it names."""

import asyncio
import contextlib
import importlib.util
import inspect
import sys
from collections.abc import Awaitable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from . import capture
from .tools import FunctionTool, Tool, source_of
from .values import Unsupported

#: Runs all async code, since a client that a module keeps is tied to the loop on which it was first used.
loop = asyncio.new_event_loop()

#: The context managers that gave agents. Their tools work only while they stay open.
_kept_open: list[Any] = []

#: An annotation with one of these in it is for LangChain to fill in.
LANGCHAIN_TYPES = ("ToolRuntime", "RunnableConfig", "Injected")


def module(name: str) -> ModuleType:
    """Imports a module, as far as any line at which it runs its agent."""
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.find_spec(name)
    if name in sys.modules:
        return sys.modules[name]  # Its package has imported it.
    if spec is None or spec.loader is None:
        raise Unsupported(f"there is no module `{name}` for {sys.executable}; check `python.path`")
    loaded = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with contextlib.suppress(capture.Ran):
            spec.loader.exec_module(loaded)
    except BaseException:
        del sys.modules[name]
        raise
    package, _, last = name.rpartition(".")
    if package:
        vars(sys.modules[package]).setdefault(last, loaded)
    return loaded


def value(reference: str) -> Any:
    module_name, _, path = reference.partition(":")
    if not path or "/" in module_name or module_name.endswith(".py"):
        raise Unsupported(f"`{reference}` is not `module:name`, such as `shop.tools:lookup`")
    found: Any = module(module_name)
    for name in path.split("."):
        if not hasattr(found, name):
            file = getattr(sys.modules[module_name], "__file__", None)
            raise Unsupported(f"`{module_name}` has no `{path}`" + (f" in {Path(file)}" if file else ""))
        found = getattr(found, name)
    return found


@cache
def agent(reference: str) -> capture.Agent:
    """The agent that a name holds, or that a function of that name makes. A function is called once."""
    found = value(reference)
    if inspect.isroutine(found):
        found = _made_by(found)
    if not isinstance(found, capture.Agent):
        kind = type(found).__name__
        raise Unsupported(f"`{reference}` gives a `{kind}`, and not what `create_deep_agent` returns")
    return found


def _made_by(factory: Any) -> Any:
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.default is not parameter.empty or parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            continue
        if name != "config" and "RunnableConfig" not in str(parameter.annotation):
            raise Unsupported(f"`{factory.__name__}` needs `{name}`; give it a default, or call it from the module")
        arguments[name] = {"configurable": {}}
    try:
        made = factory(**arguments)
        if isinstance(made, contextlib.AbstractContextManager | contextlib.AbstractAsyncContextManager):
            _kept_open.append(made)
            made = made.__enter__() if isinstance(made, contextlib.AbstractContextManager) else made.__aenter__()
        return loop.run_until_complete(_awaited(made)) if inspect.isawaitable(made) else made
    except capture.Ran:
        return capture.agents[-1]


async def _awaited(work: Awaitable[Any]) -> Any:
    return await work


def tools(reference: str) -> tuple[list[Tool], bool]:
    """The tools that a reference names, and whether they go by their own names."""
    target, is_of_agent, wanted = reference.partition("#")
    if is_of_agent:
        return [_tool_of_agent(agent(target), wanted)], True
    found = value(target)
    if hasattr(found, "get_tools"):
        found = found.get_tools()
    if not isinstance(found, list | tuple):
        return [as_tool(found)], False
    listed = []
    for item in found:
        try:
            listed.append(as_tool(item))
        except Unsupported as fault:
            raise Unsupported(f"`{capture.name_of(item)}`: {fault}") from None
    return listed, True


def _tool_of_agent(owner: capture.Agent, wanted: str) -> Tool:
    """`wanted` is `NAME`, or `SUBAGENT/NAME`."""
    subagent, _, name = wanted.rpartition("/")
    for holder, tool in owner.tools():
        if (holder, capture.name_of(tool)) == (subagent, name):
            return as_tool_of(owner, tool)
    raise Unsupported(f"that agent has no tool `{wanted}`")


def as_tool_of(owner: capture.Agent, tool: Any) -> Tool:
    """As deepagents has it, which makes a LangChain tool of a plain function too."""
    from .langchain_tools import LangChainTool

    return LangChainTool(tool, owner.arguments.get("context_schema"))


def as_tool(found: Any) -> Tool:
    is_langchain = any(kind.__name__ == "BaseTool" for kind in type(found).__mro__)
    if not is_langchain and (inspect.isclass(found) or isinstance(found, capture.Agent) or not callable(found)):
        kind = "class" if inspect.isclass(found) else f"`{type(found).__name__}`"
        raise Unsupported(f"it is a {kind}; name a function, a LangChain tool or a list of them")
    annotations = "" if is_langchain else str(getattr(source_of(found), "__annotations__", ""))
    if is_langchain or ("langchain_core" in sys.modules and any(name in annotations for name in LANGCHAIN_TYPES)):
        from .langchain_tools import LangChainTool

        return LangChainTool(found)
    return FunctionTool(found)
