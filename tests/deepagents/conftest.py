"""A project in a folder of its own, the scripted model, and servers. The interpreter is the one that runs the tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import httpx
import pytest

sys.dont_write_bytecode = True

HERE = Path(__file__).resolve().parent
BINARY = os.path.abspath(os.environ["HARNESSD_BIN"])


def script(*steps):
    """A message that steers the scripted model. Its first word has the tag under which the requests are kept."""
    return f"@script:{uuid.uuid4().hex} {json.dumps(steps)}"


def call(name, /, **args):
    return {"calls": [{"name": name, "args": args}]}


class Model:
    def __init__(self, url):
        self.url = url

    def requests(self, script):
        tag = script.split()[0].removeprefix("@script:")
        return [it["body"] for it in httpx.get(f"{self.url}/requests", params={"tag": tag}, trust_env=False).json()]


@pytest.fixture(scope="session")
def model():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, HERE.parent / "acceptance" / "scripted_model.py", "--port", str(port)]
    with subprocess.Popen(command) as process:
        while True:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                break
            except OSError:
                assert process.poll() is None
                time.sleep(0.02)
        yield Model(f"http://127.0.0.1:{port}")
        process.terminate()


class Project:
    def __init__(self, folder, model):
        self.folder, self.servers = folder, []
        folder.mkdir()
        # Nothing of this machine's, and both providers are the scripted model.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": "anthropic-key-0000",
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": "openai-key-0000",
        }

    def copy(self, example):
        shutil.copytree(HERE / "agents" / example, self.folder, dirs_exist_ok=True)
        return self

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def run(self, *command, status=0):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def harnessd(self, *args, status=0):
        return self.run(BINARY, *args, status=status)

    def imported(self, source, out="moved", status=0):
        return self.harnessd("import", source, "--out", out, "--python", sys.executable, status=status)

    def serve(self, config):
        """From another working folder than the import's, which the config must not depend on."""
        elsewhere = self.folder.with_name(uuid.uuid4().hex)
        elsewhere.mkdir()
        command = [BINARY, "serve", "--config", self.folder / config, "--listen", "127.0.0.1:0"]
        server = subprocess.Popen(command, cwd=elsewhere, env=self.env, stdout=subprocess.PIPE, text=True)
        self.servers.append(server)
        return httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=120, trust_env=False)

    def stop(self):
        while self.servers:
            server = self.servers.pop()
            server.terminate()
            server.communicate()


@pytest.fixture
def new_project(tmp_path, model):
    projects = []

    def new():
        projects.append(Project(tmp_path / f"project{len(projects)}", model))
        return projects[-1]

    yield new
    for project in projects:
        project.stop()


@pytest.fixture
def project(new_project):
    return new_project()


def converse(server, agent, message, **request):
    """Runs an agent to its end, approving all that it asks. Gives its values, and the calls that were approved."""
    thread = server.post("/threads", json={}).json()["thread_id"]
    body, approved = {"input": {"messages": [{"role": "user", "content": message}]}, **request}, []
    while True:
        values = server.post(f"/threads/{thread}/runs/wait", json={"assistant_id": agent, **body}).json()
        assert "messages" in values, values
        if "__interrupt__" not in values:
            return values, approved
        asked = values["__interrupt__"][0]["value"]["action_requests"]
        approved += [action["name"] for action in asked]
        body = {"command": {"resume": {"decisions": [{"type": "approve"}] * len(asked)}}}
