"""Holds a request's body to the types of the providers' own SDKs, with no unknown field allowed."""

import collections.abc
import json
import types
import typing
import warnings

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types as google
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming


def faults(value, kind, at="body"):
    """Pydantic would check a list's items only as they are read, and would pass over unknown fields."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return faults(value, args[0], at)
    if origin in (typing.Union, types.UnionType):
        each = [faults(value, option, at) for option in args]
        # The option that got furthest has the most telling faults.
        return [] if [] in each else max(each, key=lambda found: (min(it.index(":") for it in found), -len(found)))
    if origin is typing.Literal:
        return [] if value in args else [f"{at}: {value!r} is not one of {args}"]
    if typing_extensions.is_typeddict(kind):
        return faults_of_fields(value, kind, at) if isinstance(value, dict) else [f"{at}: not an object"]
    if origin in (dict, collections.abc.Mapping):
        if not isinstance(value, dict):
            return [f"{at}: not an object"]
        return [fault for key, item in value.items() for fault in faults(item, args[1], f"{at}.{key}")]
    if origin:
        if not isinstance(value, list):
            return [f"{at}: not a list"]
        return [fault for index, item in enumerate(value) for fault in faults(item, args[0], f"{at}[{index}]")]
    fits = kind is typing.Any or isinstance(value, (int, float) if kind is float else kind)
    return [] if fits else [f"{at}: not a {kind.__name__}"]


def faults_of_fields(value, kind, at):
    fields = typing.get_type_hints(kind, include_extras=True)
    required = [name for name, field in fields.items() if typing.get_origin(field) is typing.Required]
    found = [f"{at}: lacks {name}" for name in required if name not in value]
    for name, item in value.items():
        found += faults(item, fields[name], f"{at}.{name}") if name in fields else [f"{at}: has {name}"]
    return found


def of_anthropic(body):
    return faults(body, MessageCreateParamsStreaming)


def of_chat(body):
    return faults(body, CompletionCreateParamsStreaming)


def of_responses(body):
    return faults(body, ResponseCreateParamsStreaming)


def of_gemini(body):
    """The SDK has a model for each field of the body, and none for the whole."""
    models = {
        "systemInstruction": google.Content,
        "contents": google.Content,
        "tools": google.Tool,
        "toolConfig": google.ToolConfig,
        "generationConfig": google.GenerationConfig,
    }
    found = []
    for name, field in body.items():
        for item in field if isinstance(field, list) else [field]:
            try:
                # It only warns of a value that an enum lacks.
                with warnings.catch_warnings(action="error"):
                    models[name].model_validate_json(json.dumps(item))
            except (KeyError, ValueError, Warning) as fault:
                found.append(f"{name}: {fault!r}")
    return found
