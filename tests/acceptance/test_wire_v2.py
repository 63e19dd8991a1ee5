"""The thread-centric protocol of docs/streaming.md, used the way @langchain/react uses it."""

import contextlib
import uuid

from conftest import call, eventually, frames, text_of, unique, user
from wire import APPROVE, delegate, finished, texts, values_of

CONTENT = {
    "channels": ["values", "checkpoints", "lifecycle", "input", "messages", "tools"],
    "namespaces": [[]],
    "depth": 1,
}


def command(http, thread, method, **params):
    reply = http.post(f"/threads/{thread}/commands", json={"id": 7, "method": method, "params": params})
    assert (reply.status_code, reply.json()["id"]) == (200, 7)
    return reply.json()


@contextlib.contextmanager
def subscribe(http, thread, request):
    with http.stream("POST", f"/threads/{thread}/stream/events", json=request) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield (frame.data for frame in frames(response.iter_lines()))


def one_run(events):
    """The events up to the next end of a run."""
    seen = []
    for event in events:
        seen.append(event)
        if data([event], "lifecycle") and event["params"]["data"]["event"] in ("completed", "failed", "interrupted"):
            return seen
    raise AssertionError("the stream closed")


def data(events, method, namespace=()):
    return [
        e["params"]["data"] for e in events if e["method"] == method and e["params"]["namespace"] == list(namespace)
    ]


def test_run_start_creates_the_thread_and_streams_the_reply(client, http, script):
    thread = str(uuid.uuid4())
    work = script({"text": "let me see", **call("blob", size=3)}, {"text": "all done"})
    run = command(http, thread, "run.start", assistant_id="basic", input=work.input)["result"]["run_id"]
    with subscribe(http, thread, CONTENT) as stream:
        events = one_run(stream)
    assert finished(client, thread, run) == "success"
    assert [step["event"] for step in data(events, "lifecycle")] == ["running", "completed"]
    assert [e["seq"] for e in events] == sorted({e["seq"] for e in events})
    assert texts(data(events, "values")[-1]) == texts(values_of(client, thread))

    _, asking, result, final = values_of(client, thread)["messages"]
    steps = data(events, "messages")
    assert [s["id"] for s in steps if s["event"] == "message-start" and s["role"] == "ai"] == [
        asking["id"],
        final["id"],
    ]
    assert (
        "".join(s["delta"]["text"] for s in steps if s.get("delta", {}).get("type") == "text-delta")
        == "let me seeall done"
    )
    blocks = [s["content"] for s in steps if s["event"] == "content-block-finish"]
    assert [(b["name"], b["args"]) for b in blocks if b["type"] == "tool_call"] == [("blob", {"size": 3})]
    started, ended = data(events, "tools")
    assert (started["event"], started["tool_name"], started["input"]) == ("tool-started", "blob", {"size": 3})
    assert (ended["event"], ended["tool_call_id"]) == ("tool-finished", result["tool_call_id"])
    assert text_of(ended["output"]) == text_of(result)


def test_a_late_subscriber_gets_the_same_events_filtered(client, http, thread):
    command(http, thread, "run.start", assistant_id="basic", input=user("hi"))
    with subscribe(http, thread, CONTENT) as stream:
        everything = one_run(stream)
    with subscribe(http, thread, {"channels": ["lifecycle", "input"]}) as stream:
        few = one_run(stream)
    assert [(e["event_id"], e["seq"]) for e in few] == [
        (e["event_id"], e["seq"]) for e in everything if e["method"] == "lifecycle"
    ]


def test_one_stream_spans_an_interrupt_and_its_answer(client, http, model, script, thread):
    key = unique()
    command(
        http, thread, "run.start", assistant_id="guarded", input=script(call("record", key=key), {"text": "done"}).input
    )
    with subscribe(http, thread, CONTENT) as stream:
        first = one_run(stream)
        (asked,) = data(first, "input.requested")
        assert asked["payload"]["action_requests"][0]["args"] == {"key": key}
        assert data(first, "lifecycle")[-1]["event"] == "interrupted"
        eventually(lambda: client.threads.get(thread)["status"] == "interrupted")
        wrong = command(http, thread, "input.respond", namespace=[], interrupt_id="0" * 32, response=APPROVE)
        assert (wrong["type"], wrong["error"], model.ledger(key)) == ("error", "no_such_interrupt", [])
        right = command(
            http, thread, "input.respond", namespace=[], interrupt_id=asked["interrupt_id"], response=APPROVE
        )
        assert right["type"] == "success"
        second = one_run(stream)
    assert second[0]["seq"] > first[-1]["seq"]
    assert [step["event"] for step in data(second, "lifecycle")] == ["running", "completed"]
    assert (texts(data(second, "values")[-1])[-1], len(model.ledger(key))) == ("done", 1)


def test_a_subagent_has_its_own_namespace(http, script, thread):
    inner = script({"text": "inner"})
    command(http, thread, "run.start", assistant_id="basic", input=script(delegate(inner, "researcher")).input)
    with subscribe(http, thread, CONTENT) as stream:
        events = one_run(stream)
    (namespace,) = {tuple(e["params"]["namespace"]) for e in events if e["method"] == "lifecycle"} - {()}
    started, ended = data(events, "lifecycle", namespace)
    assert (started["event"], started["graph_name"], ended["event"]) == ("started", "researcher", "completed")
    assert started["cause"]["tool_call_id"] == data(events, "tools")[0]["tool_call_id"]
    assert namespace[0].startswith("tools:")
    assert texts(data(events, "values", namespace)[-1]) == [inner, "inner"]


def test_failures(http, script, thread):
    assert command(http, thread, "no.such.method")["error"] == "unknown_command"
    assert command(http, thread, "run.start", input=user("hi"))["error"] == "invalid_argument"
    assert http.post(f"/threads/{thread}/stream/events", json={"channels": []}).status_code in (400, 422)
    command(http, thread, "run.start", assistant_id="basic", input=script({"fail": {"status": 400, "times": 99}}).input)
    with subscribe(http, thread, {"channels": ["lifecycle"]}) as stream:
        last = one_run(stream)[-1]["params"]["data"]
    assert last["event"] == "failed" and isinstance(last["error"], str)
