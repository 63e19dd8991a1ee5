"""Run streams: framing, modes, subagents, and rejoining."""

import itertools
import json
import time

import pytest
from conftest import call, frames, text_of, together, user
from wire import delegate, finished, kinds, payloads, start_slow, texts, values_of


def stream(client, thread, work, mode, agent="basic", **options):
    return list(client.runs.stream(thread, agent, input=work.input, stream_mode=mode, **options))


def chunks(parts, event="messages"):
    return [message for message, _ in payloads(parts, event) if message["type"] in ("AIMessageChunk", "ai")]


def test_headers_and_framing(http, thread):
    text = "two\nlines, ünïcödé 🙂"
    response = http.post(f"/threads/{thread}/runs/stream", json={"assistant_id": "basic", "input": user(text)})
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.text.replace("\r\n", "\n").endswith("\n\n")
    first, *rest = frames(response.iter_lines())
    assert (first.event, first.data["attempt"]) == ("metadata", 1)
    run = f"/threads/{thread}/runs/{first.data['run_id']}"
    assert (response.headers["content-location"], response.headers["location"]) == (run, f"{run}/stream")
    assert {frame.event for frame in rest} == {"values"}
    assert texts(rest[-1].data) == [text, "ok"]
    # The SDKs reconnect if the run still looks active when its stream closes.
    assert http.get(run).json()["status"] == "success"


def test_values_are_whole_states(client, script, thread):
    client.runs.wait(thread, "basic", input=user("earlier"))
    states = payloads(stream(client, thread, script(call("blob", size=3), {"text": "done"}), "values"), "values")
    sizes = [len(state["messages"]) for state in states]
    assert sizes == sorted(sizes) and set(sizes) == {3, 4, 5, 6}
    assert texts(states[-1]) == texts(values_of(client, thread))


def test_updates_are_what_each_step_added(client, script, thread):
    work = script(call("write_file", file_path="/a", content="x"), {"text": "done"})
    updates = payloads(stream(client, thread, work, "updates"), "updates")
    steps = [(node, change) for update in updates for node, change in update.items() if node in ("model", "tools")]
    assert [(node, kinds(change)) for node, change in steps] == [
        ("model", ["ai"]),
        ("tools", ["tool"]),
        ("model", ["ai"]),
    ]
    assert steps[1][1]["files"]["/a"]["content"] == "x"


@pytest.mark.parametrize("agent", ["basic", "claude"])
def test_message_chunks_add_up_to_the_saved_messages(client, script, thread, agent):
    work = script({"text": "one two three", **together(call("blob", size=3), call("blob", size=4))}, {"text": "done"})
    parts = stream(client, thread, work, "messages-tuple", agent)
    _, asking, *results, final = values_of(client, thread)["messages"]
    for saved in (asking, final):
        assert "".join(text_of(c) for c in chunks(parts) if c["id"] == saved["id"]) == text_of(saved)
    calls = {}
    for piece in (piece for chunk in chunks(parts) for piece in chunk.get("tool_call_chunks", [])):
        whole = calls.setdefault(piece["index"], {"id": "", "name": "", "args": ""})
        for key in whole:
            whole[key] += piece.get(key) or ""
    assert [(c["id"], c["name"], json.loads(c["args"])) for c in calls.values()] == [
        (c["id"], c["name"], c["args"]) for c in asking["tool_calls"]
    ]
    pairs = payloads(parts, "messages")
    assert sorted(m["id"] for m, _ in pairs if m["type"] == "tool") == sorted(m["id"] for m in results)
    assert {(m["type"] == "tool", meta["langgraph_node"]) for m, meta in pairs} == {(False, "model"), (True, "tools")}


def test_tokens_arrive_while_the_model_is_still_writing(client, script, thread):
    work = script({"tokens": 10, "token_ms": 300})
    arrivals = [
        time.monotonic()
        for part in client.runs.stream(thread, "basic", input=work.input, stream_mode="messages-tuple")
        if part.event == "messages" and text_of(part.data[0])
    ]
    assert len(arrivals) >= 5 and arrivals[-1] - arrivals[0] > 1


def test_messages_mode_sends_growing_messages(client, script, thread):
    parts = stream(client, thread, script(call("blob", size=3), {"text": "one two three"}), "messages")
    _, asking, result, final = values_of(client, thread)["messages"]
    partials = [message for batch in payloads(parts, "messages/partial") for message in batch]
    growing = [text_of(message) for message in partials if message["id"] == final["id"]]
    assert growing[-1] == "one two three"
    assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(growing))
    assert [m for m in partials if m["id"] == asking["id"]][-1]["tool_calls"][0]["args"] == {"size": 3}
    assert result["id"] in [m["id"] for batch in payloads(parts, "messages/complete") for m in batch]
    assert final["id"] in [id_ for entry in payloads(parts, "messages/metadata") for id_ in entry]


