"""The five agents of tests/acceptance/harnessd.yaml, built with the Python deepagents library.

MODEL_URL is the address of tests/acceptance/scripted_model.py. The server that loads this module
supplies the checkpointer and the store; `build` accepts them for use without a server.
"""

import os
from typing import Any

import httpx
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from deepagents.middleware.filesystem import FilesystemPermission
from langchain.agents.middleware import TodoListMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI

MODEL_URL = os.environ["MODEL_URL"].rstrip("/")

http = httpx.AsyncClient(base_url=MODEL_URL, timeout=120, limits=httpx.Limits(max_connections=None))


def http_tool(name: str, description: str, properties: dict[str, str], required: list[str]) -> StructuredTool:
    async def call(**arguments: Any) -> str:
        try:
            response = await http.post(f"/tools/{name}", json=arguments)
        except httpx.HTTPError as error:
            raise ToolException(f"Error: {name} could not be reached: {error!r}") from error
        if response.is_error:
            raise ToolException(f"Error: HTTP {response.status_code}: {response.text}")
        return response.text

    schema = {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in properties.items()},
        "required": required,
    }
    return StructuredTool(
        name=name, description=description, args_schema=schema, coroutine=call, handle_tool_error=True
    )


record = http_tool("record", "Record a side effect under a key.", {"key": "string", "sleep_ms": "integer"}, ["key"])
blob = http_tool("blob", "Return a text of the given size.", {"size": "integer"}, ["size"])
fail = http_tool("fail", "Fail with an HTTP status.", {"status": "integer"}, [])


def openai_chat(name: str, **options: Any) -> ChatOpenAI:
    return ChatOpenAI(
        model=name, base_url=f"{MODEL_URL}/v1", api_key="test", use_responses_api=False, stream_usage=True, **options
    )


AGENTS: dict[str, dict[str, Any]] = {
    "basic": {
        "model": openai_chat("plain"),
        "system_prompt": "You are the basic agent.",
        "tools": [record, blob, fail],
        "subagents": [
            {
                "name": "researcher",
                "description": "Looks things up.",
                "system_prompt": "You are the researcher.",
                "tools": [blob],
            }
        ],
    },
    "claude": {
        "model": ChatAnthropic(model="claude-sonnet-4-6", base_url=MODEL_URL, api_key="test"),
        "system_prompt": "You are the claude agent.",
        "tools": [record, blob, fail],
    },
    "guarded": {
        "model": openai_chat("plain"),
        "system_prompt": "You are the guarded agent.",
        "tools": [record, blob, fail],
        "interrupt_on": {"record": True, "edit_file": {"allowed_decisions": ["approve", "reject"]}},
        "permissions": [
            FilesystemPermission(["read", "write"], ["/secrets/public/**"], "allow"),
            FilesystemPermission(["read", "write"], ["/secrets/**"], "deny"),
            FilesystemPermission(["write"], ["/prod/**"], "interrupt"),
        ],
    },
    "learner": {
        "model": openai_chat("plain"),
        "system_prompt": "You are the learner.",
        "skills": ["/skills/base/", "/skills/team/"],
        "memory": ["/memories/AGENTS.md"],
        "backend": CompositeBackend(StateBackend(), {"/memories/": StoreBackend(namespace=lambda _: ("learner",))}),
    },
    "tight": {
        "model": openai_chat("ctx-16000", profile={"max_input_tokens": 16000}),
        "system_prompt": "You are the tight agent.",
        "tools": [record, blob],
    },
}


def build(name: str, **options: Any):
    return create_deep_agent(**AGENTS[name], middleware=[TodoListMiddleware()], **options)


basic = build("basic")
claude = build("claude")
guarded = build("guarded")
learner = build("learner")
tight = build("tight")
