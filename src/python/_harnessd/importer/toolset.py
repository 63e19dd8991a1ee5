"""From an agent's tools to entries of `tools`, which refer to the user's own code."""

import re
from typing import Any

from .. import capture, references
from ..values import Json, Unsupported
from .output import Output, unused

FILE_TOOLS = {"ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"}
BUILT_IN = FILE_TOOLS | {"execute", "task", "write_todos", "compact_conversation"}


def portable(name: str) -> str:
    """The name that the server offers a tool under."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


class Toolset:
    """The tools of one main agent and its subagents."""

    def __init__(self, reference: str, agent: capture.Agent, output: Output) -> None:
        self._reference = reference
        self._agent = agent
        self._output = output
        #: The key of each tool's entry by the tool's `id`, or `None` if it was left out.
        self._keys: dict[int, str | None] = {}
        #: The names that settings may use.
        self.names = set(BUILT_IN)
        for owner, tool in agent.tools():
            if not isinstance(tool, dict) and id(tool) not in self._keys:
                self._keys[id(tool)] = self._declare(owner, tool)

    def listed(self, arguments: Json) -> list[str]:
        """For the `tools` of an agent or a subagent. Of two with one name the later stands, as in LangGraph."""
        by_name = {capture.name_of(tool): self._keys.get(id(tool)) for tool in capture.tools_in(arguments)}
        return [key for key in by_name.values() if key is not None]

    def _declare(self, owner: str, tool: Any) -> str | None:
        name = capture.name_of(tool)
        if name in BUILT_IN:
            self._output.note(f"The tool `{name}`", "A built-in tool has that name. Rename yours, and import again.")
            return None
        try:
            references.as_tool_of(self._agent, tool)
        except Unsupported as fault:
            self._output.note(f"The tool `{name}`", f"{str(fault)[0].upper()}{str(fault)[1:]}.")
            return None
        self.names.add(portable(name))
        declared = self._output.config["tools"]
        through_agent = f"{self._reference}#{owner + '/' if owner else ''}{name}"
        direct = {"python": self._name_in_module(tool) or through_agent}
        if declared.setdefault(portable(name), direct) == direct:
            return portable(name)
        # A tool that is taken from an agent keeps its own name, whatever the key of its entry.
        key = unused(portable(name), declared)
        declared[key] = {"python": through_agent}
        return key

    def _name_in_module(self, tool: Any) -> str | None:
        """Only if the tool is the same without its agent. It is named in the agent's module, which may set it up."""
        needs_agent = self._agent.arguments.get("context_schema") or not hasattr(tool, "args_schema")
        if needs_agent or references.value(self._reference) is not self._agent:
            return None
        module = self._reference.partition(":")[0]
        return next((f"{module}:{name}" for name, it in vars(references.module(module)).items() if it is tool), None)
