"""Approvals and breakpoints, as clients see them."""

from conftest import call, text_of, together, unique, user
from wire import APPROVE, delegate, finished, kinds, payloads, pending, refused, resume, status_of, texts


def pause(client, thread, script, *keys):
    work = script(together(*(call("record", key=key) for key in keys)), {"text": "done"})
    return client.runs.wait(thread, "guarded", input=work.input)


def test_an_interrupt_shows_everywhere_with_one_id(client, model, script, thread):
    key = unique()
    work = script(call("record", key=key))
    parts = list(client.runs.stream(thread, "guarded", input=work.input, stream_mode=["values", "updates"]))
    (interrupt,) = payloads(parts, "values")[-1]["__interrupt__"]
    (request,), (review,) = interrupt["value"]["action_requests"], interrupt["value"]["review_configs"]
    assert (request["name"], request["args"], type(request["description"])) == ("record", {"key": key}, str)
    assert review["action_name"] == "record"
    assert {"approve", "edit", "reject"} <= set(review["allowed_decisions"])

    state, record = client.threads.get_state(thread), client.threads.get(thread)
    places = [payloads(parts, "updates")[-1]["__interrupt__"], state["interrupts"], state["tasks"][-1]["interrupts"]]
    for place in (*places, record["interrupts"][state["tasks"][-1]["id"]]):
        assert [(i["id"], i["value"]) for i in place] == [(interrupt["id"], interrupt["value"])]
    assert state["next"] and record["status"] == "interrupted"
    assert finished(client, thread, parts[0].data["run_id"]) == "success"
    assert model.ledger(key) == []


def test_approve_runs_the_tool_once(client, model, script, thread):
    key = unique()
    paused = pause(client, thread, script, key)
    assert kinds(paused) == ["human", "ai"] and len(paused["__interrupt__"]) == 1
    values = resume(client, thread, APPROVE)
    assert texts(values)[2:] == [f"recorded {key}", "done"]
    assert "__interrupt__" not in values
    assert (len(model.ledger(key)), status_of(client, thread), pending(client, thread)) == (1, "idle", [])


def test_decisions_pair_with_requests_in_order(client, model, script, thread):
    approved, edited, rejected, answered, replacement = (unique() for _ in range(5))
    paused = pause(client, thread, script, approved, edited, rejected, answered)
    decisions = [
        {"type": "approve"},
        {"type": "edit", "edited_action": {"name": "record", "args": {"key": replacement}}},
        {"type": "reject", "message": "not on a Friday"},
        {"type": "respond", "message": "did it by hand"},
    ]
    values = resume(client, thread, {"decisions": decisions})
    assert [len(model.ledger(key)) for key in (approved, edited, rejected, answered, replacement)] == [1, 0, 0, 0, 1]
    by_call = {m["tool_call_id"]: m for m in values["messages"] if m["type"] == "tool"}
    results = [by_call[made["id"]] for made in paused["messages"][1]["tool_calls"]]
    assert [result["status"] for result in results] == ["success", "success", "error", "success"]
    for result, part in zip(results, (approved, replacement, "not on a Friday", "did it by hand"), strict=True):
        assert part in text_of(result)
    assert texts(values)[-1] == "done"


def test_resume_as_the_chat_uis_send_it(client, http, model, script, thread):
    key = unique()
    pause(client, thread, script, key)
    head = client.threads.get_state(thread)["checkpoint"]["checkpoint_id"]
    body = {
        "assistant_id": "guarded",
        "input": {},
        "command": {"resume": APPROVE},
        "checkpoint": {"checkpoint_id": head, "checkpoint_ns": ""},
        "stream_mode": ["messages-tuple", "values"],
        "stream_resumable": True,
        "on_disconnect": "continue",
    }
    http.post(f"/threads/{thread}/runs/stream", json=body).raise_for_status()
    assert texts(client.threads.get_state(thread)["values"])[-1] == "done"
    assert len(model.ledger(key)) == 1


def test_the_wrong_number_of_decisions_runs_nothing(client, http, model, script, thread):
    keys = unique(), unique()
    pause(client, thread, script, *keys)
    assert refused(
        http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "guarded", "command": {"resume": APPROVE}})
    )
    assert [model.ledger(key) for key in keys] == [[], []]


def test_new_input_abandons_the_pending_call(client, model, script, thread):
    key = unique()
    pause(client, thread, script, key)
    values = client.runs.wait(thread, "guarded", input=user("never mind"))
    assert kinds(values) == ["human", "ai", "tool", "human", "ai"]
    assert (model.ledger(key), pending(client, thread), status_of(client, thread)) == ([], [], "idle")


def test_parallel_subagent_interrupts_are_answered_by_id(client, model, script, thread):
    keys = unique(), unique()
    tasks = [script(call("record", key=key), {"text": f"finished {key}"}) for key in keys]
    client.runs.wait(thread, "guarded", input=script(together(*map(delegate, tasks)), {"echo": True}).input)
    ids = {i["value"]["action_requests"][0]["args"]["key"]: i["id"] for i in pending(client, thread)}
    assert set(ids) == set(keys) and len(set(ids.values())) == 2

    resume(client, thread, {ids[keys[1]]: APPROVE})
    assert [len(model.ledger(key)) for key in keys] == [0, 1]
    assert [i["id"] for i in pending(client, thread)] == [ids[keys[0]]]

    values = resume(client, thread, {ids[keys[0]]: APPROVE})
    assert [len(model.ledger(key)) for key in keys] == [1, 1]
    assert all(f"finished {key}" in texts(values)[-1] for key in keys)
    assert [len(model.requests(task)) for task in tasks] == [2, 2]


def test_breakpoints_before_and_after_tools(client, model, script, thread):
    key = unique()
    work = script(call("record", key=key), {"text": "done"})
    client.runs.wait(thread, "basic", input=work.input, interrupt_before=["tools"])
    assert (client.threads.get_state(thread)["next"], status_of(client, thread)) == (["tools"], "interrupted")
    assert model.ledger(key) == []
    assert kinds(client.runs.wait(thread, "basic", interrupt_after=["tools"])) == ["human", "ai", "tool"]
    assert texts(client.runs.wait(thread, "basic"))[-1] == "done"
    assert len(model.ledger(key)) == 1
