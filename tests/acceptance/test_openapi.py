"""Requests generated from /openapi.json get no 5xx, and no reply outside the document.

The run is short and seeded. Set FUZZ_EXAMPLES and FUZZ_SEED for a longer or a different one.
"""

import os

import hypothesis
import pytest
import schemathesis
from conftest import call, script, unique
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]

# These never close, so there is no reply to check.
ENDLESS = ["stream_thread", "stream_thread_events", "stream_approvals"]


@pytest.fixture(scope="session")
def document(server_url):
    return schemathesis.openapi.from_url(f"{server_url}/openapi.json")


schema = schemathesis.pytest.from_fixture("document").exclude(operation_id=ENDLESS)


@pytest.fixture
def things(client, http):
    """One of each resource, by the name of its path parameter. Random ids alone would only ever get 404."""
    thread = client.threads.create()["thread_id"]
    work = script(call("write_file", file_path="/a", content="x"), call("record", key=unique()))
    client.runs.wait(thread, "guarded", input=work.input)
    cron = client.crons.create("basic", schedule="0 0 1 1 *", enabled=False)["cron_id"]
    yield {
        "thread_id": thread,
        "run_id": client.runs.list(thread)[0]["run_id"],
        "checkpoint_id": client.threads.get_state(thread)["checkpoint_id"],
        "approval_id": http.get("/approvals", params={"thread_id": thread}).json()[0]["approval_id"],
        "assistant_id": client.assistants.create("basic")["assistant_id"],
        "cron_id": cron,
    }
    http.delete(f"/threads/{thread}")
    http.delete(f"/runs/crons/{cron}")


@schema.parametrize()
@hypothesis.seed(int(os.environ.get("FUZZ_SEED", 1)))
@hypothesis.settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 15)),
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
def test_generated_requests(case, things, http):
    # Most requests go to things that exist. The rest keep their made-up ids.
    if len(repr(case.path_parameters)) % 4:
        for name in case.path_parameters or {}:
            case.path_parameters[name] = things.get(name, case.path_parameters[name])
    for body in case.body if isinstance(case.body, list) else [case.body]:
        if not isinstance(body, dict):
            continue
        if isinstance(body.get("assistant_id"), str) and case.path != "/assistants":
            body["assistant_id"] = "basic"
        if body.get("graph_id"):
            body["graph_id"] = "basic"
        # A run that was put off for years would hold up whoever waits for it or for its thread.
        if isinstance(body.get("after_seconds"), int | float) and 0 < body["after_seconds"] < 4e9:
            body["after_seconds"] = 0.01
    response = case.call_and_validate(checks=CHECKS)
    if case.method == "POST" and case.path.endswith("/crons") and response.status_code == 200:
        http.delete(f"/runs/crons/{response.json()['cron_id']}")
