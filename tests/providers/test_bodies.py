"""What is sent to each API, against the types of its official SDK."""

import base64
import json

import pytest
import sdk_types
from replies import (
    CLAUDE_CITED,
    CLAUDE_FOUND,
    CLAUDE_SEARCH,
    CLAUDE_THOUGHT,
    GEMINI_FOUND,
    GEMINI_GROUNDING,
    GEMINI_SEARCH,
    GPT_CITED,
    GPT_SEARCH,
    GPT_THOUGHT,
    PAGE,
    SIGNATURE,
    chat,
    claude,
    gemini,
    gpt,
    gpt_message,
    sse,
    text,
)

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(16)).decode()
ATTACHMENTS = [
    text("Look."),
    {"type": "image", "mime_type": "image/png", "base64": PNG},
    {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    {"type": "file", "mime_type": "application/pdf", "base64": base64.b64encode(b"%PDF-1.7").decode()},
]
ANSWER = {"type": "object", "properties": {"tide": {"type": "string", "minLength": 1}}, "required": ["tide"]}
DONE = '{"tide": "high"}'
LS = {"name": "ls", "args": {"path": "/"}}

# Each API's check, a reply that thinks and makes a call, and its way of saying a text.
ANTHROPIC = (
    sdk_types.of_anthropic,
    sse(claude(CLAUDE_THOUGHT, text("Hm."), {"type": "tool_use", "id": "t1", "name": "ls", "input": LS["args"]})),
    lambda words: sse(claude(text(words))),
)
RESPONSES = (
    sdk_types.of_responses,
    gpt(GPT_THOUGHT, gpt_message("Hm."), {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": "{}"}),
    lambda words: gpt(gpt_message(words)),
)
CHAT = (
    sdk_types.of_chat,
    chat({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "ls", "arguments": "{}"}}]}),
    lambda words: chat({"content": words}),
)
GEMINI = (
    sdk_types.of_gemini,
    gemini({"functionCall": LS, "thoughtSignature": SIGNATURE}),
    lambda words: gemini({"text": words}),
)

SETUPS = [
    (ANTHROPIC, {"name": "anthropic:claude-haiku-4-5", "thinking_budget": 2000}, {}),
    (ANTHROPIC, {"name": "anthropic:claude-sonnet-4-6", "thinking": False, "effort": "low"}, {}),
    (
        ANTHROPIC,
        {"name": "anthropic:claude-opus-5-5", "thinking": True, "server_tools": ["web_search", "web_fetch"]},
        {},
    ),
    (ANTHROPIC, {"name": "anthropic:claude-sonnet-5-5", "thinking": False}, {}),
    (RESPONSES, {"name": "openai:gpt-5.4", "thinking": True, "effort": "high", "max_tokens": 900}, {}),
    (RESPONSES, {"name": "openai:gpt-6.2-sol", "server_tools": ["web_search", "web_fetch"]}, {}),
    (RESPONSES, {"name": "azure_openai:gpt-5.6"}, {}),
    (CHAT, {"name": "azure_openai:gpt-4.1", "temperature": 0.5, "max_tokens": 900}, {}),
    (CHAT, {"name": "openai:gpt-5.2", "effort": "low"}, {"api": "openai-chat"}),
    (GEMINI, {"name": "gemini:gemini-3.8-flash", "thinking": False, "server_tools": ["web_search", "web_fetch"]}, {}),
    (GEMINI, {"name": "gemini:gemini-3.5-flash", "thinking": True, "effort": "high", "max_tokens": 900}, {}),
]


@pytest.mark.parametrize(("api", "model", "provider"), SETUPS, ids=[model["name"] for _, model, _ in SETUPS])
def test_a_conversation_with_everything_in_it(rig, api, model, provider):
    faults_of, call, say = api
    rig.start(model, provider=provider, system_prompt="Be brief.", response_format=ANSWER)
    assert rig.run(ATTACHMENTS, call, say(DONE))["structured_response"] == json.loads(DONE)
    assert rig.run("Again.", say(DONE))["structured_response"] == json.loads(DONE)
    assert [faults_of(seen.json()) for seen in rig.requests] == [[], [], []]


