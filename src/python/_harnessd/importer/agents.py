"""From the arguments of `create_deep_agent` to an entry of `agents`."""

import operator
import typing
from collections.abc import Sequence
from typing import Any

from .. import capture
from ..schemas import without_titles
from ..values import Json
from . import backends, dates, middleware
from .models import Models
from .output import Output, without_empty
from .recording import arguments_of
from .toolset import Toolset, portable

#: The arguments that are read here, and those that the server has no need of.
OF_ANY_AGENT = {"name", "description", "model", "tools", "system_prompt", "middleware", "skills", "permissions"}
OF_ANY_AGENT |= {"interrupt_on", "response_format", "checkpointer", "mode"}
OF_MAIN_AGENTS = {"subagents", "memory", "backend", "state_schema", "context_schema", "debug", "store", "cache"}
OF_ASYNC_SUBAGENTS = ("name", "description", "graph_id", "update_strategy", "notify_parent", "mode")

REDUCERS = {(list, operator.add): "append", (Sequence, operator.add): "append", (dict, operator.or_): "merge"}

#: State keys that every agent has.
BUILT_IN_KEYS = {"messages", "files", "todos", "jump_to", "structured_response", "async_tasks", "rubric"}


class Converter:
    def __init__(self, name: str, reference: str, agent: capture.Agent, models: Models, output: Output) -> None:
        self._name = name
        self._agent = agent
        self._models = models
        self._output = output
        self._tools = Toolset(reference, agent, output)
        self._arguments = _with_middleware_as_arguments({**agent.arguments, "subagents": agent.subagents()})
        self._backend = self._arguments.get("backend")

    def convert(self) -> Json:
        given = self._arguments
        self._note_others(given, OF_ANY_AGENT | OF_MAIN_AGENTS, self._name)
        self._note_storage()
        for setting in sorted(set(self._agent.config) - {"recursion_limit"}):
            self._output.note(f"`{setting}` in `with_config`", "Send it with each run, or keep it in an assistant.")
        subagents = [self._subagent(it) for it in given["subagents"] if "graph_id" not in it]
        own = {
            "backend": backends.convert(self._backend, self._output),
            "memory": self._paths(given.get("memory")),
            "subagents": [subagent for subagent in subagents if subagent is not None],
            "async_subagents": [self._async_subagent(it) for it in given["subagents"] if "graph_id" in it],
            "state": self._state(given.get("state_schema")),
            "context_schema": self._schema(given.get("context_schema"), "context_schema"),
            "recursion_limit": self._agent.config.get("recursion_limit"),
            "debug": given.get("debug") or None,
            "outage_timeout": 600,
        }
        return self._behaviour(self._name, given) | without_empty(own)

    def _behaviour(self, name: str, given: Json) -> Json:
        """What main agents and subagents both have."""
        server_tools = [tool for tool in given.get("tools") or [] if isinstance(tool, dict)]
        model = given.get("model") or (self._arguments.get("model") if server_tools else None)
        stack = middleware.convert(list(given.get("middleware") or []), self._tools.names, self._models, self._output)
        response_format, strategy = self._response_format(given.get("response_format"))
        settings = without_empty(
            {
                "model": self._models.convert(model, server_tools),
                **self._prompts(name, given.get("system_prompt")),
                "tools": self._tools.listed(given),
                "skills": self._paths(given.get("skills")),
                "permissions": backends.permissions(given.get("permissions") or [], self._backend, self._output),
                "interrupt_on": self._interrupt_on(given.get("interrupt_on") or {}),
                "response_format": response_format,
                "middleware": stack + ([{"structured_response": strategy}] if strategy else []),
            }
        )
        if given is not self._arguments:
            # In a subagent, an empty setting replaces the parent's.
            for key, empty in (("tools", []), ("permissions", []), ("interrupt_on", {})):
                if given.get(key) is not None:
                    settings.setdefault(key, empty)
        return settings

    def _subagent(self, given: Json) -> Json | None:
        name = given["name"]
        if "runnable" in given:
            instead = "Declare it under `subagents` with a prompt and tools, or call its graph from a Python tool."
            self._output.note(f"The subagent `{name}`, which is a compiled graph", instead)
            return None
        given = _with_middleware_as_arguments(given)
        self._note_others(given, OF_ANY_AGENT | {"backend"}, name)
        settings = self._behaviour(name, given)
        if "backend" in given and not backends.is_same(given["backend"], self._backend):
            settings["files"] = "isolated"
            instead = (
                "It has an empty tree for each task. To give it a backend, declare it under `agents` and reuse it."
            )
            self._output.note(f"The backend of the subagent `{name}`", instead)
        if "tools" not in given and "tools" in settings:
            # These are its middleware's, which come on top of its parent's.
            settings["tools"] = list(dict.fromkeys(self._tools.listed(self._arguments) + settings["tools"]))
        mode = {"mode": "fork"} if given.get("mode") == "fork" else {}
        return {"name": name, "description": given["description"], **mode, **settings}

    def _async_subagent(self, given: Json) -> Json:
        name = given["name"]
        urls = {key: self._output.url(given[key], name) for key in ("url",) if given.get(key)}
        self._note_others(given, {*OF_ASYNC_SUBAGENTS, "url", "headers"}, name)
        headers = self._output.headers(given.get("headers") or {}, name)
        return without_empty({**{key: given.get(key) for key in OF_ASYNC_SUBAGENTS}, **urls, "headers": headers})

    def _prompts(self, name: str, prompt: Any) -> Json:
        text = prompt if isinstance(prompt, str | None) else _text_of(prompt)
        if not text or not text.strip():
            return {}
        text, run_prompt = dates.move_out(name, text, self._output)
        return {"system_prompt": self._output.prompt(name, text), "run_prompt": run_prompt}

    def _paths(self, sources: Any) -> list[str]:
        return [backends.agent_path(source, self._backend) for source in sources or []]

    def _interrupt_on(self, given: Json) -> Json:
        gates: Json = {}
        for tool, terms in given.items():
            if portable(tool) not in self._tools.names:
                self._output.note(f"`interrupt_on` for `{tool}`", "Add it when the config has a tool of that name.")
            elif isinstance(terms, bool):
                gates[portable(tool)] = terms
            else:
                gates[portable(tool)] = self._terms(tool, terms) or True
        return gates

    def _terms(self, tool: str, terms: Json) -> Json:
        if terms.get("when"):
            instead = "Every call now asks. Write the condition as `when`, such as `args.amount > 100`."
            self._output.note(f"The function that says when `{tool}` needs approval", instead)
        description = terms.get("description")
        if callable(description):
            instead = "Give `description` a text, or answer `ask` with one from a `before_tool` hook."
            self._output.note(f"The function that describes a call of `{tool}`", instead)
            description = None
        return without_empty({"allowed_decisions": terms.get("allowed_decisions"), "description": description})

    def _response_format(self, given: Any) -> tuple[Json | None, Json]:
        """The schema, and the options of the middleware that holds answers to it."""
        kind = type(given).__name__
        strategy: Json = {"ToolStrategy": {"strategy": "tool"}, "ProviderStrategy": {"strategy": "provider"}}.get(
            kind, {}
        )
        if getattr(given, "handle_errors", True) is False:
            strategy["handle_errors"] = False
        return self._schema(given.schema if kind.endswith("Strategy") else given, "response_format"), strategy

    def _schema(self, given: Any, argument: str) -> Json | None:
        import pydantic

        if given is None or isinstance(given, dict):
            return given
        try:
            # Pydantic takes no `typing.TypedDict` before Python 3.12.
            adapter = pydantic.TypeAdapter(_as_portable_typed_dict(given) if typing.is_typeddict(given) else given)
            schema = adapter.json_schema()
        except pydantic.PydanticUserError:
            self._output.note(f"`{argument}` of `{self._name}`, which has no JSON Schema", "Write the schema by hand.")
            return None
        # The title of a response is the name of the tool that gives it.
        title = {"title": schema["title"]} if argument == "response_format" and "title" in schema else {}
        return {**title, **without_titles(schema)}

    def _state(self, schema: Any) -> Json:
        keys: Json = {}
        for name, annotation in (typing.get_type_hints(schema, include_extras=True) if schema else {}).items():
            if name in BUILT_IN_KEYS or name.startswith("_"):
                continue
            kind, reducer = _type_and_reducer(annotation)
            keys[name] = {"reducer": REDUCERS[kind, reducer]} if (kind, reducer) in REDUCERS else {}
            if reducer is not None and not keys[name]:
                instead = "A new value replaces the old one. Set its `reducer` to `append` or `merge` if that is wrong."
                self._output.note(f"The reducer of the state key `{name}`", instead)
        return keys

    def _note_storage(self) -> None:
        if self._arguments.get("store") is not None:
            instead = "The server has a store of its own. Copy any items that you need with `PUT /store/items`."
            self._output.note("What is in `store`", instead)
        if self._arguments.get("cache") is not None:
            self._output.note("`cache`", "Set `cache: {ttl: SECONDS}`, which keeps the model's replies.")

    def _note_others(self, given: Json, known: set[str], owner: str) -> None:
        for argument, value in given.items():
            if argument not in known and value:
                self._output.note(f"`{argument}` of `{owner}`", "See the keys of agents and subagents in the manual.")


