#!/usr/bin/env python3
"""A strict, scripted stand-in for model providers and HTTP tools. Standard library only.

    scripted_model.py --port 9100        (listens on 127.0.0.1)

Model routes, streamed or not:
    POST /v1/chat/completions            OpenAI Chat Completions
    POST /v1/messages                    Anthropic Messages

A user message that starts with `@script:TAG [step, ...]` decides the replies that follow it, one
step per model call. The position is read back from the tool-call ids in the request, so a script
survives restarts and summarization. A `task` description may itself be a script. Any other user
message, and any call past a script's end, is answered "ok".

Step keys, all optional:
    text: "..."                          reply text, streamed word by word
    tokens: N                            reply "t0 t1 ... ", one chunk each
    stamp: true                          with tokens: each chunk is its send time (Unix seconds)
    echo: true                           reply with the tool results that end the request
    thinking: "..."                      a signed thinking block, or `reasoning_content` (streamed only)
    calls: [{name, args | raw_args, id}] tool calls; "{n}" in args becomes the step number
    repeat: N                            the step stands N times
    delay_ms, token_ms                   wait before the first chunk, and between chunks
    fail: {status, times, retry_after}   answer the first `times` attempts with an HTTP error
    cut: {after, times, how}             break off after `after` chunks: "drop" the connection (default),
                                         end the body cleanly ("eof"), or send an "error" event
    finish: "length"                     stop as if out of output tokens

Like the real services it answers 400 to a history with an unanswered tool call or an orphan tool
result, and on the Anthropic route to blank text or more than four cache breakpoints. A model named
`...ctx-N` refuses a request of more than N tokens, at four characters a token. It checks nothing
else, so passing here does not show that a hosted provider will accept a request.

Tool routes take JSON arguments:
    POST /tools/record {key, sleep_ms}   a side effect: counted on arrival, answered after the sleep
    POST /tools/blob {size}              `size` characters of text that compresses as prose does
    POST /tools/fail {status}            an HTTP error

Inspection:
    GET /requests?tag=TAG                [{api, step, status, body}]; tag "" holds unscripted calls
    GET /ledger?key=KEY                  [{args, idempotency_key}]
"""

import argparse
import asyncio
import functools
import hashlib
import itertools
import json
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs, urlsplit

Json = dict[str, Any]
SCRIPT = re.compile(r"\s*@script:(\S+)\s+(\[.*)", re.S)
CALL_ID = re.compile(r"call_([0-9a-f]{12})_(\d+)_")

scripts: dict[str, tuple[str, list[Json]]] = {}
attempts: Counter[tuple[str, int]] = Counter()
requests: dict[str, list[Json]] = defaultdict(list)
ledger: dict[str, list[Json]] = defaultdict(list)
serial = itertools.count()


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, retry_after: Any = None):
        self.status, self.message, self.code, self.retry_after = status, message, code, retry_after


@dataclass
class Item:
    """One piece of a history, the same for both providers."""

    role: str
    text: str = ""
    ids: list[str] = field(default_factory=list)


@dataclass
class Reply:
    words: list[str]
    calls: list[tuple[str, str, str]]  # id, name, arguments as text
    step: Json
    input_tokens: int

    def chunks(self) -> Iterator[str]:
        for word in self.words:
            yield f"{time.time():.6f} " if self.step.get("stamp") else word


def blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content: Any) -> str:
    return "".join(block.get("text", "") for block in blocks(content))


def openai_history(body: Json) -> list[Item]:
    items = []
    for message in body["messages"]:
        ids = [call["id"] for call in message.get("tool_calls") or []]
        if message["role"] == "tool":
            ids = [message["tool_call_id"]]
        if message["role"] not in ("system", "developer"):
            items.append(Item(message["role"], text_of(message.get("content")), ids))
    return items


