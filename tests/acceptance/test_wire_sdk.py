"""The methods and options of the Python SDK that no other file calls."""

from datetime import UTC, datetime

import pytest
from conftest import call, eventually, text_of, unique, user
from wire import APPROVE, texts, values_of


def test_threads_are_seeded_counted_and_pruned(client):
    mark = {"mark": unique()}
    seed = [{"updates": [{"values": user("seed"), "as_node": "__start__"}]}]
    thread = client.threads.create(metadata=mark, graph_id="basic", ttl=60, supersteps=seed)["thread_id"]
    assert client.threads.update(thread, metadata={"more": 1}, ttl=120, return_minimal=True) is None
    assert texts(client.runs.wait(thread, "basic", durability="exit")) == ["seed", "ok"]
    assert client.threads.count(metadata=mark, status="idle", values={"files": {}}) == 1

    assert client.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}
    (kept,) = client.threads.get_history(thread)
    assert client.threads.get_state(thread, checkpoint=kept["checkpoint"], subgraphs=True) == kept
    assert client.threads.get_history(thread, before=kept["checkpoint"]) == []


def test_a_batch_is_cancelled_by_its_ids(client):
    runs = client.runs.create_batch([{"assistant_id": "basic", "input": user("hi"), "after_seconds": 3600}] * 2)
    assert len({run["thread_id"] for run in runs}) == 2
    for run in runs:
        client.runs.cancel_many(thread_id=run["thread_id"], run_ids=[run["run_id"]], action="interrupt")
        found = client.runs.list(run["thread_id"], status="interrupted", select=["run_id"])
        assert found == [{"run_id": run["run_id"]}]


def test_a_threads_stream_is_joined_from_its_start(client, thread):
    run = client.runs.create(thread, "basic", input=user("hi"), stream_resumable=True)["run_id"]
    parts = []
    for part in client.threads.join_stream(thread, last_event_id="-"):
        parts.append(part)
        if part.data == {"status": "run_done", "run_id": run}:
            break
    assert texts(parts[-2].data) == ["hi", "ok"]


def test_stream_parts_in_their_second_form(client, thread):
    parts = list(client.runs.stream(thread, "basic", input=user("hi"), stream_mode="values", version="v2"))
    assert (parts[-1]["type"], texts(parts[-1]["data"])) == ("values", ["hi", "ok"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_thread_centric_session_streams_a_reply(client, script):
    work = script(call("blob", size=3), {"text": "all done"})
    with client.threads.stream(assistant_id="basic") as session:
        session.run.start(input=work.input)
        assert [str(message.text) for message in session.messages] == ["", "all done"]
        assert text_of(session.output["messages"][-1]) == "all done"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_thread_centric_session_answers_an_approval(client, model, script, thread):
    key = unique()
    with client.threads.stream(thread, assistant_id="guarded") as session:
        session.run.start(input=script(call("record", key=key), {"text": "done"}).input)
        eventually(lambda: session.interrupted)
        session.run.respond(APPROVE)
        eventually(lambda: texts(values_of(client, thread))[-1] == "done")
    assert len(model.ledger(key)) == 1


def test_crons_are_changed_counted_and_selected(client):
    mark, end = {"mark": unique()}, datetime(2999, 1, 1, tzinfo=UTC)
    cron = client.crons.create("basic", schedule="0 0 1 1 *", metadata=mark, end_time=end)["cron_id"]
    try:
        changed = client.crons.update(cron, schedule="0 0 1 2 *", input=user("hi"), on_run_completed="keep")
        assert datetime.fromisoformat(changed["next_run_date"]).month == 2
        assert datetime.fromisoformat(changed["end_time"]) == end
        assert client.crons.count(assistant_id="basic", metadata=mark) == 1
        assert client.crons.search(metadata=mark, sort_by="next_run_date", select=["cron_id"]) == [{"cron_id": cron}]
    finally:
        client.crons.delete(cron)


@pytest.mark.parametrize("namespace", [None, "tools"])
def test_an_agent_has_no_subgraphs(client, namespace):
    assert client.assistants.get_subgraphs("basic", namespace=namespace, recurse=True) == {}


def test_options_of_a_semantic_store_are_accepted(client):
    namespace = [unique()]
    client.store.put_item(namespace, "k", {"text": "a"}, index=["text"], ttl=60)
    assert client.store.get_item(namespace, "k", refresh_ttl=True)["value"] == {"text": "a"}
    (found,) = client.store.search_items(namespace, query="anything", refresh_ttl=True)["items"]
    assert (found["key"], found["score"]) == ("k", None)
