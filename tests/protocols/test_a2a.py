"""A2A's Python SDK, unchanged: as a client of ours, and as the server of an async subagent."""

import asyncio
import base64
import json
import threading

import httpx
import pytest
import uvicorn
from a2a.client import A2AClientError, ClientConfig, create_client
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import (
    AgentCard,
    AgentInterface,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from conftest import FAILURE, KEY, call, script, unique, wait_until_served
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("streaming", [False, True])


@pytest.fixture
async def connect(rig):
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http:
        yield lambda agent, **options: create_client(
            f"{rig.url}/a2a/{agent}", ClientConfig(httpx_client=http, **options)
        )


def saying(*parts, **fields):
    parts = [new_text_part(part) if isinstance(part, str) else part for part in parts]
    return SendMessageRequest(message=Message(message_id=unique(), role=Role.ROLE_USER, parts=parts, **fields))


async def outcome(responses):
    """The task that some responses add up to."""
    task = None
    async for response in responses:
        if response.HasField("task"):
            task = response.task
        elif response.HasField("status_update"):
            task.status.CopyFrom(response.status_update.status)
        else:
            update = response.artifact_update
            known = [it for it in task.artifacts if it.artifact_id == update.artifact.artifact_id]
            if update.append:
                known[0].parts.extend(update.artifact.parts)
            else:
                (known[0] if known else task.artifacts.add()).CopyFrom(update.artifact)
    return task


def answer(task):
    assert task.status.state == TaskState.TASK_STATE_COMPLETED, task
    return "".join(part.text for artifact in task.artifacts if artifact.name == "answer" for part in artifact.parts)


def test_the_card_and_a_task_have_only_the_protocols_fields(rig):
    card = ParseDict(rig.http.get("/a2a/basic/.well-known/agent-card.json").json(), AgentCard())
    assert card.description == "Pays bills." and card.security_schemes["bearer"].http_auth_security_scheme.scheme
    for agent, step in [("guarded", call("pay", key="")), ("basic", call("write_file", file_path="/a", content="a"))]:
        request = {"id": 1, "method": "SendMessage", "params": MessageToDict(saying(script(step)))}
        assert ParseDict(rig.http.post(f"/a2a/{agent}", json=request).json()["result"]["task"], Task()).history


@both_ways
async def test_a_tool_call_and_a_file(rig, connect, streaming):
    client, key = await connect("basic", streaming=streaming), unique()
    write = {"text": "Writing."} | call("write_file", file_path="/out/bill.md", content="Ünï")
    text = script(write, call("pay", key=key), {"echo": True})
    sent = saying(text, Part(raw=b"item,price", filename="list.csv", media_type="text/csv"))
    task = await outcome(client.send_message(sent))
    assert answer(task) == f"paid {key}"
    assert [(it.parts[0].filename, it.parts[0].raw.decode()) for it in task.artifacts[1:]] == [("bill.md", "Ünï")]
    assert "item,price" in json.dumps(rig.model_requests(text)[0])
    assert base64.b64encode(b"item,price").decode() not in json.dumps(rig.model_requests(text)[0])

    stored = await client.get_task(GetTaskRequest(id=task.id))
    assert (answer(stored), stored.artifacts[1:]) == (answer(task), task.artifacts[1:])
    assert stored.history[0].message_id == sent.message.message_id


@both_ways
async def test_a_question_and_an_approval(rig, connect, streaming):
    client = await connect("basic", streaming=streaming)
    task = await outcome(client.send_message(saying(script(call("ask_user", question="Which?"), {"echo": True}))))
    assert (task.status.state, task.status.message.parts[0].text) == (TaskState.TASK_STATE_INPUT_REQUIRED, "Which?")
    assert answer(await outcome(client.send_message(saying("blue", task_id=task.id)))) == "blue"

    client, key = await connect("guarded", streaming=streaming), unique()
    task = await outcome(client.send_message(saying(script(call("pay", key=key), {"echo": True}))))
    (interrupt,) = MessageToDict(task.status.message.parts[1].data)["interrupts"]
    assert (interrupt["value"]["action_requests"][0]["args"], rig.bank.paid[key]) == ({"key": key}, 0)
    decision = new_data_part({"decisions": [{"type": "approve"}]})
    ended = await outcome(client.send_message(saying(decision, task_id=task.id, context_id=task.context_id)))
    assert (ended.id, answer(ended), rig.bank.paid[key]) == (task.id, f"paid {key}", 1)


@both_ways
async def test_a_failure(connect, streaming):
    client = await connect("basic", streaming=streaming)
    task = await outcome(client.send_message(saying(script(FAILURE))))
    assert task.status.state == TaskState.TASK_STATE_FAILED and "400" in task.status.message.parts[0].text
    with pytest.raises(TaskNotCancelableError):
        await client.cancel_task(CancelTaskRequest(id=task.id))
    with pytest.raises(TaskNotFoundError):
        await client.get_task(GetTaskRequest(id="none"))


async def test_a_dropped_stream_is_rejoined(rig, connect):
    client, (key, pay) = await connect("basic"), rig.bank.held_call()
    responses = client.send_message(saying(script(pay, {"echo": True})))
    task = (await anext(responses)).task
    await asyncio.to_thread(rig.bank.reached, key)
    rig.proxy.cut()
    with pytest.raises(A2AClientError):
        async for _ in responses:
            pass

    async def rejoined():
        async for response in client.subscribe(SubscribeToTaskRequest(id=task.id)):
            rig.bank.released[key].set()
            yield response

    assert (answer(await outcome(rejoined())), rig.bank.paid[key]) == (f"paid {key}", 1)


async def test_cancelling_work_and_a_wait(rig, connect):
    client, (key, pay) = await connect("basic", streaming=False, polling=True), rig.bank.held_call()
    working = await outcome(client.send_message(saying(script(pay))))
    await asyncio.to_thread(rig.bank.reached, key)
    waiting = await outcome((await connect("guarded")).send_message(saying(script(call("pay", key="never")))))
    for task in [working, waiting]:
        assert (await client.cancel_task(CancelTaskRequest(id=task.id))).status.state == TaskState.TASK_STATE_CANCELED
    assert rig.http.get("/approvals", params={"thread_id": waiting.metadata["thread_id"]}).json() == []


class Translator(AgentExecutor):
    """Asks for the language, and then answers in two pieces."""

    async def execute(self, context, queue):
        task = context.current_task or new_task_from_user_message(context.message)
        updater = TaskUpdater(queue, task.id, task.context_id)
        if context.current_task is None:
            await queue.enqueue_event(task)
            return await updater.requires_input(updater.new_agent_message([new_text_part("Which language?")]))
        await updater.add_artifact([new_text_part("Bonjour, ")], artifact_id="a")
        await updater.add_artifact([new_text_part(f"in {context.get_user_input()}")], artifact_id="a", append=True)
        await updater.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@pytest.fixture
def translator(rig):
    url = f"http://127.0.0.1:{rig.far_port}"
    interface = AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
    card = AgentCard(name="translator", description="Translates.", version="1", supported_interfaces=[interface])
    handler = DefaultRequestHandler(agent_executor=Translator(), task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=rig.far_port, log_level="warning"))
    threading.Thread(target=server.run, daemon=True).start()
    wait_until_served(url)
    yield
    server.should_exit = True


def test_an_async_subagent_on_the_sdks_server(rig, translator):
    thread = rig.http.post("/threads", json={}).json()["thread_id"]

    def use(tool, **args):
        body = {"assistant_id": "boss", "input": {"messages": script(call(tool, **args))}}
        messages = rig.http.post(f"/threads/{thread}/runs/wait", json=body).json()["messages"]
        result = [message for message in messages if message["type"] == "tool"][-1]
        assert result["status"] == "success", result
        return json.loads(result["content"])

    def checked(task, status):
        while (result := use("check_async_task", task_id=task))["status"] != status:
            assert result["status"] in ("pending", "running", "waiting"), result
        return result

    first, second = (use("start_async_task", subagent_type="far", description="Hello")["task_id"] for _ in range(2))
    assert checked(first, "waiting")["interrupts"][0]["value"]["message"] == "Which language?"
    use("update_async_task", task_id=first, message="French")
    assert checked(first, "success")["result"] == "Bonjour, in French"
    checked(second, "waiting")
    assert use("cancel_async_task", task_id=second)["status"] == "cancelled"
