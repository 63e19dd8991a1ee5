"""Eviction and summarization.

The `tight` agent's model refuses more than 16,000 tokens, and every model refuses a history with a
broken tool pair. A request for a summary must end in a user message that is not itself a script;
the model then logs it under the tag "" and answers "ok".
"""

import json

from conftest import call, text_of, together, unique
from harness_kit import DONE, Chat, bodies, read, turns_of


def under(folder: str, chat: Chat) -> dict[str, str]:
    return {path: text for path, text in chat.files.items() if path.startswith(folder)}


def test_a_large_result_is_moved_to_a_file_that_the_model_can_read(client, model):
    chat = Chat(client, "basic").say(call("blob", size=80_000), call("blob", size=120_000))
    inline, stub = chat.results
    [(path, text)] = under("/large_tool_results/", chat).items()
    lines = text.splitlines()
    assert (len(inline.text), len(text)) == (80_000, 120_000)
    assert path in stub.text and lines[0] in stub.text and lines[-2] in stub.text and len(stub.text) < 12_000
    assert lines[500] not in json.dumps(bodies(model, chat.script)[-1])
    assert lines[500] in chat.say(read(path, offset=500, limit=1)).results[0].text


def test_reading_a_large_file_is_capped_and_not_evicted_again(client):
    text = "".join(f"line-{n:05} {'x' * 88}\n" for n in range(2000))
    chat = Chat(client, "basic").say(read("/big", limit=2000), files={"/big": text})
    [result] = chat.results
    assert "line-00500" in result.text and len(result.text) <= 82_000
    assert set(chat.files) == {"/big"}


def test_a_huge_user_message_reaches_the_model_as_a_pointer(client, model):
    middle = unique()
    text = "filler words here\n" * 6000 + middle + "\nfiller words here" * 6000
    chat = Chat(client, "basic").send(text).say(DONE)
    [path] = [path for path, content in chat.files.items() if content == text]
    [body] = bodies(model, chat.script)
    assert text_of(chat.messages[0]) == text
    assert path in text_of(turns_of(body)[0]) and middle not in json.dumps(body)


def test_summarization_keeps_requests_valid_and_the_thread_complete(client, model):
    pair = together(call("blob", size=3000), call("blob", size=3000))
    chat = Chat(client, "tight").say({**pair, "repeat": 20}, DONE)
    requests = model.requests(chat.script)
    assert [(r["step"], r["status"]) for r in requests] == [(step, 200) for step in range(21)]
    assert [m["type"] for m in chat.messages] == ["human", *["ai", "tool", "tool"] * 20, "ai"]
    assert {len(result.text) for result in chat.results} == {3000}
    last = turns_of(requests[-1]["body"])
    assert last[0]["role"] == "user" and text_of(last[0]) != chat.script
    assert text_of(last[-1]) == chat.results[-1].text


def test_what_was_dropped_is_summarized_and_saved_where_the_model_is_told(client, model):
    fact = unique()
    chat = Chat(client, "tight").send(f"The code word is {fact}.")
    before = len(model.requests(""))
    chat.say({**call("blob", size=6000), "repeat": 24}, DONE)
    assert any(fact in json.dumps(request["body"]) for request in model.requests("")[before:])

    last = json.dumps(bodies(model, chat.script)[-1])
    history = under("/conversation_history/", chat)
    saved = "".join(history.values())
    assert fact not in last and fact in saved
    assert any(path in last for path in history)
    for first_line in (result.text.splitlines()[0] for result in chat.results):
        assert first_line in saved or first_line in last


def test_a_summary_carries_over_to_the_next_run(client, model):
    chat = Chat(client, "tight").say({**call("blob", size=6000), "repeat": 11}, DONE)
    oldest = chat.results[0].text.splitlines()[0]
    [request] = model.requests(chat.say(DONE).script)
    assert request["status"] == 200 and oldest not in json.dumps(request["body"])
    assert len(chat.messages) == 26


def test_one_result_larger_than_the_window_is_moved_out(client):
    chat = Chat(client, "tight").say(call("blob", size=70_000), DONE)
    assert chat.answer == "done"
    assert [len(text) for text in under("/large_tool_results/", chat).values()] == [70_000]


def test_the_run_recovers_when_the_provider_counts_more_than_the_estimate(client, model):
    dense = ("汉字" * 12 + "\n") * 950  # 23,750 characters, but over 17,000 tokens to this model
    chat = Chat(client, "tight").say(read("/dense", limit=1000), DONE, files={"/dense": dense})
    assert chat.answer == "done" and chat.files["/dense"] == dense
    assert sum(request["status"] == 400 for request in model.requests(chat.script)) <= 2
