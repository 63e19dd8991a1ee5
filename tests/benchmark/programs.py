#!/usr/bin/env python3
"""Measure what programs cost. `measure.sh OUT programs` sets everything up and calls this.

    start    a run whose one call is an empty program, beside one whose call is `ls`
    calls    500 calls of an HTTP tool, made by the model and by a program, in turn and together
    replay   the run that resumes a workflow which has 1,000 finished calls, warm and after a restart
    tokens   model calls and input tokens for a sum over 100 records

CPU is that of the server, its interpreters and Postgres. Every result is checked.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import bench
from bench import Figures, Http, Json, Meter, Results, Target, call, expect, says, script
from python_tools import serving

STARTS, CALLS, CALL_RUNS, REPLAYED, REPLAYS, RECORDS, RECORD_CHARS = 200, 500, 5, 1_000, 5, 100, 500

CONFIG = """
providers:
  mock: {api: openai-chat, base_url: "${MODEL_URL}/v1", api_key: test}
tools:
  record:
    description: Record a key.
    parameters: {type: object, properties: {key: {type: string}}}
    http: {url: "${MODEL_URL}/tools/record"}
  blob:
    description: Get a record.
    parameters: {type: object, properties: {size: {type: integer}}}
    http: {url: "${MODEL_URL}/tools/blob"}
agents:
  basic: {model: "mock:plain", tools: [record, blob]}
  coder: {model: "mock:plain", tools: [record, blob], middleware: [{interpreter: {tools: [record, blob]}}]}
  flow: {program: {file: flow.js}, tools: [record, ask_user]}
"""

FLOW = f"""export default async ({{ text }}) => {{
  for (let n = 0; n < {REPLAYED}; n++) await tools.record({{ key: text }});
  return tools.ask_user({{ question: "Done?" }});
}}"""

DONE = {"text": "done"}


def evaluates(code: str) -> Json:
    return {"calls": [call("eval", code=code)]}


async def start(target: Target, meter: Meter) -> Figures:
    figures: Figures = {}
    for name, step, result in (("ls", {"calls": [call("ls", path="/")]}, None), ("eval", evaluates("6 * 7"), "42")):
        times = []
        async with meter.measure(STARTS) as used:
            for _ in range(STARTS):
                thread, began = await target.new_thread(), time.monotonic()
                [got] = (await target.run(thread, says(script(step, DONE)), "coder", tokens=False)).updated("tool")
                times.append(1000 * (time.monotonic() - began))
                expect(f"the result of {name}", got, result or got)
        figures |= {f"{name}_p50_ms": statistics.median(times), f"{name}_cpu_ms": used["cpu_ms"]}
    return figures


def ways_to_call(key: str) -> dict[str, tuple[str, Json]]:
    one, inner = call("record", key=key), f"tools.record({{ key: '{key}' }})"
    return {
        "direct_in_turn": ("basic", {"calls": [one], "repeat": CALLS}),
        "inner_in_turn": ("coder", evaluates(f"for (let n = 0; n < {CALLS}; n++) await {inner}; 0")),
        "direct_together": ("basic", {"calls": [one] * CALLS}),
        "inner_together": ("coder", evaluates(f"await Promise.all(Array({CALLS}).fill().map(() => {inner})); 0")),
    }


async def calls(target: Target, meter: Meter, way: str) -> Figures:
    threads = [await target.new_thread() for _ in range(CALL_RUNS)]
    async with meter.measure(CALLS * CALL_RUNS) as used:
        for thread in threads:
            agent, step = ways_to_call(thread)[way]
            await target.run(thread, says(script(step, DONE)), agent, tokens=False)
    await target.check_ledger(threads, times=CALLS)
    return {name: used[name] for name in ("cpu_ms", "table_kb", "wal_kb")}


async def pause_workflows(target: Target) -> list[str]:
    threads = [await target.new_thread() for _ in range(REPLAYS)]
    for thread in threads:
        await target.run(thread, says(thread), "flow", tokens=False)
    return threads


async def resume(target: Target, threads: list[str]) -> Figures:
    times = []
    for thread in threads:
        began = time.monotonic()
        reply = await target.run(thread, {"command": {"resume": "yes"}}, "flow", tokens=False)
        times.append(1000 * (time.monotonic() - began))
        expect("the workflow's answer", reply.updated("ai"), ["yes"])
    await target.check_ledger(threads, times=REPLAYED)
    return {"p50_ms": statistics.median(times), "slowest_ms": max(times)}


async def tokens(target: Target) -> Figures:
    get = call("blob", size=RECORD_CHARS)
    code = f"""const get = () => tools.blob({{ size: {RECORD_CHARS} }});
const records = await Promise.all(Array({RECORDS}).fill().map(get));
records.reduce((sum, record) => sum + record.length, 0)"""
    ways = {
        "in_turn": ("basic", {"calls": [get], "repeat": RECORDS}),
        "together": ("basic", {"calls": [get] * RECORDS}),
        "program": ("coder", evaluates(code)),
    }
    figures: Figures = {}
    for way, (agent, step) in ways.items():
        thread = await target.new_thread()
        results = (await target.run(thread, says(script(step, DONE)), agent, tokens=False)).updated("tool")
        expect("the sum", int(results[0]) if way == "program" else sum(map(len, results)), RECORDS * RECORD_CHARS)
        [run] = await target.server.json("GET", f"/threads/{thread}/runs")
        total = (await target.server.json("GET", f"/threads/{thread}/runs/{run['run_id']}/usage"))["total"]
        figures |= {f"{way}_model_calls": total["model_calls"], f"{way}_input_tokens": total["input_tokens"]}
    return figures


async def run_workloads(options: argparse.Namespace, results: Results, folder: Path) -> None:
    (folder / "harnessd.yaml").write_text(CONFIG)
    (folder / "flow.js").write_text(FLOW)
    target = Target(Http(f"http://127.0.0.1:{options.port}"), Http(options.model_url))
    command = serving(options.binary, folder / "harnessd.yaml", options.db_url, options.port)
    async with bench.launched(command, target) as (pid, _):
        meter = Meter([pid], [options.db_pid], options.db_url)
        await results.attempt("start", start(target, meter))
        for way in ways_to_call(""):
            await results.attempt(way, calls(target, meter, way))
        await results.attempt("tokens", tokens(target))
        await results.attempt("replay_warm", resume(target, await pause_workflows(target)))
        paused = await pause_workflows(target)
    async with bench.launched(command, target):
        await results.attempt("replay_cold", resume(target, paused))


def main() -> bool:
    parser = bench.rig_parser(__doc__)
    return bench.run_in_folder(run_workloads, parser.parse_args(), limit_s=600)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
