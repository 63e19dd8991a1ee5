"""Tools, and the kind that is a plain function."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any, Protocol

from .runtime import Runtime
from .schemas import NO_DEFAULT, Field, shape_of_arguments
from .values import Json, Unsupported, result_of

#: A paragraph of a docstring in Google's style, and a line in Sphinx's.
ARGUMENTS = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n(?=[ \t]))+)", re.MULTILINE)
ARGUMENT = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
SPHINX_ARGUMENT = re.compile(r"^:param (?:.+ )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


class Tool(Protocol):
    name: str
    description: str
    parameters: Json
    is_async: bool
    #: Whether it gets a runtime, and whether that has the agent's state, which is dear to send.
    takes_runtime: bool
    takes_state: bool

    def call(self, call: Json, runtime: Runtime) -> Any:
        """Gives what the tool returns, or an awaitable of that."""

    def result(self, returned: Any, runtime: Runtime) -> Json: ...


class FunctionTool:
    takes_state = False

    def __init__(self, function: Callable[..., Any]) -> None:
        source = source_of(function)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise Unsupported("it is a generator; return the result, and report progress with `runtime.emit`")
        self.name: str = getattr(source, "__name__", "")
        self.is_async = inspect.iscoroutinefunction(source)
        self._function = function
        parameters = _open_parameters(function)
        self.takes_runtime = parameters.pop("runtime", None) is not None
        hints = type_hints(source, list(parameters))
        fields = {name: Field(hints[name], it.default is NO_DEFAULT, it.default) for name, it in parameters.items()}
        self.parameters, self._convert = shape_of_arguments(fields)
        self.description, notes = _read_docstring(inspect.getdoc(source) or "")
        for name, schema in self.parameters["properties"].items():
            if name in notes:
                schema.setdefault("description", notes[name])

    def call(self, call: Json, runtime: Runtime) -> Any:
        return self._function(**self._convert(call["args"]), **({"runtime": runtime} if self.takes_runtime else {}))

    def result(self, returned: Any, runtime: Runtime) -> Json:
        return result_of(returned)


def source_of(function: Any) -> Any:
    """What has the name, the docstring and the annotations of something callable."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) else function.__call__


def type_hints(function: Any, names: list[str]) -> dict[str, Any]:
    """Only these are looked up, since the others' types may be imported for a type checker alone."""
    written = getattr(function, "__annotations__", {})
    wanted = type("Wanted", (), {"__annotations__": {name: written[name] for name in names if name in written}})
    try:
        hints = typing.get_type_hints(wanted, getattr(inspect.unwrap(function), "__globals__", {}), {}, True)
    except NameError as fault:
        raise Unsupported(f"a parameter's type cannot be found ({fault}); import it at the top of its module") from None
    return {name: hints.get(name, NO_DEFAULT) for name in names}


def _open_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Not those that `functools.partial` has fixed, which may hold what the model must not choose."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise Unsupported(f"`{name}` is positional only, and a model names its arguments; remove the `/`")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and name not in fixed:
            parameters[name] = parameter
    return parameters


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and apart from it what is said of each argument."""
    notes = [(name, note) for section in ARGUMENTS.findall(text) for _, name, note in ARGUMENT.findall(section)]
    notes += SPHINX_ARGUMENT.findall(text)
    description = re.sub(r"\n{3,}", "\n\n", SPHINX_ARGUMENT.sub("", ARGUMENTS.sub("", text))).strip()
    return description, {name: " ".join(note.split()) for name, note in notes}