@pytest.mark.parametrize(("api", "model", "provider"), [SETUPS[at] for at in (1, 4, 7, 10)])
def test_the_check_itself_finds_a_field_that_is_misnamed_or_of_another_type(rig, api, model, provider):
    faults_of, _, say = api
    rig.start(model, provider=provider)
    rig.run("Hello.", say("Hi."))
    sent = rig.requests[0].body.decode()
    for right, wrong in [('"description"', '"about"'), ('"name":"ls"', '"name":[7]')]:
        assert right in sent and faults_of(json.loads(sent.replace(right, wrong, 1)))


@pytest.mark.parametrize(
    ("api", "model", "reply", "returned"),
    [
        (
            ANTHROPIC,
            "anthropic:claude-sonnet-4-6",
            sse(claude(text("I will look. "), CLAUDE_SEARCH, CLAUDE_FOUND, CLAUDE_CITED)),
            [CLAUDE_SEARCH, CLAUDE_FOUND, CLAUDE_CITED],
        ),
        (RESPONSES, "openai:gpt-5.4", gpt(GPT_THOUGHT, GPT_SEARCH, GPT_CITED), [GPT_THOUGHT, GPT_SEARCH]),
        (
            GEMINI,
            "gemini:gemini-3.8-flash",
            gemini(GEMINI_SEARCH, GEMINI_FOUND, {"text": "High at noon."}, groundingMetadata=GEMINI_GROUNDING),
            [GEMINI_SEARCH, GEMINI_FOUND],
        ),
    ],
    ids=["anthropic", "responses", "gemini"],
)
def test_a_search_reaches_clients_and_goes_back_to_its_provider(rig, api, model, reply, returned):
    faults_of, _, say = api
    rig.start({"name": model, "server_tools": ["web_search"]})
    rig.replies = [reply]
    body = {"assistant_id": "a", "input": {"messages": "Tides?"}, "stream_mode": "messages-tuple"}
    lines = rig.http.post(f"/threads/{rig.thread}/runs/stream", json=body).text.splitlines()
    streamed = [json.loads(line[5:])[0]["content"] for line in lines if line.startswith("data: [")]
    rig.server.terminate()
    rig.server.wait()
    thread = rig.thread
    rig.start({"name": model, "server_tools": ["web_search"]})
    rig.thread = thread
    stored = rig.run("Thanks.", say("Welcome."))["messages"][1]["content"]

    for blocks in (stored, streamed[-1]):
        by_type = {block["type"]: block for block in blocks}
        assert by_type["server_tool_call"]["name"] == "web_search"
        assert by_type["server_tool_result"]["output"][0]["url"] == PAGE["url"]
        assert by_type["text"]["annotations"][0].items() >= ({"type": "citation"} | PAGE).items()
    assert "SEALED" not in json.dumps(stored)
    assert [block["text"] for block in stored if "annotations" in block] == ["High at noon."]

    sent = rig.requests[-1].json()
    items = sent.get("input") or sent.get("messages", [{}, {}])[1].get("content") or sent["contents"][1]["parts"]
    assert [item for item in items if item in returned] == returned
    assert faults_of(sent) == []


def test_a_paused_turn_goes_on_as_one_reply_and_both_requests_are_counted(rig):
    rig.start({"name": "anthropic:claude-sonnet-4-6", "server_tools": ["web_search"]})
    paused = sse(claude(CLAUDE_SEARCH, stop="pause_turn"))
    _, reply = rig.run("Tides?", paused, sse(claude(CLAUDE_FOUND, CLAUDE_CITED)))["messages"]
    assert [block["type"] for block in reply["content"]] == ["server_tool_call", "server_tool_result", "text"]
    sent = rig.requests[1].json()
    assert (sent["messages"][-1], sdk_types.of_anthropic(sent)) == (
        {"role": "assistant", "content": [CLAUDE_SEARCH]},
        [],
    )
    [run] = rig.http.get(f"/threads/{rig.thread}/runs").json()
    usage = rig.http.get(f"/threads/{rig.thread}/runs/{run['run_id']}/usage").json()
    assert usage["total"]["input_tokens"] == 200


def test_gemini_is_asked_for_the_rest_with_its_token(rig):
    rig.start("gemini:gemini-3.8-flash")
    first = gemini({"text": "High "}, finishReason=None, continuationToken=SIGNATURE) + gemini(
        finishReason="CONTINUATION"
    )
    _, reply = rig.run("Tides?", first, gemini({"text": "at noon."}))["messages"]
    assert (reply["content"], reply["response_metadata"]["finish_reason"]) == ("High at noon.", "stop")
    assert rig.requests[1].json() == rig.requests[0].json() | {"continuationToken": SIGNATURE}
