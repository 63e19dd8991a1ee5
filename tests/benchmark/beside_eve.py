#!/usr/bin/env python3
"""bench.py's workloads and checks on Vercel's eve, through its session API. `measure.sh OUT eve ...` calls this.

It can do `start`, `chat`, `tools` and `approval`. eve gates a tool and not an agent's use of it, so what the
`guarded` agent would call as `record` is `guarded_record` here.
"""

import json
import time
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

import bench
from bench import Json, Reply, Target, Wrong, expect


@dataclass
class Session:
    path: str = "/eve/v1/session"  # the first message makes the session, and adds its id
    lines_read: int = 0
    open_approval: str | None = None


def message_in(event: Json) -> tuple[str, str] | None:
    """The type and text of the message that an event stands for."""
    match event["type"], event["data"]:
        case "delivery.consumed", {"parts": [part]}:
            return "human", part["text"].replace("guarded_record", "record")
        case "call.requested", _:
            return "ai", ""
        case "call.settled", data:
            return "tool", data.get("output", data["outcome"])
        case "content.completed", data:
            return "ai", data["value"]
    return None


@dataclass
class Eve(Target):
    sessions: dict[str, Session] = field(default_factory=dict)

    async def new_thread(self) -> str:
        self.sessions[thread := uuid.uuid4().hex] = Session()
        return thread

    async def send(self, session: Session, body: Json, agent: str) -> None:
        if "input" in body:
            text = body["input"]["messages"][0]["content"]
            body = {"message": text.replace('"record"', '"guarded_record"') if agent == "guarded" else text}
        else:
            body = {"answers": [{"interactionId": session.open_approval, "optionId": "approve"}]}
        session.path = "/eve/v1/session/" + (await self.server.json("POST", session.path, body))["sessionId"]

    async def lines(self, session: Session, query: str) -> AsyncGenerator[list[Json], None]:
        """The events in each line of a session's stream."""
        pending = b""
        async with aclosing(self.server.chunks("GET", f"{session.path}/stream?{query}")) as chunks:
            async for chunk in chunks:
                *lines, pending = (pending + chunk).split(b"\n")
                for line in map(json.loads, filter(None, lines)):
                    if "$eve" not in line:
                        yield line.get("facts") or [line["progress"]]

    async def run(self, thread: str, body: Json, agent: str = "basic", tokens: bool = True) -> Reply:
        reply, session = Reply(), self.sessions[thread]
        await self.send(session, body, agent)
        async with aclosing(self.lines(session, f"startIndex={session.lines_read}")) as lines:
            async for events in lines:
                session.lines_read += 1
                for event in events:
                    if message := message_in(event):
                        reply.updates.append({"model": {"messages": [{"type": message[0], "content": message[1]}]}})
                    elif event["type"] == "content.delta":
                        reply.pieces.append((time.time(), event["data"]["delta"]))
                    elif event["type"] == "interaction.opened":
                        session.open_approval = event["data"]["interactionId"]
                        reply.updates.append({"__interrupt__": True})
                    elif event["type"] == "delivery.settled":
                        return reply
        raise Wrong("the stream ended early")

    async def check_state(self, thread: str, wanted: list[tuple[str, str]]) -> None:
        events = [event async for line in self.lines(self.sessions[thread], "follow=false") for event in line]
        outcomes = [event["data"]["outcome"] for event in events if event["type"] == "turn.settled"]
        expect("stored turns", outcomes, ["completed"])
        expect("stored messages", list(filter(None, map(message_in, events))), wanted)


if __name__ == "__main__":
    bench.main(partial(bench.run_workloads, target_type=Eve))
