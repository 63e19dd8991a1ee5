"""From the middleware of LangChain and deepagents to entries of `middleware`."""

from typing import Any

from ..capture import is_built_in, name_of
from ..values import Json, jsonable
from .models import Models
from .output import Output, without_empty
from .recording import arguments_of
from .toolset import FILE_TOOLS

RETRY = ("max_retries", "backoff_factor", "initial_delay", "max_delay", "jitter", "on_failure")
LIMIT = ("thread_limit", "run_limit", "exit_behavior")
PII = ("pii_type", "strategy", "detector", "apply_to_input", "apply_to_output", "apply_to_tool_results")
EVICTION = ("tool_token_limit_before_evict", "human_message_token_limit_before_evict")

#: By class: the server's name, and the options that it takes under the same names.
KNOWN: dict[str, tuple[str, tuple[str, ...]]] = {
    "TodoListMiddleware": ("todo_list", ("system_prompt",)),
    "FilesystemMiddleware": ("filesystem", EVICTION),
    "SummarizationMiddleware": ("summarization", ("model", "trigger", "keep", "summary_prompt", "truncate_args")),
    "SummarizationToolMiddleware": ("summarization", ("compact_tool",)),
    "ModelCallLimitMiddleware": ("model_call_limit", LIMIT),
    "ToolCallLimitMiddleware": ("tool_call_limit", ("tool_name", *LIMIT)),
    "ModelRetryMiddleware": ("model_retry", RETRY),
    "ToolRetryMiddleware": ("tool_retry", (*RETRY, "tools")),
    "ModelFallbackMiddleware": ("model_fallback", ("models",)),
    "PIIMiddleware": ("pii", PII),
    "ContextEditingMiddleware": (
        "context_editing",
        ("trigger", "keep", "clear_at_least", "clear_tool_inputs", "exclude_tools", "placeholder"),
    ),
    "ToolSearchMiddleware": ("tool_search", ("searchable_tools",)),
    "ProviderToolSearchMiddleware": ("tool_search", ("searchable_tools",)),
    "RubricMiddleware": ("rubric", ("model", "system_prompt", "max_iterations")),
    "CodeInterpreterMiddleware": ("interpreter", ("tools", "subagents")),
    "AnthropicPromptCachingMiddleware": ("prompt_caching", ("ttl",)),
}

#: Those that stand for an argument of `create_deep_agent`: that argument, and theirs which holds its value.
AS_ARGUMENTS = {
    "HumanInTheLoopMiddleware": ("interrupt_on", "interrupt_on"),
    "SkillsMiddleware": ("skills", "sources"),
    "MemoryMiddleware": ("memory", "sources"),
    "AsyncSubAgentMiddleware": ("subagents", "async_subagents"),
}

#: Options that are carried over apart from their middleware's entry.
HANDLED = {"FilesystemMiddleware": ("backend", "permissions", "_permissions", "tools")}

#: What the server does for every agent.
ALWAYS_THERE = {"PatchToolCallsMiddleware", "UnsupportedContentMiddleware", "AnthropicPauseTurnMiddleware"}

INSTEAD = {
    "ShellToolMiddleware": "Use `backend: {type: sandbox}`, which has `execute`.",
    "ClaudeBashToolMiddleware": "Use `backend: {type: sandbox}`, which has `execute`.",
    "FilesystemFileSearchMiddleware": "Route that folder in `backend`: `glob` and `grep` then search it.",
    "LLMToolSelectorMiddleware": "Use the `tool_search` middleware, or `when` on a tool.",
    "LLMToolEmulator": "Mock tools in the cases of `harnessd test`.",
    "ToolErrorMiddleware": "An exception is always an error result. An `after_tool` hook can reword it.",
    "ModelRouterMiddleware": "List the choices under `models`, and pick one with `context.model`.",
    "SubAgentMiddleware": "Declare its subagents under `subagents`.",
}
HOOKS = (
    "Write its hooks as a `python` middleware. For a prompt that varies use `run_prompt`, for a choice of model "
    "`models`, and for a choice of tools `when`."
)


def kind_of(middleware: Any) -> str:
    """A user's subclass may do anything, so it is none of the known kinds."""
    kind = type(middleware)
    return kind.__name__.removeprefix("_DeepAgents") if is_built_in(kind) else ""


def convert(listed: list[Any], tools: set[str], models: Models, output: Output) -> list[Any]:
    """`tools` are the names that an option may use."""
    entries: dict[tuple[str, object], Json] = {}
    for middleware in listed:
        kind = kind_of(middleware)
        if kind in KNOWN:
            name, options = KNOWN[kind][0], _options(middleware, tools, models, output)
            if options is not None:
                entries.setdefault((name, options.get("tool_name") or options.get("pii_type")), {}).update(options)
        elif kind not in ALWAYS_THERE and kind not in AS_ARGUMENTS:
            output.note(f"The middleware `{type(middleware).__name__}`", INSTEAD.get(kind, HOOKS))
    stack = [{name: options} if options else name for (name, _), options in entries.items()]
    return stack + [guard for it in listed if (guard := _guard_for_file_tools(it, output))]


