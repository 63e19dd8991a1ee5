"""What a module does as it loads: the arguments of the objects that it makes, and the variables that it reads."""

import contextlib
import functools
import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ..capture import is_built_in
from ..values import Json

#: By `id`. Each object is kept, so that its id is not used again.
_arguments: dict[int, tuple[object, Json]] = {}

variables_read: set[str] = set()
harness_profiles: dict[str, Any] = {}
provider_profiles: dict[str, Any] = {}


class CalledModel(BaseException):
    """It is no `Exception`, so that the module does not catch it and try again."""


def arguments_of(made: object) -> Json:
    """Those that were passed to its constructor. Its attributes would not tell a choice from a default."""
    return dict(_arguments.get(id(made), (made, {}))[1])


def start() -> None:
    import deepagents
    import langchain.agents.middleware
    import langchain_anthropic.middleware
    from deepagents.backends.protocol import BackendProtocol
    from langchain_core.language_models import BaseChatModel

    # These load some of their classes only when they are asked for.
    for package in (langchain.agents.middleware, langchain_anthropic.middleware):
        for name in package.__all__:
            with contextlib.suppress(ImportError):
                getattr(package, name)
    with contextlib.suppress(ImportError):
        importlib.import_module("langchain_quickjs")
    for kind in {*_subclasses(langchain.agents.middleware.AgentMiddleware), *_subclasses(BackendProtocol)}:
        if is_built_in(kind) and "__init__" in vars(kind):
            _record_arguments(kind)
    _record_arguments(BaseChatModel)
    for method in ("generate", "agenerate", "stream", "astream"):
        setattr(BaseChatModel, method, _refuse_to_call)
    _record_calls(deepagents, "register_harness_profile", harness_profiles)
    _record_calls(deepagents, "register_provider_profile", provider_profiles)
    _record_variables()


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _record_arguments(kind: Any) -> None:
    construct = kind.__init__
    signature = inspect.signature(construct)

    @functools.wraps(construct)
    def recording(self: object, *args: Any, **kwargs: Any) -> None:
        by_position = dict(zip(list(signature.parameters)[1:], args, strict=False))
        for index, parameter in enumerate(list(signature.parameters.values())[1:]):
            if parameter.kind is parameter.VAR_POSITIONAL:
                by_position = {**dict(list(by_position.items())[:index]), parameter.name: args[index:]}
        _arguments.setdefault(id(self), (self, by_position | kwargs))
        construct(self, *args, **kwargs)

    kind.__init__ = recording


def _refuse_to_call(*args: Any, **kwargs: Any) -> NoReturn:
    raise CalledModel('the module calls a model as it loads; move that under `if __name__ == "__main__":`')


def _record_calls(module: Any, name: str, profiles: dict[str, Any]) -> None:
    register: Callable[[str, Any], None] | None = getattr(module, name, None)

    def recording(key: str, profile: Any) -> None:
        profiles[key] = profile
        if register is not None:
            register(key, profile)

    setattr(module, name, recording)


def _record_variables() -> None:
    kind: Any = type(os.environ)
    look_up = kind.__getitem__

    def recording(environment: Any, name: str) -> Any:
        # A copy of the whole environment reads every name, and says nothing of which are needed.
        frame = inspect.currentframe()
        caller = frame and frame.f_back
        is_copy = caller is not None and caller.f_code.co_name in ("copy", "__iter__")
        if isinstance(name, str) and not is_copy:
            variables_read.add(name)
        return look_up(environment, name)

    kind.__getitem__ = recording