def test_tasks_and_checkpoints_modes(client, script, thread):
    parts = stream(client, thread, script(call("blob", size=3), {"text": "done"}), ["tasks", "checkpoints", "custom"])
    tasks = [task for task in payloads(parts, "tasks") if task["name"] in ("model", "tools")]
    starts, ends = tasks[::2], tasks[1::2]
    assert [task["name"] for task in starts] == ["model", "tools", "model"]
    assert [task["id"] for task in starts] == [task["id"] for task in ends]
    assert all("input" in task for task in starts)
    assert [(task["error"], kinds(task["result"])) for task in ends] == [
        (None, ["ai"]),
        (None, ["tool"]),
        (None, ["ai"]),
    ]
    last = payloads(parts, "checkpoints")[-1]
    assert (last["next"], texts(last["values"])[-1]) == ([], "done")
    assert (
        last["config"]["configurable"]["checkpoint_id"]
        == client.threads.get_state(thread)["checkpoint"]["checkpoint_id"]
    )


def test_a_failure_ends_the_stream_with_an_error_event(client, script, thread):
    last = stream(client, thread, script({"fail": {"status": 400, "times": 99}}), "values")[-1]
    assert last.event == "error"
    assert isinstance(last.data["error"], str) and isinstance(last.data["message"], str)


def test_subagents_stream_under_a_namespace_only_on_request(client, script, thread):
    inner = script({"text": "inner words"})
    work = script(delegate(inner, "researcher"), {"text": "outer"})
    modes = ["values", "messages-tuple"]
    quiet = stream(client, None, work, modes)
    assert not any("|" in part.event for part in quiet)
    assert "".join(map(text_of, chunks(quiet))) == "outer"

    parts = stream(client, thread, work, modes, stream_subgraphs=True)
    (namespace,) = {part.event.partition("|")[2] for part in parts} - {""}
    assert namespace.startswith("tools:")
    assert texts(payloads(parts, f"values|{namespace}")[0]) == [inner]
    assert "".join(map(text_of, chunks(parts, f"messages|{namespace}"))) == "inner words"
    assert all(
        meta["langgraph_checkpoint_ns"].startswith(namespace) for _, meta in payloads(parts, f"messages|{namespace}")
    )
    assert "".join(map(text_of, chunks(parts))) == "outer"

    # How a UI finds the subagent's transcript after a reload.
    tasks = [task for state in client.threads.get_history(thread, limit=100) for task in state["tasks"]]
    (task,) = [task for task in tasks if f"{task['name']}:{task['id']}" == namespace]
    assert (task["path"][:2], kinds(task["result"])) == (["__pregel_push", 0], ["tool"])
    (saved,) = client.threads.get_history(thread, limit=1, checkpoint={"checkpoint_ns": namespace})
    assert texts(saved["values"]) == [inner, "inner words"]


def test_join_stream_follows_a_background_run(client, model, thread):
    run = start_slow(client, model, thread, 3000)
    assert texts(payloads(client.runs.join_stream(thread, run), "values")[-1])[-1] == "slow"


def test_a_dropped_stream_resumes_without_loss_or_repeats(client, http, script, thread):
    work = script({"tokens": 30, "token_ms": 100})
    body = {"assistant_id": "basic", "input": work.input, "stream_mode": ["messages-tuple"], "stream_resumable": True}
    seen = []
    with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as response:
        for frame in frames(response.iter_lines()):
            seen.append(frame)
            if len(seen) == 5:
                break
    time.sleep(0.5)
    seen += frames(http.get(response.headers["location"], headers={"last-event-id": seen[-1].id}).iter_lines())
    assert "".join(map(text_of, chunks(seen))) == "".join(f"t{n} " for n in range(30))
    assert len({frame.id for frame in seen} - {None}) == len(seen)

    replay = list(client.runs.join_stream(thread, seen[0].data["run_id"], last_event_id="-1"))
    assert replay[0].event == "metadata"
    assert "".join(map(text_of, chunks(replay))) == "".join(map(text_of, chunks(seen)))


@pytest.mark.parametrize("options, status", [({}, "success"), ({"on_disconnect": "cancel"}, "interrupted")])
def test_on_disconnect(client, http, script, thread, options, status):
    body = {
        "assistant_id": "basic",
        "input": script({"tokens": 40, "token_ms": 100}).input,
        "stream_mode": "messages-tuple",
    }
    with http.stream("POST", f"/threads/{thread}/runs/stream", json={**body, **options}) as response:
        events = frames(response.iter_lines())
        run = next(events).data["run_id"]
        next(events)
    assert finished(client, thread, run) == status
