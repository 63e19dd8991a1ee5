#!/usr/bin/env python3
"""Measure what Python tools cost. `measure.sh OUT python` sets everything up and calls this.

    call    CPU for each step of a run whose tool is HTTP, a plain function or a LangChain tool. It is that of the
            server with its hosts, so the HTTP tool's own server is not counted
    start   from launch to the first finished run, with no Python tool, beside `--before`

Every result is checked.
"""

import argparse
import json
import shlex
import statistics
import sys
from pathlib import Path

import bench
from bench import Figures, Http, Results, Target, call, expect, says, script

STEPS, RUNS, ROUNDS, STARTS = 10, 20, 5, 51

CODE = """
from langchain.tools import ToolRuntime, tool

def plain(key: str) -> str:
    "Record a key."
    return f"recorded {key}"

langchain = tool(plain)

@tool
def with_runtime(key: str, runtime: ToolRuntime) -> str:
    "Record a key."
    return runtime.tool_call_id and f"recorded {key}"

@tool
def with_state(key: str, runtime: ToolRuntime) -> str:
    "Record a key."
    return f"recorded {runtime.state['messages'][-1].tool_calls[0]['args']['key']}"
"""

WITHOUT_PYTHON = """
providers:
  mock: {api: openai-chat, base_url: "${MODEL_URL}/v1", api_key: test}
agents:
  basic: {model: "mock:plain", tools: [TOOLS]}
tools:
  http:
    description: Record a key.
    parameters: {type: object, properties: {key: {type: string}}}
    http: {url: "${MODEL_URL}/tools/record"}
"""
KINDS = ("http", "plain", "langchain", "with_runtime", "with_state")


def serving(binary: str, config: Path, database: str, port: int) -> str:
    serve = [binary, "serve", "--config", str(config), "--database-url", database, "--listen", f"127.0.0.1:{port}"]
    return f"exec {shlex.join(serve)}"


async def cpu_per_step(target: Target, pid: int, tool: str) -> float:
    before = bench.cpu_ms([pid])
    for _ in range(RUNS):
        prompt = script({"calls": [call(tool, key="k")], "repeat": STEPS}, {"text": "done"})
        reply = await target.run(await target.new_thread(), says(prompt), tokens=False)
        expect(f"the results of {tool}", reply.updated("tool"), ["recorded k"] * STEPS)
    return (bench.cpu_ms([pid]) - before) / (RUNS * STEPS)


async def calls(options: argparse.Namespace, target: Target, folder: Path) -> Figures:
    (folder / "shop.py").write_text(CODE)
    entries = "".join(f"  {kind}: {{python: 'shop:{kind}'}}\n" for kind in KINDS[1:])
    interpreter = f"python: {{interpreter: {json.dumps(options.python)}}}\n"
    (folder / "python.yaml").write_text(WITHOUT_PYTHON.replace("TOOLS", ", ".join(KINDS)) + entries + interpreter)
    command = serving(options.binary, folder / "python.yaml", options.db_url, options.port)
    async with bench.launched(command, target) as (pid, launch):
        # The first rounds start the spare host, and are not counted.
        rounds = [{kind: await cpu_per_step(target, pid, kind) for kind in KINDS} for _ in range(2 + ROUNDS)][2:]
        figures = {f"{kind}_ms": statistics.median(costs[kind] for costs in rounds) for kind in KINDS}
        return figures | {"start_ms": launch["wall_ms"], "pss_mb": bench.pss_mb([pid])}


async def starts(options: argparse.Namespace, target: Target, folder: Path) -> Figures:
    (folder / "plain.yaml").write_text(WITHOUT_PYTHON.replace("TOOLS", "http"))
    binaries = {"now": options.binary} | ({"before": options.before} if options.before else {})
    times: dict[str, list[float]] = {name: [] for name in binaries}
    for _ in range(STARTS):
        for name, binary in binaries.items():
            command = serving(binary, folder / "plain.yaml", f"sqlite://{folder}/{name}.db", options.port)
            async with bench.launched(command, target) as (_, launch):
                times[name].append(launch["wall_ms"])
    return {f"{name}_p50_ms": statistics.median(taken) for name, taken in times.items()}


async def run_workloads(options: argparse.Namespace, results: Results, folder: Path) -> None:
    target = Target(Http(f"http://127.0.0.1:{options.port}"), Http(options.model_url))
    await results.attempt("call", calls(options, target, folder))
    await results.attempt("start", starts(options, target, folder))


def main() -> bool:
    parser = bench.rig_parser(__doc__)
    parser.add_argument("--before", help="an earlier binary, to compare the start with")
    parser.add_argument("--python", required=True, help="an interpreter that has langchain")
    return bench.run_in_folder(run_workloads, parser.parse_args(), limit_s=600)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
