"""The SDK's view of a server that is killed while an approval is pending."""

import os

import pytest
from conftest import HERE, call, pick_port, running, text_of, unique
from langgraph_sdk import get_sync_client
from wire import APPROVE, payloads, pending, resume, texts


def test_an_approval_is_resumed_after_a_kill(model, model_url, script, tmp_path):
    if not (binary := os.environ.get("HARNESSD_BIN")):
        pytest.skip("this case starts a server of its own")
    address = f"127.0.0.1:{pick_port(2)}"
    database = os.environ.get("DATABASE_URL") or f"sqlite://{tmp_path}/harnessd.db"
    options = ["--config", str(HERE / "harnessd.yaml"), "--listen", address, "--database-url", database]
    server = [os.path.abspath(binary), "serve", *options], f"http://{address}/ok", {"MODEL_URL": model_url}
    key = unique()
    work = script({"text": "one two three", **call("record", key=key)}, {"text": "done"})

    with running(*server) as process, get_sync_client(url=f"http://{address}", api_key=None) as client:
        thread = client.threads.create()["thread_id"]
        parts = list(client.runs.stream(thread, "guarded", input=work.input, stream_mode="messages-tuple"))
        tokens = [text for chunk, _ in payloads(parts, "messages") if (text := text_of(chunk))]
        assert tokens == ["one ", "two ", "three"]
        asked = pending(client, thread)
        assert len(asked) == 1 and model.ledger(key) == []
        process.kill()

    with running(*server), get_sync_client(url=f"http://{address}", api_key=None) as client:
        assert pending(client, thread) == asked
        assert texts(resume(client, thread, APPROVE))[1:] == ["one two three", f"recorded {key}", "done"]
    assert len(model.ledger(key)) == 1
    assert [request["step"] for request in model.requests(work)] == [0, 1]
