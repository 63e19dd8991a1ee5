"""One server for the suite, behind a proxy that can cut connections, with a scripted model and a tool that waits."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

sys.dont_write_bytecode = True

KEY = "the-key-of-this-suite"
PATIENCE = 60
AGENTS = {
    "basic": {"model": "mock:m", "description": "Pays bills.", "tools": ["pay", "ask_user"], "client_tools": True},
    "guarded": {"model": "mock:m", "tools": ["pay"], "interrupt_on": {"pay": True}},
}


def unique():
    return uuid.uuid4().hex


def script(*steps):
    """A user's message that decides the model's replies. See `scripted_model.py`."""
    return f"@script:{unique()} {json.dumps(steps)}"


def call(name, /, **args):
    return {"calls": [{"name": name, "args": args}]}


FAILURE = {"fail": {"status": 400, "times": 99}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_served(url):
    deadline = time.monotonic() + PATIENCE
    while True:
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False)
        assert time.monotonic() < deadline, f"nothing answers at {url}"
        time.sleep(0.02)


class Bank:
    """The tool `pay`, which counts its calls by `key`. One with `held` waits until it is released."""

    def __init__(self):
        self.paid = Counter()
        self.arrived, self.released = defaultdict(threading.Event), defaultdict(threading.Event)
        bank = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                args = json.loads(self.rfile.read(int(self.headers["content-length"])))
                key = args["key"]
                bank.paid[key] += 1
                if args.get("held"):
                    bank.arrived[key].set()
                    bank.released[key].wait(PATIENCE)
                with contextlib.suppress(ConnectionError):
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(f"paid {key}".encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def held_call(self):
        """A key, and a step that pays under it."""
        key = unique()
        self.arrived[key], self.released[key] = threading.Event(), threading.Event()
        return key, call("pay", key=key, held=True)

    def reached(self, key):
        assert self.arrived[key].wait(PATIENCE)


class Proxy:
    def __init__(self, port):
        self.listener, self.sockets = socket.create_server(("127.0.0.1", 0)), []
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port):
        while True:
            client = self.listener.accept()[0]
            server = socket.create_connection(("127.0.0.1", port))
            self.sockets += [client, server]
            for ends in [(client, server), (server, client)]:
                threading.Thread(target=self.relay, args=ends, daemon=True).start()

    @staticmethod
    def relay(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Drops every connection that is open."""
        sockets, self.sockets = self.sockets, []
        for one in sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


class Rig:
    """`url` is the proxy's, and `http` goes round it."""

    def __init__(self, port, model_url, bank, far_port):
        self.proxy, self.bank, self.model_url, self.far_port = Proxy(port), bank, model_url, far_port
        self.url = self.proxy.url
        headers = {"x-api-key": KEY}
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False)

    def cut_during(self, key):
        """Once the tool has a held call, drops the connections and lets it finish."""

        def cut():
            self.bank.reached(key)
            self.proxy.cut()
            self.bank.released[key].set()

        threading.Thread(target=cut, daemon=True).start()

    def approve(self, approval_id):
        """As an approver would, and waits for the run that goes on."""
        decided = self.http.post(f"/approvals/{approval_id}/resume", json={"decisions": [{"type": "approve"}]})
        decided = decided.raise_for_status().json()
        self.http.get(f"/threads/{decided['thread_id']}/runs/{decided['resumed_run_id']}/join").raise_for_status()

    def model_requests(self, text):
        tag = text.split()[0].removeprefix("@script:")
        return [it["body"] for it in httpx.get(f"{self.model_url}/requests?tag={tag}", trust_env=False).json()]


@contextlib.contextmanager
def running(command, url, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            wait_until_served(url)
            yield
        finally:
            process.kill()


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    folder, bank = tmp_path_factory.mktemp("server"), Bank()
    port, model_port, far_port = free_port(), free_port(), free_port()
    model_url = f"http://127.0.0.1:{model_port}"
    far = {"name": "far", "description": "Works.", "protocol": "a2a", "url": f"http://127.0.0.1:{far_port}"}
    pay = {"description": "Pay.", "parameters": {"type": "object"}}
    config = {
        "providers": {"mock": {"api": "openai-chat", "base_url": f"{model_url}/v1", "api_key": "test"}},
        "tools": {"pay": pay | {"http": {"url": f"http://127.0.0.1:{bank.server.server_port}"}}},
        "agents": AGENTS | {"boss": {"model": "mock:m", "async_subagents": [far]}},
    }
    (folder / "harnessd.yaml").write_text(json.dumps(config))
    model = [sys.executable, Path(__file__).parents[1] / "acceptance/scripted_model.py", "--port", str(model_port)]
    serve = [os.path.abspath(os.environ["HARNESSD_BIN"]), "serve", "--config", "harnessd.yaml"]
    serve += ["--listen", f"127.0.0.1:{port}", "--database-url", f"sqlite://{folder}/db.sqlite"]
    env = {"HARNESSD_ADMIN_KEY": KEY, "HARNESSD_LOG": "warn"}
    with running(model, model_url), running(serve, f"http://127.0.0.1:{port}/ok", cwd=folder, env=env):
        yield Rig(port, model_url, bank, far_port)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_proxy_of_the_machines(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
