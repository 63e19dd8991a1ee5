"""What the model is offered, and that it stays cacheable."""

import itertools
import json

import pytest
from conftest import call
from harness_kit import DONE, Chat, bodies, system_of, tools_of, turns_of, write

SIGNATURES = {  # required, optional
    "ls": ({"path"}, set()),
    "read_file": ({"file_path"}, {"offset", "limit"}),
    "write_file": ({"file_path", "content"}, set()),
    "edit_file": ({"file_path", "old_string", "new_string"}, {"replace_all"}),
    "delete": ({"file_path"}, set()),
    "glob": ({"pattern"}, {"path"}),
    "grep": ({"pattern"}, {"path", "glob", "output_mode", "max_count"}),
    "task": ({"description", "subagent_type"}, set()),
    "write_todos": ({"todos"}, set()),
    "record": ({"key"}, {"sleep_ms"}),
}


def test_the_model_is_offered_its_prompt_and_the_built_in_tools(client, model):
    [body] = bodies(model, Chat(client, "basic").say(DONE).script)
    tools = tools_of(body)
    assert system_of(body).count("You are the basic agent.") == 1
    assert "execute" not in tools, "the state backend has no shell"
    for name, (required, optional) in SIGNATURES.items():
        schema = tools[name]["parameters"]
        assert required <= set(schema["required"]) <= required | optional, name
        assert required | optional <= set(schema["properties"]), name
        assert tools[name]["description"].strip(), name
    for mention in ("general-purpose", "researcher", "Looks things up."):
        assert mention in json.dumps(tools["task"])


@pytest.mark.parametrize("agent", ["basic", "claude"])
def test_system_prompt_and_tools_are_identical_across_calls_runs_and_threads(client, model, agent):
    todos = call("write_todos", todos=[{"content": "step", "status": "pending"}])
    chat = Chat(client, agent)
    seen = bodies(model, chat.say(write("/a", "x"), todos, DONE).script)
    seen += bodies(model, chat.say(DONE).script)
    seen += bodies(model, Chat(client, agent).say(DONE, files={"/b": "y"}).script)
    assert len(seen) == 5
    assert len({system_of(body) for body in seen}) == 1
    assert len({json.dumps(body["tools"]) for body in seen}) == 1


def test_each_request_extends_the_one_before(client, model):
    chat = Chat(client, "basic")
    seen = bodies(model, chat.say(write("/a", "x"), call("blob", size=500), call("fail"), DONE).script)
    seen += bodies(model, chat.say(call("ls", path="/"), DONE).script)
    assert [len(turns_of(body)) for body in seen] == [1, 3, 5, 7, 9, 11]
    for before, after in itertools.pairwise(seen):
        assert after["messages"][: len(before["messages"])] == before["messages"]
    assert "cache_control" not in json.dumps(seen), "that field belongs to the Anthropic API"


def test_anthropic_requests_carry_cache_breakpoints(client, model):
    chat = Chat(client, "claude").say({**call("ls", path="/"), "repeat": 6}, DONE)
    requests = model.requests(chat.script)
    assert [request["status"] for request in requests] == [200] * 7, "more than four breakpoints are refused"
    for body in (request["body"] for request in requests):
        assert body["system"][-1]["cache_control"]["type"] == "ephemeral"
        assert "cache_control" in body or "cache_control" in body["messages"][-1]["content"][-1]
    assert "cache_control" not in json.dumps(chat.messages)