def _guard_for_file_tools(middleware: Any, output: Output) -> Json | None:
    """An agent that was given only some of the file tools must not gain the others."""
    given = arguments_of(middleware).get("tools") if kind_of(middleware) == "FilesystemMiddleware" else None
    others = sorted({*FILE_TOOLS, "execute"} - set(given)) if isinstance(given, list | tuple | set) else []
    if not others:
        return None
    instead = "A hook refuses their calls. To hide them too, list them under a harness profile's `excluded_tools`."
    output.note(f"Hiding {', '.join(others)}", instead)
    source = 'fn before_tool(run) { #{ refuse: "This agent does not have that tool." } }'
    return {"script": {"name": "only_some_file_tools", "tools": others, "source": source, "apply_to_subagents": True}}


def _options(middleware: Any, tools: set[str], models: Models, output: Output) -> Json | None:
    """`None` if it cannot work without what was left out."""
    kind, options = kind_of(middleware), {}
    name, taken = KNOWN[kind]
    for option, value in _renamed(kind, arguments_of(middleware), models).items():
        if option in HANDLED.get(kind, ("backend",)) or (value is None and option not in EVICTION):
            continue
        if option in ("tools", "exclude_tools", "searchable_tools"):
            value = [it for it in (tool if isinstance(tool, str) else name_of(tool) for tool in value) if it in tools]
        if option in taken and not callable(value):
            options[option] = jsonable(value)
        else:
            output.note(f"`{option}` of `{kind}`", f"See the options of `{name}` in the manual.")
    needed = {"model_fallback": "models", "rubric": "model", "tool_search": "searchable_tools"}.get(name)
    if name == "pii" and options["pii_type"] not in ("email", "credit_card", "ip", "mac_address", "url"):
        needed = "detector"
    is_for_missing_tool = options.get("tool_name") not in {None, *tools} or options.get("tools") == []
    if name == "interpreter":
        _note_interpreter(arguments_of(middleware), tools, output)
        return options
    if (needed is not None and not options.get(needed)) or is_for_missing_tool:
        output.note(f"The middleware `{kind}`", f"Add `{name}` to `middleware`, with its `{needed or 'tools'}`.")
        return None
    return options


def _note_interpreter(given: Json, tools: set[str], output: Output) -> None:
    if given.get("mode") != "call":
        output.note("Keeping variables between `eval` calls", "Each starts afresh. A program can keep data in a file.")
    for name in {tool if isinstance(tool, str) else name_of(tool) for tool in given.get("ptc") or ()} - tools:
        output.note(f"`{name}` in `ptc`", "Add it to the agent's `tools`, and to those of `interpreter`.")


def _renamed(kind: str, given: Json, models: Models) -> Json:
    """The options that have another name or shape here."""
    if "model" in given:
        given["model"] = models.name(given["model"])
    if kind == "ModelFallbackMiddleware":
        listed = [given.pop("first_model"), *given.pop("additional_models", ())]
        given["models"] = [name for name in map(models.name, listed) if name]
    if kind == "CodeInterpreterMiddleware":
        given |= {"tools": given.pop("ptc", None), "mode": None}
    if kind == "ContextEditingMiddleware":
        edits = list(given.pop("edits", None) or [])
        given |= {**(jsonable(edits[0]) if edits else {}), "edits[1:]": edits[1:] or None}
    if kind == "SummarizationToolMiddleware":
        given |= {"summarization": None, "compact_tool": True}
    if kind == "SummarizationMiddleware":
        given = _with_sizes(given)
        if truncation := given.pop("truncate_args_settings", None):
            kept = {name: truncation.get(name) for name in ("trigger", "keep", "max_length")}
            given["truncate_args"] = without_empty(_with_sizes(kept))
        if isinstance(given.get("summary_prompt"), str):
            # The server sends the transcript after the prompt.
            given["summary_prompt"] = given["summary_prompt"].replace("{messages}", "").strip()
    if given.get("on_failure") in ("raise", "return_message"):
        given["on_failure"] = "error" if given["on_failure"] == "raise" else "continue"
    return given


def _with_sizes(options: Json) -> Json:
    def size(given: Any) -> Any:
        if isinstance(given, list):
            return [size(one) for one in given]
        return {given[0]: given[1]} if isinstance(given, tuple) else given

    return {name: size(value) if name in ("trigger", "keep") else value for name, value in options.items()}
