"""Streamed replies in each API's own terms."""

import base64
import json
import struct
import zlib

PAGE = {"url": "https://example.com/tides", "title": "Tides"}
SIGNATURE = base64.b64encode(b"signed").decode()


def sse(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def text(words):
    return {"type": "text", "text": words}


def claude(*blocks, stop="end_turn"):
    """Its events. Inputs and citations come as deltas, as they do from the real service."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        deltas = [{"type": "citations_delta", "citation": cited} for cited in block.get("citations", [])]
        deltas += [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}] if "input" in block else []
        deltas += [{"type": "text_delta", "text": block["text"]}] if "text" in block else []
        start = {key: type(value)() if key in ("citations", "input", "text") else value for key, value in block.items()}
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}
    return [*events, end, {"type": "message_stop"}]


CLAUDE_THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}
CLAUDE_SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
CLAUDE_FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [{"type": "web_search_result", "encrypted_content": "SEALED", **PAGE}],
}
CLAUDE_CITED = text("High at noon.") | {
    "citations": [{"type": "web_search_result_location", "encrypted_index": "I", "cited_text": "noon", **PAGE}]
}


def gpt(*items):
    done = [{"type": "response.output_item.done", "output_index": at, "item": item} for at, item in enumerate(items)]
    return sse([*done, {"type": "response.completed", "response": {"usage": {"input_tokens": 9, "output_tokens": 3}}}])


def gpt_message(words, *annotations):
    content = [{"type": "output_text", "text": words, "annotations": list(annotations)}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "phase": "final_answer", "content": content}


GPT_THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"}
GPT_SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "tides", "sources": [{"type": "url", "url": PAGE["url"]}]},
}
GPT_CITED = gpt_message("High at noon.", {"type": "url_citation", "start_index": 0, "end_index": 13, **PAGE})


def chat(delta):
    return sse([{"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}])


def gemini(*parts, **candidate):
    return sse(
        [{"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP", **candidate}]}]
    )


GEMINI_SEARCH = {"toolCall": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB", "args": {}}, "thoughtSignature": SIGNATURE}
GEMINI_FOUND = {"toolResponse": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB", "response": {}}}
GEMINI_GROUNDING = {
    "webSearchQueries": ["tides"],
    "groundingChunks": [{"web": {"uri": PAGE["url"], "title": PAGE["title"]}}],
    "groundingSupports": [{"segment": {"endIndex": 13, "text": "High at noon."}, "groundingChunkIndices": [0]}],
}


def frame(payload, **headers):
    """One message of AWS's event stream."""
    fields = b""
    for name, value in headers.items():
        name, value = f":{name.replace('_', '-')}".encode(), value.encode()
        fields += bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(fields) + len(body), len(fields))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + fields + body
    return message + struct.pack(">I", zlib.crc32(message))


def bedrock(events):
    chunks = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"} for event in events]
    return b"".join(
        frame(it, event_type="chunk", content_type="application/json", message_type="event") for it in chunks
    )
