"""Type annotations as JSON Schemas, and JSON arguments as values of those types."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import re
import sys
import types
import typing
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .values import Json, Unsupported, jsonable

NO_DEFAULT = inspect.Parameter.empty


class BadArgument(ValueError):
    """It fits the schema but not its type, as a text that is no date. The function has not run."""


class Shape(NamedTuple):
    schema: Json
    #: Is given only what fits the schema.
    convert: Callable[[Any], Any] = lambda value: value


class Field(NamedTuple):
    annotation: Any
    required: bool
    default: Any = NO_DEFAULT


def _date_and_time(text: str) -> datetime.datetime:
    """Python 3.10 takes no `Z`, and only three or six digits of a second."""
    padded = re.sub(r"\.(\d+)", lambda digits: "." + digits[1].ljust(6, "0")[:6], text)
    return datetime.datetime.fromisoformat(padded.replace("Z", "+00:00"))


SCALARS: dict[Any, Shape] = {
    Any: Shape({}),
    object: Shape({}),
    NO_DEFAULT: Shape({}),
    type(None): Shape({"type": "null"}),
    str: Shape({"type": "string"}),
    bool: Shape({"type": "boolean"}),
    int: Shape({"type": "integer"}, int),
    float: Shape({"type": "number"}, float),
    decimal.Decimal: Shape({"type": ["number", "string"]}, lambda value: decimal.Decimal(str(value))),
    datetime.date: Shape({"type": "string", "format": "date"}, datetime.date.fromisoformat),
    datetime.time: Shape({"type": "string", "format": "time"}, datetime.time.fromisoformat),
    datetime.datetime: Shape({"type": "string", "format": "date-time"}, _date_and_time),
    uuid.UUID: Shape({"type": "string", "format": "uuid"}, uuid.UUID),
    pathlib.Path: Shape({"type": "string"}, pathlib.Path),
}

COLLECTIONS: dict[Any, Callable[[Any], Any]] = {
    list: list,
    set: set,
    frozenset: frozenset,
    tuple: tuple,
    collections.abc.Sequence: list,
    collections.abc.Iterable: list,
}

JSON_TYPES = {"null": type(None), "string": str, "boolean": bool, "integer": int, "number": float}
JSON_TYPES |= {"array": list, "object": dict}


def shape_of_arguments(fields: Mapping[str, Field]) -> Shape:
    """Pydantic's types are left to pydantic, with the rest of the signature."""
    try:
        return _record(fields)
    except (Unsupported, RecursionError) as fault:
        if "pydantic" in sys.modules:
            return _by_pydantic(fields)
        if isinstance(fault, RecursionError):
            raise Unsupported("a parameter's type contains itself; write it as a pydantic model") from None
        raise


def _shape(annotation: Any) -> Shape:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated and all(isinstance(note, str) for note in arguments[1:]):
        inner = _shape(arguments[0])
        return Shape({**inner.schema, "description": " ".join(arguments[1:])}, inner.convert)
    if origin is typing.Union or origin is types.UnionType:
        return _union([_shape(choice) for choice in arguments])
    if origin is typing.Literal:
        return _one_of(list(arguments))
    if origin in SCALARS:
        return SCALARS[origin]
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _tuple([_shape(item) for item in arguments])
    if origin in COLLECTIONS:
        item = _shape(arguments[0] if arguments else Any)
        schema: Json = {"type": "array", "items": item.schema}
        return Shape(schema, lambda items: COLLECTIONS[origin](map(item.convert, items)))
    if origin in (dict, collections.abc.Mapping):
        key, item = (_shape(part) for part in arguments or (Any, Any))
        schema = {"type": "object", "additionalProperties": item.schema or True}
        return Shape(schema, lambda items: {key.convert(name): item.convert(value) for name, value in items.items()})
    if isinstance(origin, type):
        return _class(origin)
    raise _no_schema(annotation)


