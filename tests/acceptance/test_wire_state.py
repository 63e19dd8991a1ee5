"""State, history, edits and forks."""

import pytest
from conftest import call, user
from langgraph_sdk.errors import ConflictError
from wire import first_with, start_slow, texts, values_of


def talk(client, thread, *lines):
    for line in lines:
        client.runs.wait(thread, "basic", input=user(line))


def ids(history):
    return [state["checkpoint"]["checkpoint_id"] for state in history]


def test_state_holds_messages_files_and_todos(client, script, thread):
    todos = [{"content": "write", "status": "in_progress"}, {"content": "check", "status": "pending"}]
    work = script(call("write_todos", todos=todos), call("write_file", file_path="/a.md", content="x\ny"))
    result = client.runs.wait(thread, "basic", input=work.input)
    state = client.threads.get_state(thread)
    for values in (result, state["values"], client.threads.get(thread)["values"]):
        assert values["todos"] == todos
        assert values["files"]["/a.md"]["content"] == "x\ny"
        assert {"encoding", "created_at", "modified_at"} <= set(values["files"]["/a.md"])
        assert [m["id"] for m in values["messages"]] == [m["id"] for m in result["messages"]]
    assert (state["next"], state["tasks"], state["interrupts"]) == ([], [], [])
    assert (state["checkpoint"]["thread_id"], state["checkpoint"]["checkpoint_ns"]) == (thread, "")
    assert state["metadata"]["run_id"] == client.runs.list(thread)[0]["run_id"]


def test_history_is_a_chain_newest_first(client, thread):
    talk(client, thread, "one", "two")
    history = client.threads.get_history(thread, limit=100)
    assert ids(history)[0] == client.threads.get_state(thread)["checkpoint"]["checkpoint_id"]
    assert [s["parent_checkpoint"]["checkpoint_id"] for s in history[:-1]] == ids(history)[1:]
    assert history[-1]["parent_checkpoint"] is None
    assert ids(history) == sorted(set(ids(history)), reverse=True)
    steps = [s["metadata"]["step"] for s in history]
    assert steps == sorted(set(steps), reverse=True)
    assert {len(s["values"].get("messages", [])) for s in history} == {0, 1, 2, 3, 4}


def test_history_pages_and_old_states_stay_readable(client, thread):
    talk(client, thread, "one", "two")
    history = client.threads.get_history(thread, limit=100)
    assert ids(client.threads.get_history(thread, limit=2)) == ids(history)[:2]
    cursor = {"configurable": {"checkpoint_id": ids(history)[1]}}
    assert ids(client.threads.get_history(thread, limit=2, before=cursor)) == ids(history)[2:4]
    old = first_with(history, "two")["checkpoint"]
    for which in ({"checkpoint": old}, {"checkpoint_id": old["checkpoint_id"]}):
        assert texts(client.threads.get_state(thread, **which)["values"]) == ["one", "ok", "two"]


def test_update_merges_files_and_the_agent_sees_them(client, script, thread):
    def file(content):
        return {"content": content, "encoding": "utf-8"}

    client.runs.wait(thread, "basic", input={**user("hi"), "files": {"/keep": file("k"), "/drop": file("d")}})
    answer = client.threads.update_state(thread, {"files": {"/new": file("from outside"), "/drop": None}})
    state = client.threads.get_state(thread)
    assert state["checkpoint"]["checkpoint_id"] == answer["checkpoint"]["checkpoint_id"]
    assert (set(state["values"]["files"]), state["metadata"]["source"]) == ({"/keep", "/new"}, "update")
    read = script(call("read_file", file_path="/new"), {"echo": True})
    assert "from outside" in texts(client.runs.wait(thread, "basic", input=read.input))[-1]


def test_update_replaces_and_removes_messages_by_id(client, thread):
    talk(client, thread, "one", "two")
    messages = values_of(client, thread)["messages"]
    edits = [
        {"type": "ai", "id": messages[1]["id"], "content": "edited"},
        {"type": "remove", "id": messages[2]["id"], "content": ""},
    ]
    client.threads.update_state(thread, {"messages": edits})
    assert texts(values_of(client, thread)) == ["one", "edited", "ok"]


def test_update_is_refused_while_a_run_is_active(client, model, thread):
    run = start_slow(client, model, thread)
    with pytest.raises(ConflictError):
        client.threads.update_state(thread, {"todos": []})
    client.runs.cancel(thread, run)


def test_editing_a_message_forks_the_thread(client, thread):
    talk(client, thread, "one", "two")
    before = client.threads.get_history(thread, limit=100)
    point = first_with(before, "two")["parent_checkpoint"]
    assert texts(client.runs.wait(thread, "basic", input=user("other"), checkpoint=point)) == [
        "one",
        "ok",
        "other",
        "ok",
    ]
    assert texts(values_of(client, thread)) == ["one", "ok", "other", "ok"]
    after = client.threads.get_history(thread, limit=100)
    assert set(ids(before)) < set(ids(after))
    assert sum((s["parent_checkpoint"] or {}).get("checkpoint_id") == point["checkpoint_id"] for s in after) == 2
    assert texts(client.threads.get_state(thread, checkpoint=before[0]["checkpoint"])["values"])[2] == "two"


def test_regenerating_asks_the_model_again(client, model, script, thread):
    ask = script({"text": "answer"})
    first = client.runs.wait(thread, "basic", input=ask.input)
    point = first_with(client.threads.get_history(thread, limit=100), "answer")["parent_checkpoint"]
    second = client.runs.wait(thread, "basic", checkpoint=point)
    assert texts(second) == [ask, "answer"]
    assert second["messages"][1]["id"] != first["messages"][1]["id"]
    assert len(model.requests(ask)) == 2