def anthropic_history(body: Json) -> list[Item]:
    if "max_tokens" not in body:
        raise Refusal(400, "max_tokens is required")
    marked = [*blocks(body.get("system")), *body.get("tools", []), body]
    items = []
    for message in body["messages"]:
        parts = blocks(message["content"])
        marked += parts
        if message["role"] not in ("user", "assistant"):
            raise Refusal(400, f"role {message['role']!r} is not allowed in messages")
        if not parts or any(p["type"] == "text" and not p["text"].strip() for p in parts):
            raise Refusal(400, "a message or text block is blank")
        if message["role"] == "assistant":
            uses = [p for p in parts if p["type"] == "tool_use"]
            if any(not isinstance(use["input"], dict) for use in uses):
                raise Refusal(400, "tool_use input must be an object")
            items.append(Item("assistant", text_of(parts), [use["id"] for use in uses]))
            continue
        for part in parts:
            if part["type"] == "tool_result":
                items.append(Item("tool", text_of(part.get("content")), [part["tool_use_id"]]))
            elif part["type"] == "text":
                items.append(Item("user", part["text"]))
    if sum(1 for part in marked if part.get("cache_control")) > 4:
        raise Refusal(400, "more than 4 cache_control breakpoints")
    return items


def check_pairing(items: list[Item]) -> None:
    waiting: set[str] = set()
    for item in [*items, Item("end")]:
        if item.role == "tool":
            if item.ids[0] not in waiting:
                raise Refusal(400, f"tool result {item.ids[0]} answers no preceding tool call")
            waiting.remove(item.ids[0])
        elif waiting:
            raise Refusal(400, f"tool calls have no result: {sorted(waiting)}")
        else:
            waiting = set(item.ids)


def locate(items: list[Item]) -> tuple[str, int]:
    """The script that the end of a history belongs to, and the step that is due."""
    unmarked = 0  # replies whose call ids the script or the server chose
    for item in reversed(items):
        if item.role == "assistant" and item.ids:
            if call := CALL_ID.match(item.ids[0]):
                return call[1], int(call[2]) + 1 + unmarked
            unmarked += 1
        if item.role == "user":
            if not (script := SCRIPT.match(item.text)):
                break
            key = hashlib.sha256(item.text.encode()).hexdigest()[:12]
            if key not in scripts:
                steps, _ = json.JSONDecoder().raw_decode(script[2])
                scripts[key] = script[1], [s for s in steps for _ in range(s.get("repeat", 1))]
            return key, unmarked
    return "", 0


def plan(api: str, body: Json, size: int, log: Json) -> Reply:
    items = anthropic_history(body) if api == "anthropic" else openai_history(body)
    key, number = locate(items)
    tag, steps = scripts.get(key, ("", []))
    log.update(tag=tag, step=number)
    check_pairing(items)
    tokens = size // 4
    if (window := re.search(r"ctx-(\d+)", body["model"])) and tokens > int(window[1]):
        message = (
            f"prompt is too long: {tokens} tokens > {window[1]} maximum"
            if api == "anthropic"
            else f"This model's maximum context length is {window[1]} tokens; got {tokens}."
        )
        raise Refusal(400, message, None if api == "anthropic" else "context_length_exceeded")
    step = dict(steps[number]) if number < len(steps) else {"text": "ok"}
    if "fail" in step or "cut" in step:
        attempts[key, number] += 1
        fail = step.get("fail")
        if fail and attempts[key, number] <= fail.get("times", 1):
            raise Refusal(fail["status"], "scripted failure", None, fail.get("retry_after"))
        if attempts[key, number] > step.get("cut", {}).get("times", 1):
            step.pop("cut", None)
    text = step.get("text", "")
    if step.get("echo"):
        results = list(itertools.takewhile(lambda item: item.role == "tool", reversed(items)))
        text = "\n".join(item.text for item in reversed(results))
    words = re.findall(r"\s*\S+\s*", text) + [f"t{i} " for i in range(step.get("tokens", 0))]
    calls = [
        (
            call.get("id", f"call_{key}_{number}_{next(serial)}"),
            call["name"],
            call["raw_args"] if "raw_args" in call else json.dumps(call.get("args", {})).replace("{n}", str(number)),
        )
        for call in step.get("calls", [])
    ]
    return Reply(words, calls, step, tokens)


def halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def openai_envelope(body: Json, reply: Reply) -> tuple[Json, str, Json]:
    head = {"id": f"chatcmpl-{next(serial)}", "created": int(time.time()), "model": body["model"]}
    finish = reply.step.get("finish") or ("tool_calls" if reply.calls else "stop")
    sent, made = reply.input_tokens, len(reply.words) + len(reply.calls)
    return head, finish, {"prompt_tokens": sent, "completion_tokens": made, "total_tokens": sent + made}