def _class(kind: Any) -> Shape:
    if issubclass(kind, enum.Enum):
        return _one_of(list(kind))
    if hasattr(kind, "__required_keys__"):
        hints = typing.get_type_hints(kind)
        return _record({name: Field(hint, name in kind.__required_keys__) for name, hint in hints.items()})
    if dataclasses.is_dataclass(kind):
        hints, parameters = typing.get_type_hints(kind, include_extras=True), inspect.signature(kind).parameters  # type: ignore[arg-type]
        record = _record({name: Field(hints[name], it.default is NO_DEFAULT) for name, it in parameters.items()})
        return Shape(record.schema, lambda fields: kind(**record.convert(fields)))  # type: ignore[operator]
    raise _no_schema(kind)


def _no_schema(annotation: Any) -> Unsupported:
    name = getattr(annotation, "__name__", annotation)
    return Unsupported(f"a model cannot write a `{name}`; use JSON's types, a dataclass or a pydantic model")


def _record(fields: Mapping[str, Field]) -> Shape:
    shapes, properties = {}, {}
    for name, field in fields.items():
        try:
            shapes[name] = _shape(field.annotation)
        except Unsupported as fault:
            raise Unsupported(f"`{name}`: {fault}") from None
        properties[name] = dict(shapes[name].schema)
        if type(field.default).__module__.startswith("pydantic"):
            raise Unsupported(f"`{name}` has a default that only pydantic can read")
        if field.default is not NO_DEFAULT:
            properties[name]["default"] = jsonable(field.default)
    required = [name for name, field in fields.items() if field.required]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def convert(name: str, value: Any) -> Any:
        try:
            return shapes[name].convert(value)
        except (ValueError, ArithmeticError) as fault:
            raise BadArgument(f"`{name}`: {fault}") from None

    return Shape(schema, lambda given: {name: convert(name, value) for name, value in given.items()})


def _one_of(choices: list[Any]) -> Shape:
    written = jsonable(choices)
    kinds = [name for name, kind in JSON_TYPES.items() if any(type(value) is kind for value in written)]
    schema = {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": written}
    return Shape(schema, lambda value: choices[written.index(value)])


def _tuple(items: list[Shape]) -> Shape:
    schema = {"type": "array", "prefixItems": [item.schema for item in items], "items": {}}
    bounded = {**schema, "minItems": len(items), "maxItems": len(items)}
    return Shape(bounded, lambda values: tuple(item.convert(it) for item, it in zip(items, values, strict=True)))


def _union(choices: list[Shape]) -> Shape:
    def has_type_of(choice: Shape, value: Any) -> bool:
        return JSON_TYPES.get(str(choice.schema.get("type"))) is type(value)

    def convert(value: Any) -> Any:
        exact = [choice for choice in choices if has_type_of(choice, value)]
        *others, last = exact or [choice for choice in choices if choice.schema.get("type") != "null"]
        for choice in others:
            try:
                return choice.convert(value)
            except (KeyError, TypeError, ValueError):
                continue
        return last.convert(value)

    return Shape({"anyOf": [choice.schema for choice in choices]}, convert)


def _by_pydantic(fields: Mapping[str, Field]) -> Shape:
    import pydantic

    definitions: dict[str, Any] = {
        name: (Any if field.annotation is NO_DEFAULT else field.annotation, ... if field.required else field.default)
        for name, field in fields.items()
    }
    try:
        model = pydantic.create_model("Arguments", __config__={"extra": "forbid"}, **definitions)
        schema = model.model_json_schema()
    except pydantic.PydanticUserError as fault:
        raise Unsupported(f"a parameter's type has no JSON Schema: {fault.message.splitlines()[0]}") from None
    return Shape(without_titles(schema), lambda given: dict(model.model_validate(given)))


def without_titles(schema: Any) -> Any:
    """Pydantic repeats each name as a title, which costs tokens and tells the model nothing."""
    if isinstance(schema, list):
        return [without_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            cleaned[key] = {name: without_titles(inner) for name, inner in value.items()}
        elif key in ("default", "examples", "const", "enum"):
            cleaned[key] = value
        elif key != "title":
            cleaned[key] = without_titles(value)
    return cleaned
