"""The agent loop, bad tool calls and the todo list."""

from conftest import call, eventually, script, together, unique
from harness_kit import DONE, Chat, bodies, raw_call, turns_of, write


def test_a_long_loop_runs_to_its_end(client):
    chat = Chat(client, "basic").say({**write("/step-{n}", "x"), "repeat": 40}, DONE)
    assert chat.answer == "done"
    assert set(chat.files) == {f"/step-{n}" for n in range(40)}


def test_calls_of_one_reply_overlap_and_results_keep_call_order(client, model):
    slow, quick = unique(), unique()
    chat = Chat(client, "basic")
    steps = script(together(call("record", key=slow, sleep_ms=3000), call("record", key=quick)), DONE)
    run = client.runs.create(chat.thread, "basic", input=steps.input)
    eventually(lambda: model.ledger(slow))
    eventually(lambda: model.ledger(quick), timeout=2)
    client.runs.join(chat.thread, run["run_id"])
    sent = [m["content"] for m in turns_of(bodies(model, steps)[1]) if m["role"] == "tool"]
    assert len(sent) == 2 and slow in str(sent[0]) and quick in str(sent[1])


def test_unknown_tools_bad_arguments_and_tool_failures_become_error_results(client):
    steps = call("teleport"), call("write_file", file_path="/a"), call("ls", path=["/"]), call("fail", status=418)
    chat = Chat(client, "basic").say(*steps, DONE)
    unknown, missing, _, broken = chat.results
    assert all(result.failed for result in chat.results)
    assert "read_file" in unknown.text and "content" in missing.text and "418" in broken.text
    assert (chat.answer, chat.files) == ("done", {})


def test_malformed_arguments_do_not_stop_sibling_calls(client, model):
    chat = Chat(client, "basic").say(together(raw_call("write_file", "not json"), write("/good", "x")), DONE)
    assert (chat.answer, chat.files) == ("done", {"/good": "x"})
    assert [request["status"] for request in model.requests(chat.script)] == [200, 200]
    assert sum(m["role"] == "tool" for m in bodies(model, chat.script)[1]["messages"]) == 2


def test_a_call_cut_off_by_cancellation_is_answered_and_not_repeated(client, model):
    key = unique()
    chat = Chat(client, "basic")
    run = client.runs.create(chat.thread, "basic", input=script(call("record", key=key, sleep_ms=20000)).input)
    eventually(lambda: model.ledger(key))
    client.runs.cancel(chat.thread, run["run_id"], wait=True)
    chat.say(DONE)
    assert [m["type"] for m in chat.messages] == ["human", "ai", "tool", "human", "ai"]
    assert chat.messages[2]["status"] == "error"
    assert len(model.ledger(key)) == 1


def test_write_todos_replaces_the_list_and_refuses_bad_updates(client):
    plan = [{"content": "look", "status": "in_progress"}, {"content": "fix", "status": "pending"}]
    later = [{"content": "look", "status": "completed"}]
    chat = Chat(client, "basic").say(call("write_todos", todos=plan))
    assert chat.values["todos"] == plan

    twice = together(call("write_todos", todos=later), call("write_todos", todos=[]))
    chat.say(call("write_todos", todos=[{"content": "x", "status": "someday"}]), twice)
    assert [result.failed for result in chat.results] == [True] * 3
    assert chat.values["todos"] == plan
    assert chat.say(call("write_todos", todos=later)).values["todos"] == later