def openai_whole(body: Json, reply: Reply) -> Json:
    head, finish, usage = openai_envelope(body, reply)
    message: Json = {"role": "assistant", "content": "".join(reply.chunks()) or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": args}}
            for id_, name, args in reply.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}


def openai_stream(body: Json, reply: Reply) -> Iterator[str]:
    head, finish, usage = openai_envelope(body, reply)
    head["object"] = "chat.completion.chunk"

    def event(delta: Json, reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return f"data: {json.dumps({**head, 'choices': [choice]})}\n\n"

    yield event({"role": "assistant", "content": ""})
    if "thinking" in reply.step:
        yield event({"reasoning_content": reply.step["thinking"]})
    for word in reply.chunks():
        yield event({"content": word})
    for index, (id_, name, args) in enumerate(reply.calls):
        function = {"name": name, "arguments": ""}
        yield event({"tool_calls": [{"index": index, "id": id_, "type": "function", "function": function}]})
        for half in halves(args):
            yield event({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield event({}, finish)
    if (body.get("stream_options") or {}).get("include_usage"):
        yield f"data: {json.dumps({**head, 'choices': [], 'usage': usage})}\n\n"
    yield "data: [DONE]\n\n"


def anthropic_envelope(body: Json, reply: Reply) -> Json:
    stop = "max_tokens" if reply.step.get("finish") else "tool_use" if reply.calls else "end_turn"
    usage = {"input_tokens": reply.input_tokens, "output_tokens": len(reply.words) + len(reply.calls)}
    head = {"id": f"msg_{next(serial)}", "type": "message", "role": "assistant", "model": body["model"]}
    return {**head, "content": [], "stop_reason": stop, "stop_sequence": None, "usage": usage}


def anthropic_whole(body: Json, reply: Reply) -> Json:
    content: list[Json] = [{"type": "text", "text": "".join(reply.chunks())}] if reply.words else []
    for id_, name, args in reply.calls:
        content.append({"type": "tool_use", "id": id_, "name": name, "input": json.loads(args)})
    return {**anthropic_envelope(body, reply), "content": content}


def anthropic_stream(body: Json, reply: Reply) -> Iterator[str]:
    def event(kind: str, **fields: Any) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    indexes = itertools.count()

    def block(start: Json, deltas: Iterator[Json]) -> Iterator[str]:
        index = next(indexes)
        yield event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)

    message = anthropic_envelope(body, reply)
    opening = {**message["usage"], "output_tokens": 1}
    yield event("message_start", message={**message, "stop_reason": None, "usage": opening})
    yield event("ping")
    if "thinking" in reply.step:
        thought = reply.step["thinking"]
        signature = hashlib.sha256(thought.encode()).hexdigest()
        deltas = [{"type": "thinking_delta", "thinking": thought}, {"type": "signature_delta", "signature": signature}]
        yield from block({"type": "thinking", "thinking": "", "signature": ""}, iter(deltas))
    if reply.words:
        texts = ({"type": "text_delta", "text": word} for word in reply.chunks())
        yield from block({"type": "text", "text": ""}, texts)
    for id_, name, args in reply.calls:
        parts = ({"type": "input_json_delta", "partial_json": half} for half in halves(args))
        yield from block({"type": "tool_use", "id": id_, "name": name, "input": {}}, parts)
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=delta, usage={"output_tokens": message["usage"]["output_tokens"]})
    yield event("message_stop")


def respond(writer: asyncio.StreamWriter, status: int, payload: Any, extra: str = "") -> None:
    is_text = isinstance(payload, str)
    data = (payload if is_text else json.dumps(payload)).encode()
    kind = "text/plain; charset=utf-8" if is_text else "application/json"
    phrase = "Overloaded" if status == 529 else HTTPStatus(status).phrase
    head = f"HTTP/1.1 {status} {phrase}\r\ncontent-type: {kind}\r\ncontent-length: {len(data)}\r\n"
    writer.write(f"{head}{extra}\r\n".encode() + data)


def broken_off(events: Iterator[str], cut: Json) -> Iterator[str]:
    yield from itertools.islice(events, cut["after"])
    match cut.get("how", "drop"):
        case "drop":
            raise ConnectionAbortedError
        case "error":
            error = {"type": "error", "error": {"type": "overloaded_error", "message": "scripted failure"}}
            yield f"event: error\ndata: {json.dumps(error)}\n\n"


async def stream(writer: asyncio.StreamWriter, events: Iterator[str], step: Json) -> None:
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    for event in broken_off(events, step["cut"]) if "cut" in step else events:
        data = event.encode()
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))
        await writer.drain()
        if step.get("token_ms"):
            await asyncio.sleep(step["token_ms"] / 1000)
    writer.write(b"0\r\n\r\n")


