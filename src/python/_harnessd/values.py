"""From what Python code returns or raises to what the server is sent."""

import base64
import dataclasses
import enum
import json
import math
import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

Json = dict[str, Any]

CONTENT_BLOCKS = {"text", "image", "image_url", "file", "document", "audio"}
CONTENT_KEYS = {"text", "base64", "image_url", "source", "mime_type"}
OTHER_BLOCK_KEYS = {"type", "url", "data", "source_type", "filename", "detail", "cache_control"}

#: Where pydantic's message repeats the two ends of what it was given.
REPEATED_INPUT = re.compile(r", input_value=.{0,200}?(?=, input_type=)", re.DOTALL)


class Unsupported(Exception):
    """Something in the user's code that cannot work here. The message says why, and what to do."""


def jsonable(value: Any) -> Any:
    """The nearest value that JSON has."""
    if isinstance(value, enum.Enum):
        return jsonable(value.value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [jsonable(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return to_base64(value)
    if isinstance(value, type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return jsonable(value.model_dump())
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def to_base64(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()


def result_of(value: Any) -> Json:
    """Text and content blocks go to the model as they are, and any other value as JSON."""
    if isinstance(value, bytes | bytearray):
        return {"base64": to_base64(value)}
    if isinstance(value, Iterator):
        value = list(value)
    value = jsonable(value)
    if isinstance(value, str) or (isinstance(value, list) and value and all(map(_is_content_block, value))):
        return {"content": value, "is_string": True}
    return {"content": json.dumps(value, ensure_ascii=False)}


def _is_content_block(value: object) -> bool:
    """A record such as `{"type": "file", "name": "a.txt"}` is data, and so is one with fields that no block has."""
    if not isinstance(value, dict) or str(value.get("type")) not in CONTENT_BLOCKS:
        return False
    return bool(value.keys() & CONTENT_KEYS) and value.keys() <= CONTENT_KEYS | OTHER_BLOCK_KEYS


def without_inputs(text: str) -> str:
    """An input may hold a tool's hidden arguments, and a part of a secret would not be starred out."""
    return REPEATED_INPUT.sub("", text)


def describe(error: BaseException) -> str:
    """As the last line of a traceback has it."""
    text = without_inputs(str(error))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def describe_with_place(error: BaseException) -> str:
    """For the code's author, with the last line of their own code that it passed through."""
    if isinstance(error, Unsupported):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith("/") and "/lib/python" not in frame.filename]
    return describe(error) + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else "")
