#!/usr/bin/env python3
"""The noisy user of neighbour.py: noise.py URL HUNG_URL [KIND...]

Each kind sets up what it needs, and then repeats a costly request, within the documented limits. It prints
"ready" once all are set up. At SIGTERM it prints the statuses that each kind got.
"""

import asyncio
import json
import random
import signal
import socket
import sys
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from bench import Http, Json, call, script

NAMESPACE = "memories"
LINE = "lorem ipsum dolor\n"
NINE_MB, FIVE_MB = LINE * 500_000, LINE * 280_000

Noise = Callable[[], Awaitable[object]]


def key_of(name: str) -> str:
    return f"the-benchmark-key-of-{name}"


@dataclass
class User:
    url: str
    name: str
    hung_url: str = ""
    statuses: Counter[str] = field(default_factory=Counter)

    async def json(self, method: str, path: str, body: Any = None) -> Any:
        chunks = Http(self.url).chunks(method, path, body, {"x-api-key": key_of(self.name)})
        return json.loads(b"".join([chunk async for chunk in chunks]) or "null")

    async def new_thread(self, **body: Any) -> str:
        return "/threads/" + (await self.json("POST", "/threads", body))["thread_id"]

    async def open(self, method: str, path: str, body: bytes = b"", *, small_buffer: bool = False) -> socket.socket:
        """Sends a request, and reads none of its reply."""
        loop, address, connection = asyncio.get_running_loop(), urlsplit(self.url), socket.socket()
        connection.setblocking(False)
        if small_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await loop.sock_connect(connection, (address.hostname, address.port))
        fields = f"host: {address.netloc}\r\nx-api-key: {key_of(self.name)}\r\ncontent-length: {len(body)}\r\n"
        await loop.sock_sendall(connection, f"{method} {path} HTTP/1.1\r\n{fields}connection: close\r\n\r\n".encode())
        await loop.sock_sendall(connection, body)
        return connection

    async def drain(self, method: str, path: str, body: bytes = b"") -> None:
        """Sends a request, reads its reply as fast as it comes, and counts its status."""
        loop, scrap = asyncio.get_running_loop(), bytearray(1 << 20)
        with await self.open(method, path, body) as connection:
            self.statuses[(await loop.sock_recv(connection, 12))[9:].decode() or "cut"] += 1
            while await loop.sock_recv_into(connection, scrap):
                pass

    async def stall(self, count: int, method: str, path: str, body: bytes = b"") -> None:
        """Opens requests whose replies are not read for 20 seconds."""
        connections = [await self.open(method, path, body, small_buffer=True) for _ in range(count)]
        self.statuses["unread"] += count
        await asyncio.sleep(20)
        for connection in connections:
            connection.close()


def encoded(body: Any) -> bytes:
    return json.dumps(body).encode()


def run(*steps: Json, files: dict[str, str] | None = None, **more: Any) -> Json:
    return {"assistant_id": "noisy", "input": {"messages": script(*steps), "files": files or {}}, **more}


def calls(name: str, count: int = 1, **args: Any) -> Json:
    return {"calls": [call(name, **args)] * count}


def several(count: int, noise: Noise) -> Noise:
    return lambda: asyncio.gather(*(noise() for _ in range(count)))


def small_edits(**more: Any) -> Json:
    edits = (calls("edit_file", file_path="/a", old_string=f"<{n}>", new_string=f"<{n + 1}>") for n in range(400))
    return run(*edits, files={"/a": "<0>\n" + FIVE_MB}, **more)


async def history(user: User) -> Noise:
    """A thousand checkpoints of a thread with a 9 MB file."""
    thread, steps = await user.new_thread(), calls("blob", size=200) | {"repeat": 200}
    await user.drain("POST", f"{thread}/runs/wait", encoded(run(steps, files={"/a": NINE_MB})))
    return several(4, lambda: user.drain("GET", f"{thread}/history?limit=1000"))


async def thread_search(user: User) -> Noise:
    """All of 130 threads of 9 MB, whole and with a thousand paths to extract."""
    thread = await user.new_thread(metadata={"large": True})
    await user.drain("POST", f"{thread}/state", encoded({"values": {"files": {"/a": NINE_MB}}}))
    for _ in range(129):
        await user.drain("POST", f"{thread}/copy")
    search = {"limit": 1000, "metadata": {"large": True}}
    bodies = [encoded(search), encoded(search | {"extract": {str(n): "values.files" for n in range(1000)}})]
    return lambda: asyncio.gather(*(user.drain("POST", "/threads/search", body) for body in bodies))


async def items(user: User) -> Noise:
    """A search of 200 items of 5 MB, and a listing of them as a folder."""
    for number in range(200):
        item = {"namespace": [NAMESPACE], "key": f"/{number}", "value": {"content": FIVE_MB}}
        await user.drain("PUT", "/store/items", encoded(item))
    search, listing = encoded({"namespace_prefix": [], "limit": 1000}), encoded(run(calls("ls", path="/memories")))
    return lambda: asyncio.gather(
        user.drain("POST", "/store/items/search", search), user.drain("POST", "/runs/wait", listing)
    )