async def model(writer: asyncio.StreamWriter, api: str, raw: bytes, keep_log: bool) -> None:
    body = json.loads(raw)
    log: Json = {"api": api, "tag": "", "step": 0, "status": 200, "body": body}
    try:
        reply = plan(api, body, len(raw), log)
    except Refusal as refusal:
        kinds = {
            400: "invalid_request_error",
            401: "authentication_error",
            429: "rate_limit_error",
            529: "overloaded_error",
        }
        error = {"type": kinds.get(refusal.status, "api_error"), "message": refusal.message, "code": refusal.code}
        wait = "" if refusal.retry_after is None else f"retry-after: {refusal.retry_after}\r\n"
        log["status"] = refusal.status
        return respond(writer, refusal.status, {"type": "error", "error": error}, wait)
    finally:
        if keep_log:
            requests[log["tag"]].append(log)
    await asyncio.sleep(reply.step.get("delay_ms", 0) / 1000)
    if body.get("stream"):
        await stream(writer, (anthropic_stream if api == "anthropic" else openai_stream)(body, reply), reply.step)
    else:
        respond(writer, 200, (anthropic_whole if api == "anthropic" else openai_whole)(body, reply))


VOCABULARY = ["".join(random.Random(n).choices("etaoinshrdlucmfw", k=2 + n % 8)) for n in range(4000)]


def prose(size: int) -> str:
    pick = random.Random(next(serial))
    return "\n".join(" ".join(pick.choices(VOCABULARY, k=12)) for _ in range(size // 36 + 1))[:size]


# Megabytes of it take most of a second to make, during which nothing else would be answered.
long_prose = functools.lru_cache(maxsize=4)(prose)


async def route(writer: asyncio.StreamWriter, target: str, headers: Json, raw: bytes, keep_log: bool) -> None:
    url = urlsplit(target)
    query = {name: values[0] for name, values in parse_qs(url.query).items()}
    if url.path in ("/v1/chat/completions", "/v1/messages"):
        return await model(writer, "anthropic" if url.path == "/v1/messages" else "openai", raw, keep_log)
    args = json.loads(raw or b"{}")
    match url.path:
        case "/tools/record":
            ledger[args["key"]].append({"args": args, "idempotency_key": headers.get("idempotency-key")})
            await asyncio.sleep((args.get("sleep_ms") or 0) / 1000)
            respond(writer, 200, f"recorded {args['key']}")
        case "/tools/blob":
            respond(writer, 200, (prose if args["size"] < 1 << 20 else long_prose)(args["size"]))
        case "/tools/fail":
            respond(writer, args.get("status", 500), "scripted tool failure")
        case "/requests":
            respond(writer, 200, requests.get(query.get("tag", ""), []))
        case "/ledger":
            respond(writer, 200, ledger.get(query["key"], []))
        case _:
            respond(writer, 404, {"error": {"message": f"no route {url.path}"}})


async def read_body(reader: asyncio.StreamReader, headers: Json) -> bytes:
    if headers.get("transfer-encoding") != "chunked":
        return await reader.readexactly(int(headers.get("content-length", 0)))
    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body


async def serve(port: int, keep_log: bool) -> None:
    async def connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
                headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
                raw = await read_body(reader, headers)
                try:
                    await route(writer, first.split()[1], headers, raw, keep_log)
                except (KeyError, TypeError, ValueError) as error:
                    respond(writer, 400, {"error": {"message": f"malformed request: {error!r}"}})
                await writer.drain()
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(connection, "127.0.0.1", port, backlog=8192) as server:
        await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=9100)
    parser.add_argument("--no-log", action="store_true", help="keep no requests (for benchmarks)")
    options = parser.parse_args()
    asyncio.run(serve(options.port, not options.no_log))
