#!/usr/bin/env python3
"""Measure what one user can cost another. `measure.sh OUT neighbour` sets everything up and calls this.

A quiet user takes a turn every 50 ms, against a model that answers at once, so a turn's time is all the
server's. That is measured alone, and then beside a user who does everything in noise.py at once. The
server has its default limits, and is killed if its resident memory passes the cap.

Both users and their models stand for other machines. So the noisy ones get only the time that nothing else wants,
and the quiet ones, which keep the time, do not wait for a core. The server and Postgres have their usual priority.
"""

import argparse
import asyncio
import hashlib
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import bench
import noise
from bench import Figures, Json, Results, expect
from noise import User

PAUSE_S, TURNS_PER_THREAD, MOST_SLOWDOWN = 0.05, 10, 3
HERE = Path(__file__).parent


def config(quiet_model: str, noisy_model: str, hung_url: str) -> Json:
    def provider(url: str) -> Json:
        return {"api": "openai-chat", "base_url": f"{url}/v1", "api_key": "test"}

    def key(name: str) -> Json:
        return {"identity": name, "digest": "sha256:" + hashlib.sha256(noise.key_of(name).encode()).hexdigest()}

    blob = {"description": "Text.", "parameters": {"type": "object"}, "http": {"url": f"{noisy_model}/tools/blob"}}
    memories = {"routes": {"/memories/": {"type": "store", "namespace": [noise.NAMESPACE]}}}
    return {
        "providers": {"quiet": provider(quiet_model), "noisy": provider(noisy_model)},
        "auth": {"keys": [key("quiet"), key("noisy")]},
        "webhooks": {"allow": [hung_url], "secret": "unused"},
        "tools": {"blob": blob | {"idempotent": True}},
        "agents": {
            "quiet": {"model": "quiet:plain"},
            "noisy": {"model": "noisy:plain", "tools": ["blob"], "backend": memories},
        },
    }


async def take_turns(user: User, seconds: float) -> Figures:
    times: list[float] = []
    end, thread = time.time() + seconds, ""
    while time.time() < end:
        if len(times) % TURNS_PER_THREAD == 0:
            thread = await user.new_thread()
        began = time.perf_counter()
        values = await user.json("POST", f"{thread}/runs/wait", {"assistant_id": "quiet", **bench.says("Hello")})
        times.append(time.perf_counter() - began)
        expect("the reply", values["messages"][-1]["content"], "ok")
        await asyncio.sleep(PAUSE_S)
    return bench.percentiles("turn", times) | {"turn_most_ms": 1000 * max(times), "turns": len(times)}


def peak_mb(pid: int) -> float:
    """Zero once the process has ended."""
    path = Path(f"/proc/{pid}/status")
    status = path.read_text() if path.exists() else ""
    return int(status.split("VmHWM:")[1].split()[0]) / 1024 if "VmHWM:" in status else 0


async def enforce_cap(server: asyncio.subprocess.Process, cap_mb: int) -> None:
    while peak_mb(server.pid) <= cap_mb:
        await asyncio.sleep(0.05)
    print(f"The server passed {cap_mb} MiB, and is killed.", flush=True)
    server.kill()


def recycle_log_files(db_url: str) -> None:
    """A Postgres that has run for a while reuses the files of its log. A new one stops all commits to make each."""
    fill = ["SELECT pg_logical_emit_message(false, '', '')", "SELECT pg_switch_wal()"] * 48
    statements = ["ALTER SYSTEM SET min_wal_size = '1GB'", "SELECT pg_reload_conf()", *fill, "CHECKPOINT"]
    subprocess.run(["psql", db_url, *(f"--command={text}" for text in statements)], check=True, capture_output=True)


def run_at_once(pid: int) -> None:
    try:
        os.sched_setscheduler(pid, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
    except PermissionError:
        print("Without CAP_SYS_NICE, the times include the quiet user's own waits for a core.", flush=True)


def run_when_idle() -> None:
    """Where Linux shares time by session, a low priority alone would still spend the share of the server's."""
    os.setsid()
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    if (session := Path("/proc/self/autogroup")).exists():
        session.write_text("19")


async def measure(options: argparse.Namespace, results: Results, children: list[asyncio.subprocess.Process]) -> bool:
    async def spawn(*command: object, setup: Callable[[], object]) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        children.append(await asyncio.create_subprocess_exec(*map(str, command), stdout=pipe, preexec_fn=setup))
        return children[-1]

    recycle_log_files(options.db_url)
    run_at_once(os.getpid())
    run_at_once(options.model_pid)
    port, model_port = options.port
    # It never accepts, so whatever is sent to it waits.
    hung = socket.create_server(("127.0.0.1", 0), backlog=1024)
    url, hung_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{hung.getsockname()[1]}"
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config(options.model_url, f"http://127.0.0.1:{model_port}", hung_url), file)
        file.flush()
        model = HERE.parent / "acceptance/scripted_model.py"
        await spawn(sys.executable, model, "--port", model_port, "--no-log", setup=run_when_idle)
        where = ("--listen", f"127.0.0.1:{port}", "--database-url", options.db_url)
        server = await spawn(options.binary, "serve", "--config", file.name, *where, setup=os.setsid)
        await server.stdout.readline()
    cap = asyncio.create_task(enforce_cap(server, options.cap_mb))

    quiet = User(url, "quiet")
    await take_turns(quiet, 2)
    usual = await take_turns(quiet, options.seconds)
    results.report("alone", usual | {"peak_mb": peak_mb(server.pid)})

    noisy = await spawn(sys.executable, HERE / "noise.py", url, hung_url, *options.only, setup=run_when_idle)
    expect("the noisy user", await noisy.stdout.readline(), b"ready\n")
    disturbed = await take_turns(quiet, options.seconds)
    slowdown = disturbed["turn_p99_ms"] / usual["turn_p99_ms"]
    results.report("beside noise", disturbed | {"peak_mb": peak_mb(server.pid), "p99_slowdown": slowdown})
    noisy.terminate()
    print((await noisy.communicate())[0].decode(), end="")
    cap.cancel()
    return slowdown <= MOST_SLOWDOWN


async def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("--binary", "--model-url", "--db-url", "--db-pid", "--json"):
        parser.add_argument(name, required=True)
    parser.add_argument("--model-pid", type=int, required=True)
    parser.add_argument("--port", type=int, nargs=2, required=True, help="for the server, and the noisy user's model")
    parser.add_argument("--seconds", type=float, default=60, help="of each of the two measurements")
    parser.add_argument("--cap-mb", type=int, default=1024)
    parser.add_argument("--only", nargs="*", default=[], choices=noise.KINDS, help="these kinds of noise")
    options, results, children = parser.parse_args(), Results(limit_s=0), []
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        return await measure(options, results, children)
    finally:
        Path(options.json).write_text(json.dumps(results.figures, indent=2))
        for child in reversed(children):
            if child.returncode is None:
                child.kill()
            await child.wait()


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else 1)
