"""Human decisions on tool calls, and what the model sees after them."""

from conftest import call, script, together, unique
from harness_kit import APPROVE, DONE, ECHO, Chat, Result, edit, task, write


def test_nothing_of_a_reply_runs_until_its_gated_calls_are_decided(client, model):
    key = unique()
    reply = together(write("/free", "x"), call("record", key=key), edit("/a", "old", "new"))
    chat = Chat(client, "guarded").say(reply, DONE, files={"/a": "old"})
    [interrupt] = chat.interrupts
    assert [name for name, _ in chat.asked] == ["record", "edit_file"]
    assert [(c["action_name"], set(c["allowed_decisions"])) for c in interrupt["value"]["review_configs"]] == [
        ("record", {"approve", "edit", "reject", "respond"}),
        ("edit_file", {"approve", "reject"}),
    ]
    assert (chat.files, model.ledger(key)) == ({"/a": "old"}, [])

    chat.decide(APPROVE, APPROVE)
    assert (chat.files, len(model.ledger(key))) == ({"/a": "new", "/free": "x"}, 1)
    assert [request["step"] for request in model.requests(chat.script)] == [0, 1]


def test_reject_and_respond_answer_in_the_tools_place(client, model):
    keys = [unique() for _ in range(3)]
    chat = Chat(client, "guarded").say(together(*(call("record", key=key) for key in keys)), ECHO)
    chat.decide(
        {"type": "reject", "message": "not on a Friday"}, APPROVE, {"type": "respond", "message": "did it by hand"}
    )
    rejected, approved, answered = chat.results
    assert [len(model.ledger(key)) for key in keys] == [0, 1, 0]
    assert rejected.failed and not approved.failed
    assert answered == Result("did it by hand", failed=False)
    assert "not on a Friday" in chat.answer and "did it by hand" in chat.answer


def test_an_edit_runs_the_reviewers_arguments_and_the_model_is_told(client, model):
    revised = unique()
    chat = Chat(client, "guarded").say(write("/prod/a", "proposed"), DONE)
    action = {"name": "write_file", "args": {"file_path": "/prod/a", "content": revised}}
    assert chat.decide({"type": "edit", "edited_action": action}).files == {"/prod/a": revised}
    assert revised in str(model.requests(chat.script)[-1]["body"]["messages"])


def test_a_decision_that_is_not_allowed_runs_nothing(client, http):
    chat = Chat(client, "guarded").say(edit("/a", "old", "new"), files={"/a": "old"})
    action = {"name": "edit_file", "args": {"file_path": "/a", "old_string": "old", "new_string": "other"}}
    resume = {"decisions": [{"type": "edit", "edited_action": action}]}
    http.post(f"/threads/{chat.thread}/runs/wait", json={"assistant_id": "guarded", "command": {"resume": resume}})
    assert chat.refresh().files == {"/a": "old"}


def test_new_input_abandons_a_pending_approval(client, model):
    key = unique()
    chat = Chat(client, "guarded").say(call("record", key=key)).say(DONE)
    assert [m["type"] for m in chat.messages] == ["human", "ai", "tool", "human", "ai"]
    assert (chat.answer, chat.interrupts, model.ledger(key)) == ("done", [], [])


def test_an_approval_inside_a_subagent_resumes_there(client, model):
    key = unique()
    job = script(write("/before", "x"), call("record", key=key), {"text": "report"})
    chat = Chat(client, "guarded").say(task(job), DONE)
    assert chat.asked == [("record", {"key": key})] and model.ledger(key) == []
    chat.decide(APPROVE)
    assert (chat.results[0].text, chat.files, len(model.ledger(key))) == ("report", {"/before": "x"}, 1)
    assert [request["step"] for request in model.requests(job)] == [0, 1, 2]
