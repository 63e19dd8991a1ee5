"""Delegation with `task`."""

import json

from conftest import call, eventually, script, text_of, together, unique
from harness_kit import DONE, ECHO, Chat, bodies, edit, read, system_of, task, tools_of, turns_of, write


def test_a_subagent_sees_only_its_own_prompt_and_the_description(client, model):
    earlier, job = unique(), script({"text": "report"})
    Chat(client, "basic").send(f"Remember {earlier}.").say(task(job, "researcher"))
    [body] = bodies(model, job)
    assert [(m["role"], text_of(m)) for m in turns_of(body)] == [("user", job)]
    assert "You are the researcher." in system_of(body)
    assert "You are the basic agent." not in system_of(body)
    assert earlier not in json.dumps(body)


def test_only_the_final_text_comes_back(client):
    job = script({**call("blob", size=300), "text": "thinking aloud"}, {"text": "the final report"})
    chat = Chat(client, "basic").say(task(job, "researcher"), DONE)
    assert [m["type"] for m in chat.messages] == ["human", "ai", "tool", "ai"]
    assert chat.results[0].text == "the final report"


def test_declared_tools_replace_the_parents_and_general_purpose_inherits_them(client, model):
    key = unique()
    narrow, general = script(call("record", key=key), DONE), script(DONE)
    Chat(client, "basic").say(task(narrow, "researcher"), task(general))
    offered = [set(tools_of(bodies(model, job)[0])) for job in (narrow, general)]
    assert offered[0] & {"record", "blob", "fail", "read_file"} == {"blob", "read_file"}
    assert offered[1] >= {"record", "blob", "fail", "read_file"}
    assert model.ledger(key) == [], "a tool that was not offered cannot be called either"


def test_a_subagent_cannot_delegate(client, model):
    grandchild = script(DONE)
    child = script(task(grandchild), {"text": "did it myself"})
    chat = Chat(client, "basic").say(task(child))
    assert "task" not in tools_of(bodies(model, child)[0])
    assert model.requests(grandchild) == []
    assert chat.results[0].text == "did it myself"


def test_files_pass_to_the_subagent_and_back(client):
    job = script(write("/out.md", "findings"), edit("/in.md", "draft", "final"), read("/in.md"), ECHO)
    chat = Chat(client, "basic").say(write("/in.md", "draft brief"), task(job), read("/out.md"))
    assert "final brief" in chat.results[1].text and "findings" in chat.results[2].text
    assert chat.files == {"/in.md": "final brief", "/out.md": "findings"}


def test_subagents_of_one_reply_run_side_by_side(client, model):
    keys = [unique() for _ in range(3)]
    jobs = [script(call("record", key=key, sleep_ms=4000), write(f"/{key}", "x"), {"text": key}) for key in keys]
    chat = Chat(client, "basic")
    run = client.runs.create(chat.thread, "basic", input=script(together(*map(task, jobs))).input)
    eventually(lambda: any(model.ledger(key) for key in keys))
    eventually(lambda: all(model.ledger(key) for key in keys), timeout=3)
    client.runs.join(chat.thread, run["run_id"])
    assert [result.text for result in chat.refresh().results] == keys
    assert set(chat.files) == {f"/{key}" for key in keys}


def test_an_unknown_subagent_type_is_answered_with_the_valid_ones(client, model):
    job = script(DONE)
    chat = Chat(client, "basic").say(task(job, "astronaut"), DONE)
    assert "researcher" in chat.results[0].text and "general-purpose" in chat.results[0].text
    assert chat.answer == "done" and model.requests(job) == []
