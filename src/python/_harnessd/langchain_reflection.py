"""LangChain reads a tool's signature and type hints again in each call, which is half of what the call costs."""

from collections.abc import Callable
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

from langchain_core.tools import base, simple, structured

#: Each gives facts about one function or class, and its callers only read them.
READERS = ("_get_runnable_config_param", "_signature_parameters", "get_all_basemodel_annotations")


def remember() -> None:
    """Has LangChain read each once. Under a version that names its readers otherwise, calls are only slower."""
    for module in (base, simple, structured):
        for name in vars(module).keys() & READERS:
            setattr(module, name, _remembered(getattr(module, name)))


def _remembered(read: Callable[..., Any]) -> Callable[..., Any]:
    cached = lru_cache(maxsize=4096)(read)

    def read_once(*args: Any, **options: Any) -> Any:
        # Other objects can be called too, and they may change or have no hash.
        is_fixed = len(args) == 1 and not options and isinstance(args[0], FunctionType | MethodType | type)
        return (cached if is_fixed else read)(*args, **options)

    return read_once
