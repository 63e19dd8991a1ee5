"""Runs an agent under deepagents, as `converse` does under the server: `original.py MODULE:NAME MESSAGE CONTEXT`."""

import asyncio
import importlib
import inspect
import json
import sys

from langgraph.types import Command


async def main(reference, message, context):
    sys.path[:0] = [".", "src"]
    module, name = reference.split(":")
    agent = getattr(importlib.import_module(module), name)
    config, approved = {"configurable": {"thread_id": "1"}}, []
    if inspect.iscoroutinefunction(agent):
        agent = await agent(config)
    given = {"messages": [{"role": "user", "content": message}]}
    while "__interrupt__" in (values := await agent.ainvoke(given, config, context=json.loads(context) or None)):
        asked = values["__interrupt__"][0].value["action_requests"]
        approved += [action["name"] for action in asked]
        given = Command(resume={"decisions": [{"type": "approve"}] * len(asked)})
    values["messages"] = [message.model_dump() for message in values["messages"]]
    print(json.dumps([values, approved], default=lambda value: value.model_dump()))


asyncio.run(main(*sys.argv[1:]))
