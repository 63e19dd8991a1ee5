"""From the server's request to its answer."""

import asyncio
import importlib.util
import inspect
import os
import re
import sys
import traceback
from pathlib import Path

from .. import capture, references
from ..channel import Channel, encode
from ..values import Json, Unsupported, describe_with_place, jsonable
from . import middleware, recording
from .agents import Converter
from .models import Models
from .output import Output, unused, without_empty
from .project import Project

PROFILE_FIELDS = ("base_system_prompt", "system_prompt_suffix", "tool_description_overrides", "excluded_tools")


def main(request: Json) -> None:
    channel = Channel()
    sys.dont_write_bytecode = True
    asyncio.set_event_loop(references.loop)
    try:
        with capture.capturing():
            answer = {"Ok": _import(request)}
    except BaseException as error:
        if not isinstance(error, Unsupported | recording.CalledModel):
            traceback.print_exc()
        answer = {"Err": describe_with_place(error)}  # type: ignore[dict-item]
    channel.send(encode(answer))
    os._exit(0)  # The module may have started threads that never end.


def _import(request: Json) -> Json:
    if importlib.util.find_spec("deepagents") is None:
        raise Unsupported(f"{sys.executable} has no `deepagents`; name your project's interpreter with `--python`")
    output, project = Output(Path(request["out"])), Project(request["path"])
    recording.start()
    loaded = _load(request["graphs"], project, output)
    options = project.options(request["env_file"], output)
    output.source = "\n".join(project.sources())
    output.learn_secrets(os.environ)
    for module in project.own_modules():
        output.learn_secrets({name: it for name, it in vars(module).items() if _looks_like_a_key(it)})
    models = Models(output, request["providers"])
    for name, reference, agent in loaded:
        name = unused(re.sub(r"[^\w.-]+", "-", name).strip("_.-") or "agent", output.config["agents"])
        output.config["agents"][name] = Converter(name, reference, agent, models, output).convert()
    _drop_unknown_workers(output)
    _convert_profiles(models, output)
    output.config["python"] = options if output.config["tools"] else {}
    return output.finish()


def _looks_like_a_key(value: object) -> bool:
    """A constant such as `AUTHOR_PROMPT` is named like one too."""
    return isinstance(value, str) and re.fullmatch(r"\S*\d\S*", value) is not None


def _load(graphs: list[Json], project: Project, output: Output) -> list[tuple[str, str, capture.Agent]]:
    """Of several graphs, those that are no deep agents are left out."""
    loaded = []
    for graph in graphs:
        reference = project.reference(graph["target"])
        is_factory = inspect.isroutine(references.value(reference))
        try:
            agent = references.agent(reference)
        except Unsupported as fault:
            if len(graphs) == 1:
                raise
            output.note(f"The graph `{graph['name']}`: {fault}", "Call it from a Python tool, or keep its server.")
            continue
        if is_factory and inspect.signature(references.value(reference)).parameters:
            instead = "It was called once, with an empty config. Use `models`, `run_prompt` and a tool's `when`."
            output.note(f"What `{reference}` would make differently for each run", instead)
        usual_name = re.sub(r"^(create|make|build|get)_", "", reference.rpartition(":")[2])
        loaded.append((graph["name"] or agent.arguments.get("name") or usual_name, reference, agent))
    if not loaded:
        raise Unsupported("none of the graphs is what `create_deep_agent` returns")
    return loaded


def _drop_unknown_workers(output: Output) -> None:
    agents = output.config["agents"]
    for agent in agents.values():
        for worker in list(agent.get("async_subagents", [])):
            if "url" not in worker and worker["graph_id"] not in agents:
                agent["async_subagents"].remove(worker)
                instead = f"Import the `langgraph.json` that has `{worker['graph_id']}` too, or give its `url`."
                output.note(f"The async subagent `{worker['name']}`", instead)


def _convert_profiles(models: Models, output: Output) -> None:
    for key, profile in recording.harness_profiles.items():
        fields = {name: jsonable(getattr(profile, name, None)) for name in PROFILE_FIELDS}
        fields["general_purpose_subagent"] = without_empty(jsonable(profile.general_purpose_subagent) or {})
        fields["excluded_middleware"] = sorted(
            str(jsonable(it)).removeprefix("_DeepAgents") for it in profile.excluded_middleware
        )
        extra = getattr(profile, "extra_middleware", [])
        fields["extra_middleware"] = middleware.convert(extra() if callable(extra) else extra, set(), models, output)
        output.config["harness_profiles"][key] = without_empty(fields)
    for key in recording.provider_profiles:
        output.note(f"The provider profile `{key}`", "Write its settings under `provider_profiles`.")
