#!/usr/bin/env python3
"""Measure what a durable workspace costs. `measure.sh OUT workspaces` sets everything up and calls this.

On Postgres and then on SQLite:
    change   a command that changes one file of a 20,000-file, 200 MB tree, beside the same in a plain workspace
    restore  the first command on a node with an empty disk, beside `tar -x` of that tree
    large    the server's peak memory for a snapshot, a download and a restore of a 1 GB file

Every command's output is checked.
"""

import argparse
import base64
import hashlib
import io
import os
import random
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tarfile
import time
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import bench
from bench import Http, Meter, Results, Target, call, expect, says, script

FILES, TREE_BYTES, LARGE_BYTES = 20_000, 200_000_000, 1_000_000_000
CHANGES, RESTORES = 30, 5
CHECKSUM = "find . -type f | LC_ALL=C sort | xargs cat | cksum"

CONFIG = """
providers:
  mock: {api: openai-chat, base_url: "${MODEL_URL}/v1", api_key: test}
x-sandbox: &sandbox {type: sandbox, root_dir: disk, timeout: 600, mounts: [{source: input, target: /input}]}
agents:
  basic: {model: "mock:plain"}
  plain: {model: "mock:plain", backend: *sandbox}
  durable: {model: "mock:plain", backend: {<<: *sandbox, durable: true}}
"""


def path_of(number: int) -> str:
    return f"package{number % 20}/module{number % 1000}/file{number}.txt"


def write_tree(archive: Path) -> None:
    """Many small files and a few large ones, of random base64, which hardly compresses."""
    rng = random.Random(1)
    weights = [rng.lognormvariate(0, 1) for _ in range(FILES)]
    scale = TREE_BYTES / sum(weights)
    with tarfile.open(archive, "w") as tar:
        for number in sorted(range(FILES), key=path_of):
            member = tarfile.TarInfo(path_of(number))
            member.size, member.mtime = round(weights[number] * scale), 1_700_000_000 + number
            tar.addfile(member, io.BytesIO(base64.b64encode(rng.randbytes(member.size))))


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@dataclass
class Rig:
    options: argparse.Namespace
    results: Results
    folder: Path
    engine: str

    @property
    def target(self) -> Target:
        return Target(Http(f"http://127.0.0.1:{self.options.port}"), Http(self.options.model_url))

    @asynccontextmanager
    async def node(self) -> AsyncIterator[int]:
        """A newly started server with an empty disk."""
        shutil.rmtree(self.folder / "disk", ignore_errors=True)
        os.sync()
        database = self.options.db_url if self.engine == "postgres" else f"sqlite://{self.folder}/db"
        serve = [self.options.binary, "serve", "--config", f"{self.folder}/harnessd.yaml", "--database-url", database]
        command = f"exec {shlex.join(serve)} --listen 127.0.0.1:{self.options.port}"
        async with bench.launched(command, self.target) as (pid, _):
            yield pid

    def stored_kb(self) -> float:
        """The size of all the database's tables and indexes."""
        if self.engine == "postgres":
            return Meter([], [], self.options.db_url).stored()["table_kb"]
        with closing(sqlite3.connect(f"file:{self.folder}/db?mode=ro", uri=True)) as database:
            used = "select (page_count - freelist_count) * page_size"
            query = f"{used} from pragma_page_count, pragma_freelist_count, pragma_page_size"
            return float(database.execute(query).fetchone()[0]) / 1000

    async def execute(self, thread: str, agent: str, command: str) -> tuple[float, str]:
        """The milliseconds that a run of one command took, and the command's output."""
        prompt = script({"calls": [call("execute", command=command)]}, {"text": "done"})
        began = time.monotonic()
        [result] = (await self.target.run(thread, says(prompt), agent, tokens=False)).updated("tool")
        took = 1000 * (time.monotonic() - began)
        output, _, status = result.rpartition("\n")
        expect(f"the end of `{command}`", status, "[exit code 0]")
        return took, output


async def tree(rig: Rig) -> None:
    figures, checksums = {}, set()
    async with rig.node():
        for agent in ("plain", "durable"):
            thread = await rig.target.new_thread()
            figures[f"{agent}_unpack_ms"], _ = await rig.execute(thread, agent, "tar -xf /input/tree.tar")
            os.sync()
            before = rig.stored_kb()
            commands = [f"echo more >> {path_of(n)}" for n in random.Random(2).sample(range(FILES), CHANGES)]
            times = [(await rig.execute(thread, agent, command))[0] for command in commands]
            figures[f"{agent}_p50_ms"], figures[f"{agent}_max_ms"] = statistics.median(times), max(times)
            figures[f"{agent}_stored_kb"] = (rig.stored_kb() - before) / CHANGES
            checksums.add((await rig.execute(thread, agent, CHECKSUM))[1])
    rig.results.report(f"{rig.engine} change", figures)

    restores, untars = [], []
    for _ in range(RESTORES):
        async with rig.node():
            restores.append((await rig.execute(thread, "durable", "true"))[0])
            checksums.add((await rig.execute(thread, "durable", CHECKSUM))[1])
        async with rig.node():
            (rig.folder / "disk").mkdir(exist_ok=True)
            began = time.monotonic()
            subprocess.run(["tar", "-xf", "../input/tree.tar"], cwd=rig.folder / "disk", check=True)
            untars.append(1000 * (time.monotonic() - began))
    expect("different checksums of the tree", len(checksums), 1)
    medians = {"restore_p50_ms": statistics.median(restores), "tar_p50_ms": statistics.median(untars)}
    rig.results.report(f"{rig.engine} restore", medians | {"restore_max_ms": max(restores)})


async def large(rig: Rig) -> None:
    figures = {}
    async with rig.node() as pid:
        thread = await rig.target.new_thread()
        make = f"head -c {LARGE_BYTES} /dev/urandom | tee large | sha256sum"
        figures["snapshot_ms"], digest = await rig.execute(thread, "durable", make)
        figures["snapshot_peak_mb"] = peak_mb(pid)
    async with rig.node() as pid:
        began = time.monotonic()
        with urllib.request.urlopen(f"{rig.target.server.url}/threads/{thread}/files/large") as reply:
            expect("the download", hashlib.file_digest(reply, "sha256").hexdigest(), digest.split()[0])
        figures["download_ms"], figures["download_peak_mb"] = 1000 * (time.monotonic() - began), peak_mb(pid)
    async with rig.node() as pid:
        figures["restore_ms"], _ = await rig.execute(thread, "durable", "true")
        figures["restore_peak_mb"] = peak_mb(pid)
        expect("the restored file", (await rig.execute(thread, "durable", "sha256sum < large"))[1], digest)
    rig.results.report(f"{rig.engine} large", figures)


async def run_workloads(options: argparse.Namespace, results: Results, folder: Path) -> None:
    (folder / "harnessd.yaml").write_text(CONFIG)
    (folder / "input").mkdir()
    write_tree(folder / "input" / "tree.tar")
    for engine in options.only:
        for workload in (tree, large):
            await results.attempt(f"{engine} {workload.__name__}", workload(Rig(options, results, folder, engine)))


def main() -> bool:
    parser = bench.rig_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=("postgres", "sqlite"), default=("postgres", "sqlite"))
    return bench.run_in_folder(run_workloads, parser.parse_args(), limit_s=1800)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
