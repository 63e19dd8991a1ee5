"""One server for each test, with one mock on loopback that stands for its provider and for every cloud service."""

import json
import os
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Rig:
    def __init__(self, folder):
        self.folder, self.server = folder, None
        # The model's requests and what it is to answer, and the same for the routes in `services`.
        self.requests, self.replies = [], []
        self.lookups, self.services = [], {}
        rig = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers.get("content-length", 0)))
                status, answer = rig.answer(Seen(self.command, self.path, headers, body))
                if not isinstance(answer, bytes):
                    answer = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
                self.send_response(status)
                self.send_header("content-length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_POST = do_PUT = answer

            def log_message(self, *_):
                pass

        self.mock = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.mock.server_port}"
        threading.Thread(target=self.mock.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, seen):
        if seen.path.startswith(("/model-server", "/openai")):
            self.requests.append(seen)
            reply = self.replies.pop(0)
            return reply if isinstance(reply, tuple) else (200, reply)
        self.lookups.append(seen)
        service = self.services.get(seen.path.partition("?")[0])
        return service(seen) if service else (404, {})

    def environment(self):
        """Nothing of this machine's, and every place where credentials are looked for is the mock."""
        return {
            "HOME": str(self.folder),
            "PATH": str(self.folder / "bin"),
            "HTTPS_PROXY": self.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
            "AZURE_AUTHORITY_HOST": self.url,
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": self.url,
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, model, *, provider=None, env=None, top=None, **agent):
        """The agent `a`. Its provider is at the mock, unless `provider` is False."""
        name = (model["name"] if isinstance(model, dict) else model).partition(":")[0]
        entry = {"base_url": f"{self.url}/model-server", "max_retries": 0, **(provider or {})}
        config = {"providers": {} if provider is False else {name: entry}, "agents": {"a": {"model": model, **agent}}}
        self.write("harnessd.yaml", json.dumps(config | (top or {})))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"127.0.0.1:{listener.getsockname()[1]}"
        command = [os.path.abspath(os.environ["HARNESSD_BIN"]), "serve", "--config", "harnessd.yaml"]
        command += ["--listen", address, "--database-url", f"sqlite://{self.folder}/db.sqlite"]
        self.log = self.folder / "server.log"
        with self.log.open("w") as log:
            env = self.environment() | (env or {})
            self.server = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        self.http = httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False)
        while True:
            try:
                self.thread = self.http.post("/threads", json={}).json()["thread_id"]
                return
            except httpx.TransportError:
                assert self.server.poll() is None, self.log.read_text()
                time.sleep(0.02)

    def run(self, content, *replies):
        """The thread's values after the model has given these replies, or the run's `__error__`."""
        self.replies = list(replies)
        body = {"assistant_id": "a", "input": {"messages": [{"role": "user", "content": content}]}}
        return self.http.post(f"/threads/{self.thread}/runs/wait", json=body).raise_for_status().json()

    def stop(self):
        if self.server:
            self.server.terminate()
            self.server.wait()
        self.mock.shutdown()
        self.mock.server_close()


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.stop()
