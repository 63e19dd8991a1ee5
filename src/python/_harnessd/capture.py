"""Loading a module that builds a deep agent, without building or running that agent."""

import functools
import importlib.abc
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .values import Json

#: The methods that run an agent or a model.
RUNNING = ("invoke", "ainvoke", "stream", "astream", "astream_events", "batch", "abatch")

#: Every agent that has been captured, oldest first.
agents: list["Agent"] = []
_capturing = False


class Ran(BaseException):
    """Stops a script at the line that runs its agent. It is no `Exception`, so that the script does not catch it."""


class Agent:
    """Stands for what `create_deep_agent` gives. It is built only if a tool goes on to use it."""

    def __init__(self, create: Callable[..., Any], arguments: Json, config: Json) -> None:
        self._create = create
        self.arguments = arguments
        #: What `with_config` has added.
        self.config = config
        agents.append(self)

    def with_config(self, config: Json | None = None, **more: Any) -> "Agent":
        return Agent(self._create, self.arguments, {**self.config, **(config or {}), **more})

    @functools.cached_property
    def _built(self) -> Any:
        return self._create(**self.arguments).with_config(self.config)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self._run, name) if name in RUNNING else getattr(self._built, name)

    def __call__(self, state: Any) -> Any:
        """As a node of another graph."""
        return self._run("invoke", state)

    def _run(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if _capturing:
            raise Ran
        return getattr(self._built, method)(*args, **kwargs)

    def subagents(self) -> list[Json]:
        """One that is itself a deep agent comes with that agent's arguments in place of `runnable`."""
        subagents = []
        for subagent in map(dict, self.arguments.get("subagents") or []):
            inner = subagent.pop("runnable").arguments if isinstance(subagent.get("runnable"), Agent) else None
            subagents.append(subagent if inner is None else {"tools": [], "backend": None, **inner, **subagent})
        return subagents

    def tools(self) -> Iterator[tuple[str, Any]]:
        """Each tool with the subagent that has it, or with an empty name."""
        subagents = [(subagent["name"], subagent) for subagent in self.subagents()]
        for owner, arguments in [("", self.arguments), *subagents]:
            yield from ((owner, tool) for tool in tools_in(arguments))


def tools_in(arguments: Json) -> list[Any]:
    """An agent's own, and those that the user's middleware would add."""
    users = [it for it in arguments.get("middleware") or [] if not is_built_in(type(it))]
    return [*(arguments.get("tools") or []), *(tool for it in users for tool in getattr(it, "tools", []))]


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith(("deepagents.", "langchain.", "langchain_anthropic.", "langchain_quickjs."))


def name_of(tool: Any) -> str:
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


@contextmanager
def capturing() -> Iterator[None]:
    """Meanwhile, `create_deep_agent` gives an `Agent`. Code that never imports deepagents pays nothing."""
    global _capturing
    if not any(isinstance(finder, _Patcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Patcher())
    _capturing = True
    try:
        yield
    finally:
        _capturing = False


class _Patcher(importlib.abc.MetaPathFinder):
    """Replaces `create_deep_agent` as its module is loaded, before any other module can have taken the name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "deepagents.graph" else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            module.create_deep_agent = _capturing_version(module.create_deep_agent)

        spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]


def _capturing_version(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def capture(*args: Any, **kwargs: Any) -> Any:
        if not _capturing:
            return create(*args, **kwargs)
        return Agent(create, dict(inspect.signature(create).bind(*args, **kwargs).arguments), {})

    return capture
