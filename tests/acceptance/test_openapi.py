"""Requests generated from /openapi.json get no 5xx, and no reply outside the document.

Every route in the document is tried, with valid and invalid requests, so a new one needs nothing here.
The run is short and seeded. Set FUZZ_EXAMPLES and FUZZ_SEED for a longer or a different one.
"""

import contextlib
import os

import hypothesis
import pytest
import requests
import schemathesis
from conftest import call, script, unique
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 6))
SEED = int(os.environ.get("FUZZ_SEED", 1))


def hang_up_on_a_stream(response, **_):
    """Some streams never close, and none has a schema, so only their status and headers are checked."""
    if response.headers.get("content-type") == "text/event-stream":
        response.close()
        response._content = b""


@pytest.fixture
def session():
    with requests.Session() as session:
        session.trust_env = False
        session.hooks["response"].append(hang_up_on_a_stream)
        yield session


@contextlib.contextmanager
def things(client, http, operation):
    """One of each resource, by the name of its path parameter. Random ids alone would only ever get 404."""
    thread = client.threads.create()["thread_id"]
    work = script(call("write_file", file_path="/a", content="x"), call("record", key=unique()))
    client.runs.wait(thread, "guarded", input=work.input)
    if operation.path.endswith(("/cancel", "/steer")):
        client.runs.create(thread, "basic", after_seconds=3600)
    cron = client.crons.create("basic", schedule="0 0 1 1 *", enabled=False)["cron_id"]
    try:
        yield {
            "thread_id": thread,
            "run_id": client.runs.list(thread)[0]["run_id"],
            "checkpoint_id": client.threads.get_state(thread)["checkpoint_id"],
            "approval_id": http.get("/approvals", params={"thread_id": thread}).json()[0]["approval_id"],
            "assistant_id": client.assistants.create("basic")["assistant_id"],
            "cron_id": cron,
            "name": "basic",
        }
    finally:
        http.delete(f"/threads/{thread}")
        http.delete(f"/runs/crons/{cron}")


def aim(case, existing):
    """Points a generated request at things that exist, so that it gets past the first check."""
    for name in case.path_parameters or {}:
        case.path_parameters[name] = existing.get(name, case.path_parameters[name])
    for body in case.body if isinstance(case.body, list) else [case.body]:
        if not isinstance(body, dict):
            continue
        if isinstance(body.get("assistant_id"), str) and case.path != "/assistants":
            body["assistant_id"] = "basic"
        if body.get("graph_id") or case.path == "/assistants":
            body["graph_id"] = "basic"
        if case.path.endswith("/crons") and not body.get("schedule"):
            body["schedule"] = "0 0 1 1 *"
        if body.get("channels"):
            body["channels"] = ["values"]
        # A run that was put off for years would hold up whoever waits for it or for its thread.
        if isinstance(body.get("after_seconds"), int | float) and 0 < body["after_seconds"] < 4e9:
            body["after_seconds"] = 0.01


def fuzz(operation, mode, existing, session):
    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(operation.as_strategy(generation_mode=mode))
    def check(case):
        aim(case, existing)
        response = case.call_and_validate(session=session, checks=CHECKS, timeout=60)
        if case.method == "POST" and case.path.endswith("/crons") and response.status_code == 200:
            session.delete(f"{case.operation.base_url}/runs/crons/{response.json()['cron_id']}")

    check()


@pytest.mark.timeout(60 * EXAMPLES)
def test_generated_requests(server_url, client, http, session, subtests):
    document = schemathesis.openapi.from_url(f"{server_url}/openapi.json")
    operations = [operation.ok() for operation in document.get_all_operations()]
    assert "POST /threads" in [operation.label for operation in operations]
    for operation in operations:
        with subtests.test(operation.label), things(client, http, operation) as existing:
            fuzz(operation, schemathesis.GenerationMode.POSITIVE, existing, session)
            # There is no wrong way to ask for a route that takes nothing but ids.
            if operation.body or operation.query:
                fuzz(operation, schemathesis.GenerationMode.NEGATIVE, existing, session)