async def stalled_readers(user: User) -> Noise:
    """Streams of 400 small edits of a 5 MB file, which are not read."""
    body = encoded(small_edits())
    return lambda: user.stall(2, "POST", "/runs/stream", body)


async def rejoins(user: User) -> Noise:
    """200 readers that rejoin such a run from its start."""
    thread = await user.new_thread()
    made = await user.json("POST", f"{thread}/runs", small_edits(stream_resumable=True))
    await user.drain("GET", f"{thread}/runs/{made['run_id']}/join")
    return lambda: user.stall(200, "GET", f"{thread}/runs/{made['run_id']}/stream?last_event_id=-1")


async def many_calls(user: User) -> Noise:
    """One reply with 3,000 calls, and one with 100 whose results are 5 MB each."""
    bodies = [encoded(run(calls("blob", 3000, size=2000))), encoded(run(calls("blob", 100, size=5_000_000)))]
    return lambda: asyncio.gather(*(user.drain("POST", "/runs/wait", body) for body in bodies))


async def grep(user: User) -> Noise:
    """A pattern that takes minutes on a 3 MB line."""
    text = "".join(random.Random(1).choices("ab", k=3_000_000))
    body = encoded(run(calls("grep", pattern="[ab]*a[ab]{3000}[cd]", regex=True), files={"/a": text}))
    return several(2, lambda: user.drain("POST", "/runs/wait", body))


async def many_messages(user: User) -> Noise:
    """State updates of 60,000 messages."""
    body = encoded({"values": {"messages": [{"role": "user", "content": "x"}] * 60_000}})

    async def update() -> None:
        await user.drain("POST", await user.new_thread() + "/state", body)

    return several(2, update)


async def metadata(user: User) -> Noise:
    """Ten searches at once by 10,000 keys of metadata, and runs on a thread that has those."""
    keys = {f"key{number}": number for number in range(10_000)}
    threads = [await user.new_thread(metadata=keys) for _ in range(20)]
    search = encoded({"metadata": keys, "select": ["thread_id"]})
    stream = encoded(run({"tokens": 200}, stream_mode="messages-tuple"))
    searches = several(10, lambda: user.drain("POST", "/threads/search", search))
    return lambda: asyncio.gather(searches(), user.drain("POST", f"{threads[0]}/runs/stream", stream))


async def idle_streams(user: User) -> Noise:
    """5,000 streams with nothing to say."""
    threads, subscription = [await user.new_thread() for _ in range(2000)], encoded({"channels": ["messages"]})
    connections = [await user.open("GET", f"{thread}/stream") for thread in threads]
    connections += [await user.open("GET", "/approvals/stream") for _ in range(1000)]
    for _ in range(2000):
        connections.append(await user.open("POST", f"/threads/{uuid.uuid4()}/stream/events", subscription))
    user.statuses["open"] = len(connections)
    return lambda: asyncio.sleep(3600, connections)


async def queue(user: User) -> Noise:
    """3,000 runs behind a busy thread, and 300 crons that add one each a second."""
    thread, small = await user.new_thread(), encoded(run())
    await user.drain("POST", f"{thread}/runs", encoded(run(after_seconds=3600)))
    for _ in range(3000):
        await user.drain("POST", f"{thread}/runs", small)

    async def add_crons() -> None:
        for _ in range(300):
            await user.drain("POST", f"{thread}/runs/crons", encoded(run(schedule="* * * * * *")))
        await asyncio.sleep(3600)

    return add_crons


async def backlog(user: User) -> Noise:
    """Batches of 400 runs that take a second each, and whose webhooks go to a receiver that hangs."""
    batch = encoded([run({"delay_ms": 1000, "text": "x"}, webhook=user.hung_url)] * 400)
    return lambda: asyncio.gather(user.drain("POST", "/runs/batch", batch), asyncio.sleep(15))


KINDS = {
    kind.__name__: kind
    for kind in (history, thread_search, items, rejoins, metadata, queue, idle_streams)
    + (stalled_readers, many_calls, grep, many_messages, backlog)
}


async def repeat(user: User, noise: Noise) -> None:
    while True:
        try:
            await noise()
        except OSError as error:
            user.statuses[type(error).__name__] += 1
        await asyncio.sleep(0.05)


async def main(url: str, hung_url: str, *names: str) -> None:
    users, stop = {name: User(url, "noisy", hung_url) for name in names or KINDS}, asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    noises = {name: await KINDS[name](user) for name, user in users.items()}
    tasks = [asyncio.create_task(repeat(users[name], noise)) for name, noise in noises.items()]
    print("ready", flush=True)
    await stop.wait()
    for (name, user), task in zip(users.items(), tasks, strict=True):
        print(f"  {name:16}", dict(user.statuses), repr(task.exception()) if task.done() else "")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
