"""OpenAI's Python SDK, unchanged."""

import json
import re

import openai
import pytest
from conftest import FAILURE, KEY, call, script, unique
from openai.types.chat import ChatCompletion, ChatCompletionChunk

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
LOCATE = {"type": "function", "function": {"name": "locate", "parameters": {"type": "object"}}}

both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def client(rig):
    with openai.OpenAI(base_url=f"{rig.url}/v1", api_key=KEY) as client:
        yield client


def user(content):
    return {"role": "user", "content": content}


def complete(client, stream, model, messages, **more):
    """The completion, held to the SDK's own types."""
    if not stream:
        reply = client.chat.completions.with_raw_response.create(model=model, messages=messages, **more)
        return ChatCompletion.model_validate_json(reply.text)
    options = {"include_usage": True}
    with client.chat.completions.stream(model=model, messages=messages, stream_options=options, **more) as events:
        for event in events:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        return events.get_final_completion()


def test_agents_are_models(client):
    assert [model.id for model in client.models.list()] == ["basic", "guarded", "boss"]
    assert client.models.retrieve("basic").owned_by == "harnessd"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("nobody")
    with pytest.raises(openai.AuthenticationError) as refusal:
        client.with_options(api_key="wrong").models.list()
    assert refusal.value.type == "authentication_error"


@both_ways
def test_the_agents_own_tool_and_the_usage_of_all_its_steps(rig, client, stream):
    key = unique()
    completion = complete(client, stream, "basic", [user(script(call("pay", key=key), {"echo": True}))])
    choice = completion.choices[0]
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (f"paid {key}", None, "stop")

    run = rig.http.get("/runs", params={"limit": 1}).json()[0]
    spent = rig.http.get(f"/threads/{run['thread_id']}/runs/{run['run_id']}/usage").json()["total"]
    assert completion.id == f"chatcmpl-{run['run_id']}" and spent["model_calls"] == 2
    assert completion.usage.prompt_tokens == spent["input_tokens"] > 0


def test_an_image_reaches_the_model(rig, client):
    text, image = script({"text": "A dot."}), {"url": f"data:image/png;base64,{PIXEL}"}
    content = [{"type": "text", "text": text}, {"type": "image_url", "image_url": image}]
    assert complete(client, False, "basic", [user(content)]).choices[0].message.content == "A dot."
    assert rig.model_requests(text)[0]["messages"][-1]["content"][1]["image_url"]["url"] == image["url"]


@both_ways
def test_the_callers_tool_goes_on_with_the_same_turn(rig, client, stream):
    key = unique()
    messages = [user(script(call("pay", key=key), call("locate", precise=True), {"echo": True}))]
    first = complete(client, stream, "basic", messages, tools=[LOCATE]).choices[0]
    (asked,) = first.message.tool_calls
    assert (first.finish_reason, asked.function.name) == ("tool_calls", "locate")
    assert json.loads(asked.function.arguments) == {"precise": True}

    messages += [first.message, {"role": "tool", "tool_call_id": asked.id, "content": "Oslo"}]
    assert complete(client, stream, "basic", messages, tools=[LOCATE]).choices[0].message.content == "Oslo"
    assert rig.bank.paid[key] == 1


@both_ways
def test_an_approval_ends_the_answer_and_the_next_request_gets_the_result(rig, client, stream):
    key = unique()
    messages = [user(script({"text": "I will pay."} | call("pay", key=key), {"echo": True}))]
    first = complete(client, stream, "guarded", messages).choices[0].message
    assert first.content.startswith("I will pay.\n\nThe agent waits for approval to call `pay`.")
    assert rig.bank.paid[key] == 0

    rig.approve(re.search(r"\(wait (\w+)\)$", first.content)[1])
    assert complete(client, stream, "guarded", [*messages, first]).choices[0].message.content == f"paid {key}"
    assert rig.bank.paid[key] == 1


@both_ways
def test_a_failure_is_an_error_that_the_sdk_does_not_send_again(rig, client, stream):
    key = unique()
    with pytest.raises(openai.APIError) as failure:
        complete(client, stream, "basic", [user(script(call("pay", key=key), FAILURE))])
    assert failure.value.type == "run_error" and "400" in failure.value.message
    assert rig.bank.paid[key] == 1


def test_the_sdks_own_retry_after_a_dropped_connection_repeats_nothing(rig, client):
    key, pay = rig.bank.held_call()
    rig.cut_during(key)
    reply = client.chat.completions.with_raw_response.create(
        model="basic", messages=[user(script(pay, {"echo": True}))]
    )
    assert (reply.retries_taken, reply.parse().choices[0].message.content) == (1, f"paid {key}")
    assert rig.bank.paid[key] == 1


def test_a_dropped_stream_of_a_kept_thread_is_joined_by_asking_again(rig, client):
    key, pay = rig.bank.held_call()
    request = {"model": "basic", "messages": [user(script(pay, {"echo": True}))]}
    request["extra_headers"] = {"X-Thread-Id": unique()}
    chunks = client.chat.completions.create(**request, stream=True)
    rig.bank.reached(key)
    rig.proxy.cut()
    with pytest.raises(Exception, match="peer closed|Connection"):
        list(chunks)

    chunks = client.chat.completions.create(**request, stream=True)
    rig.bank.released[key].set()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == f"paid {key}"
    assert rig.bank.paid[key] == 1


def test_closing_a_stream_that_names_no_thread_stops_its_run(rig, client):
    key, pay = rig.bank.held_call()
    with client.chat.completions.create(model="basic", messages=[user(script(pay))], stream=True) as chunks:
        run = chunks.response.headers["content-location"]
        rig.bank.reached(key)
    rig.http.get(f"{run}/join")
    assert rig.http.get(run).json()["status"] == "interrupted"
