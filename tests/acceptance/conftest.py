"""Fixtures and utilities for the black-box suite. README.md says how to run it.

Fixtures: `client` (sync SDK client), `http` (raw httpx client), `model`, `thread` (id of a new
thread), `script`, `server_url`, `model_url`. Functions are imported: `from conftest import call`.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import pytest
from langgraph_sdk import get_sync_client

sys.dont_write_bytecode = True

HERE = Path(__file__).resolve().parent
Json = dict[str, Any]


def unique(prefix: str = "u") -> str:
    """A name that no earlier test, or earlier run of the suite, has used."""
    return f"{prefix}{uuid.uuid4().hex[:16]}"


class Script(str):
    """The text of a user message that steers the scripted model."""

    tag: str

    @property
    def input(self) -> Json:
        """A run's `input` with this text as its one message."""
        return user(self)


def script(*steps: Json) -> Script:
    """One step per model call; see scripted_model.py. A script may be a `task` description."""
    tag = unique("s")
    text = Script(f"@script:{tag} {json.dumps(steps)}")
    text.tag = tag
    return text


def user(text: str) -> Json:
    return {"messages": [{"role": "user", "content": str(text)}]}


def call(name: str, /, **args: Any) -> Json:
    """A step that calls one tool."""
    return {"calls": [{"name": name, "args": args}]}


def together(*steps: Json) -> Json:
    """A step that makes the calls of several steps in one model reply."""
    return {"calls": [one for step in steps for one in step["calls"]]}


def text_of(message: Json) -> str:
    """A message's text, whether its content is a string or a list of blocks."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(block if isinstance(block, str) else block.get("text", "") for block in content)


def eventually(check: Callable[[], Any], timeout: float = 20) -> Any:
    """Polls until `check` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.05)
    return result


@dataclass
class Frame:
    event: str
    data: Any
    id: str | None


def frames(lines: Iterable[str]) -> Iterator[Frame]:
    """Parses server-sent events from `response.iter_lines()`. An `id` is not carried forward."""
    fields: dict[str, list[str]] = {}
    for line in lines:
        if line:
            name, _, value = line.partition(":")
            fields.setdefault(name, []).append(value.removeprefix(" "))
            continue
        if "event" in fields or "data" in fields:
            data = "\n".join(fields.get("data", []))
            event, id_ = fields.get("event", ["message"])[-1], fields.get("id", [None])[-1]
            yield Frame(event, json.loads(data) if data else None, id_)
        fields = {}


class Model:
    """What the scripted model and its tools have received."""

    def __init__(self, url: str):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=30, trust_env=False)

    def requests(self, tag: str | Script) -> list[Json]:
        """[{api, step, status, body}] for a script or its tag."""
        return self.http.get("/requests", params={"tag": getattr(tag, "tag", tag)}).raise_for_status().json()

    def ledger(self, key: str) -> list[Json]:
        """[{args, idempotency_key}], one entry per execution of `record` with this key."""
        return self.http.get("/ledger", params={"key": key}).raise_for_status().json()


def pick_port(offset: int) -> int:
    if base := os.environ.get("PORT_BASE"):
        return int(base) + offset
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command: list[str], ready_url: str, env: dict[str, str] | None = None) -> Iterator[subprocess.Popen]:
    """Runs a server in a temporary working directory until the block ends."""
    with tempfile.TemporaryDirectory(prefix="acceptance-") as folder:
        log = Path(folder, "output.log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=folder, env={**os.environ, **(env or {})}, stdout=output, stderr=subprocess.STDOUT
            )
        try:
            deadline = time.monotonic() + 90
            while True:
                with contextlib.suppress(httpx.TransportError):
                    if httpx.get(ready_url, timeout=2, trust_env=False).status_code == 200:
                        break
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.exit(f"{command[0]} did not come up:\n{log.read_text(errors='replace')[-4000:]}", 1)
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            if keep := os.environ.get("SERVER_LOG"):
                with open(keep, "ab") as kept:
                    kept.write(log.read_bytes())


@pytest.fixture(scope="session")
def model_url() -> Iterator[str]:
    if os.environ.get("SERVER_URL") and os.environ.get("MODEL_URL"):
        yield os.environ["MODEL_URL"].rstrip("/")
        return
    if os.environ.get("SERVER_URL") or not os.environ.get("HARNESSD_BIN"):
        pytest.exit("set HARNESSD_BIN, or both SERVER_URL and MODEL_URL", 2)
    port = pick_port(0)
    url = f"http://127.0.0.1:{port}"
    with running([sys.executable, str(HERE / "scripted_model.py"), "--port", str(port)], f"{url}/requests"):
        yield url


@pytest.fixture(scope="session")
def server_url(model_url: str) -> Iterator[str]:
    if given := os.environ.get("SERVER_URL"):
        yield given.rstrip("/")
        return
    binary = os.path.abspath(shutil.which(os.environ["HARNESSD_BIN"]) or os.environ["HARNESSD_BIN"])
    address = f"127.0.0.1:{pick_port(1)}"
    with tempfile.TemporaryDirectory(prefix="acceptance-db-") as folder:
        database = os.environ.get("DATABASE_URL") or f"sqlite://{folder}/harnessd.db"
        command = [
            binary,
            "serve",
            "--config",
            str(HERE / "harnessd.yaml"),
            "--listen",
            address,
            "--database-url",
            database,
        ]
        with running(command, f"http://{address}/ok", {"MODEL_URL": model_url}):
            yield f"http://{address}"


@pytest.fixture(scope="session")
def client(server_url: str):
    with get_sync_client(url=server_url, api_key=None, timeout=60) as sdk:
        yield sdk


@pytest.fixture(scope="session")
def http(server_url: str) -> Iterator[httpx.Client]:
    with httpx.Client(base_url=server_url, timeout=60, trust_env=False) as raw:
        yield raw


@pytest.fixture(scope="session")
def model(model_url: str) -> Iterator[Model]:
    inspector = Model(model_url)
    with inspector.http:
        yield inspector


@pytest.fixture
def thread(client) -> str:
    return client.threads.create()["thread_id"]


@pytest.fixture(name="script")
def script_fixture() -> Callable[..., Script]:
    return script
