"""The least that an agent on DBOS can be: each model call and each tool call is one durable step.

It reads a prompt on each line, and answers with a line of JSON: the run's tool results, then its reply.
"""

import http.client
import json
import os
import sys
from typing import Any
from urllib.parse import urlsplit

from dbos import DBOS

Json = dict[str, Any]

PARAMETERS = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [{"type": "function", "function": {"name": "record", "parameters": PARAMETERS}}]

DBOS(
    config={
        "name": "peer",
        "system_database_url": os.environ["DATABASE_URL"],
        "enable_otlp": False,
        "log_level": "WARNING",
    }
)
mock = http.client.HTTPConnection(urlsplit(os.environ["MODEL_URL"]).netloc)


def post(path: str, body: str) -> str:
    mock.request("POST", path, body.encode(), {"content-type": "application/json"})
    return mock.getresponse().read().decode()


@DBOS.step()
def call_model(messages: list[Json]) -> Json:
    body = json.dumps({"model": "plain", "messages": messages, "tools": TOOLS})
    return json.loads(post("/v1/chat/completions", body))["choices"][0]["message"]


@DBOS.step()
def call_tool(function: Json) -> str:
    return post(f"/tools/{function['name']}", function["arguments"])


@DBOS.workflow()
def agent(prompt: str) -> list[str]:
    messages = [{"role": "system", "content": "You are the basic agent."}, {"role": "user", "content": prompt}]
    while calls := (reply := call_model(messages)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": call_tool(call["function"])})
    return [message["content"] for message in messages if message["role"] == "tool"] + [reply["content"]]


DBOS.launch()
for line in sys.stdin:
    print(json.dumps(agent(line.strip())), flush=True)
DBOS.destroy()