def _with_middleware_as_arguments(given: Json) -> Json:
    given = dict(given)
    for one in given.get("middleware") or []:
        if (names := middleware.AS_ARGUMENTS.get(middleware.kind_of(one))) is not None:
            argument, value = names[0], arguments_of(one)[names[1]]
            earlier = given.get(argument) or type(value)()
            given[argument] = {**earlier, **value} if isinstance(value, dict) else [*earlier, *value]
        if middleware.kind_of(one) == "FilesystemMiddleware":
            own = arguments_of(one)
            rules = own.get("permissions") or own.get("_permissions")
            given |= without_empty({"backend": own.get("backend"), "permissions": rules})
    return given


def _text_of(message: Any) -> str:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return "\n\n".join(block if isinstance(block, str) else block.get("text", "") for block in blocks)


def _as_portable_typed_dict(kind: Any) -> Any:
    import typing_extensions

    fields = {
        name: hint if name in kind.__required_keys__ else typing_extensions.NotRequired[hint]
        for name, hint in typing.get_type_hints(kind).items()
    }
    return typing_extensions.TypedDict(kind.__name__, fields)  # type: ignore[operator]


def _type_and_reducer(annotation: Any) -> tuple[Any, Any]:
    """Of `Annotated[list[str], function]`, with `NotRequired` inside or around it."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_and_reducer(inner[0])[0], next((note for note in inner[1:] if callable(note)), None)
    return _type_and_reducer(inner[0]) if "Required" in str(origin) else (origin or annotation, None)
