#!/usr/bin/env python3
"""Measure how harnessd's costs grow. `measure.sh OUT growth` sets everything up and calls this.

Each workload gets a newly started server:
    turns    one thread of 2,000 turns: a turn at 200 and at 2,000, warm and just after a restart
    edits    200 one-line edits of a 1 MB file, a run each
    waiting  5,000 runs at once, all waiting for a slow model
    rate     64 clients that each start a run when their last one ends, on one node and on two
    soak     mixed runs at a steady pace for 20 minutes, with memory taken every minute
    paused   100,000 threads that wait for an approval; then memory and CPU per idle second
    sleeping 100,000 threads that sleep, measured likewise; then 1,000 more whose timers fall due together

The figures are those of bench.py, and every run is checked as it is there.
"""

import argparse
import asyncio
import itertools
import resource
import signal
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import bench
from bench import Figures, Http, Meter, Results, Target, call, expect, says, script

TURN_MARKS, WARM_TURNS = (200, 2000), 20
EDITS, FILE_LINES, LINE_BYTES = 200, 12_500, 80
WAITING_RUNS, MODEL_DELAY_S = 5000, 45
CLIENTS, RATE_S = 64, 15
SOAK_CLIENTS, SOAK_PAUSE_S = 8, 0.15
PAUSED_THREADS = 100_000
IDLE_S = 60  # Long enough to take in several of the sweeps for expired data.
TIMERS, TIMER_LEAD_S, WEEK_S = 1000, 30, 7 * 24 * 3600


@dataclass
class Rig:
    options: argparse.Namespace
    results: Results

    @asynccontextmanager
    async def nodes(self, count: int = 1) -> AsyncIterator[tuple[Meter, list[Target]]]:
        ports = self.options.port[:count]
        targets = [Target(Http(f"http://127.0.0.1:{port}"), Http(self.options.model_url)) for port in ports]
        async with AsyncExitStack() as stack:
            pids = []
            for port, target in zip(ports, targets, strict=True):
                pid, _ = await stack.enter_async_context(bench.launched(f"PORT={port}; {self.options.start}", target))
                pids.append(pid)
            await asyncio.sleep(bench.SETTLE_S)
            yield Meter(pids, [self.options.db_pid], self.options.db_url), targets

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.options.scale))


async def in_parallel(clients: int, count: int, job: Callable[[int], Awaitable[None]]) -> None:
    numbers = iter(range(count))

    async def client() -> None:
        for number in numbers:
            await job(number)

    await asyncio.gather(*(client() for _ in range(clients)))


async def turns(rig: Rig) -> None:
    thread, done = "", 0

    async def turn(target: Target) -> float:
        prompt = script({"calls": [call("blob", size=bench.LONG_BLOB)]}, {"text": "done"})
        reply = await target.run(thread, says(prompt), tokens=False)
        expect("replies", reply.updated("ai"), ["", "done"])
        return time.time() - reply.asked

    async def measured(name: str, meter: Meter, target: Target, count: int) -> None:
        async with meter.measure(count) as figures:
            walls = [await turn(target) for _ in range(count)]
        stored = meter.stored()["table_kb"] - empty
        rig.results.report(name, figures | {"thread_table_kb": stored} | bench.percentiles("wall", walls))

    for mark in TURN_MARKS:
        async with rig.nodes() as (meter, [target]):
            if not thread:
                thread, empty = await target.new_thread(), meter.stored()["table_kb"]
            for _ in range(mark - WARM_TURNS - done):
                await turn(target)
            await measured(f"warm@{mark}", meter, target, WARM_TURNS)
        async with rig.nodes() as (meter, [target]):
            await measured(f"cold@{mark}", meter, target, 1)
        done = mark + 1


async def edits(rig: Rig) -> None:
    filler = (uuid.uuid4().hex * 3 for _ in itertools.count())
    lines = [f"line {number}: {next(filler)}"[: LINE_BYTES - 1] + "\n" for number in range(FILE_LINES)]
    async with rig.nodes() as (meter, [target]):
        thread = await target.new_thread()
        file = {"content": "".join(lines), "encoding": "utf-8"}
        await target.run(thread, {"input": {"messages": "Hello", "files": {"/big.txt": file}}}, tokens=False)
        async with meter.measure(EDITS) as figures:
            for number in range(0, FILE_LINES, FILE_LINES // EDITS)[:EDITS]:
                old, new = f"line {number}:", f"edited {number}:"
                edit = call("edit_file", file_path="/big.txt", old_string=old, new_string=new)
                await target.run(thread, says(script({"calls": [edit]}, {"text": "done"})))
                lines[number] = lines[number].replace(old, new)
        state = await target.server.json("GET", f"/threads/{thread}/state")
        expect("the file is as edited", state["values"]["files"]["/big.txt"]["content"] == "".join(lines), True)
        rig.results.report("edits", figures)


async def waiting(rig: Rig) -> None:
    count, runs = rig.scaled(WAITING_RUNS), []
    async with rig.nodes() as (meter, [target]):

        async def start(_: int) -> None:
            thread = await target.new_thread()
            body = {"assistant_id": "basic", **says(script({"text": "done", "delay_ms": 1000 * MODEL_DELAY_S}))}
            runs.append((thread, (await target.server.json("POST", f"/threads/{thread}/runs", body))["run_id"]))

        before = bench.pss_mb(meter.server_pids)
        await in_parallel(16, count, start)
        figures = await bench.idle(meter)
        expect("runs in progress", int(meter.sql("select count(*) from runs where status = 'running'")), count)
        rig.results.report("waiting", figures | {"run_kb": 1024 * (figures["server_pss_mb"] - before) / count})
        for thread, run in runs:
            values = await target.server.json("GET", f"/threads/{thread}/runs/{run}/join")
            expect("reply", values["messages"][-1]["content"], "done")


async def rate_of(meter: Meter, targets: Sequence[Target], run: Callable[[Target], Awaitable[object]]) -> Figures:
    """Runs a second, and per run the CPU, the bytes and the transactions that wrote."""
    finished, first_commit = 0, int(meter.sql("select txid_current()"))

    async def client(target: Target) -> None:
        nonlocal finished
        while time.monotonic() - began < RATE_S:
            await run(target)
            finished += 1

    async with meter.measure(1) as totals:
        began = time.monotonic()
        await asyncio.gather(*map(client, itertools.islice(itertools.cycle(targets), CLIENTS)))
        elapsed = time.monotonic() - began
    totals["commits"] = int(meter.sql("select txid_current()")) - first_commit
    per_run = {name: value / finished for name, value in totals.items() if name.endswith(("_ms", "_kb", "commits"))}
    return {"runs_per_s": finished / elapsed} | totals | per_run


async def rate(rig: Rig) -> None:
    for count in (1, 2):
        async with rig.nodes(count) as (meter, targets):
            rig.results.report(f"chat@{count}", await rate_of(meter, targets, lambda at: bench.chat(at, tokens=20)))
            rig.results.report(f"tools@{count}", await rate_of(meter, targets, bench.tools))


async def soak(rig: Rig) -> None:
    finished, minutes = 0, rig.scaled(20)
    async with rig.nodes() as (meter, [target]):

        async def client() -> None:
            nonlocal finished
            for run, _ in itertools.cycle(bench.BATCHES.values()):
                if time.monotonic() - began > 60 * minutes:
                    return
                _, check = await run(target)
                await check()
                finished += 1
                await asyncio.sleep(SOAK_PAUSE_S)

        async def watch() -> None:
            for minute in range(1, minutes + 1):
                await asyncio.sleep(began + 60 * minute - time.monotonic())
                files = len(list(Path(f"/proc/{meter.server_pids[0]}/fd").iterdir()))
                memory = bench.pss_mb(meter.server_pids)
                rig.results.report(f"soak@{minute}", {"runs": finished, "server_pss_mb": memory, "open_files": files})

        began = time.monotonic()
        await asyncio.gather(watch(), *(client() for _ in range(SOAK_CLIENTS)))


async def paused(rig: Rig) -> None:
    count = rig.scaled(PAUSED_THREADS)
    async with rig.nodes() as (meter, [target]):

        async def pause(_: int) -> None:
            body = {"assistant_id": "guarded", "if_not_exists": "create"}
            body |= says(script({"calls": [call("record", key="never")]}))
            values = await target.server.json("POST", f"/threads/{uuid.uuid4()}/runs/wait", body)
            expect("interrupted", "__interrupt__" in values, True)

        rig.results.report("paused@0", await bench.idle(meter))
        await in_parallel(16, count, pause)
        # Otherwise the idle seconds would hold Postgres's own tidying up after the burst.
        meter.sql("vacuum analyze")
        meter.sql("checkpoint")
        rig.results.report(f"paused@{count}", await bench.idle(meter))
        await target.check_ledger(["never"], times=0)


async def sleeping(rig: Rig) -> None:
    count = rig.scaled(PAUSED_THREADS)
    async with rig.nodes() as (meter, [target]):

        async def sleep(**until: object) -> None:
            body = {"assistant_id": "sleeper", "if_not_exists": "create"}
            body |= says(script({"calls": [call("sleep", **until)]}, {"text": "awake"}))
            values = await target.server.json("POST", f"/threads/{uuid.uuid4()}/runs/wait", body)
            expect("the wait", values["__interrupt__"][0]["value"]["type"], "timer")

        rig.results.report("sleeping@0", await bench.idle(meter, IDLE_S))
        await in_parallel(16, count, lambda _: sleep(seconds=WEEK_S))
        meter.sql("vacuum analyze")
        meter.sql("checkpoint")
        rig.results.report(f"sleeping@{count}", await bench.idle(meter, IDLE_S))

        due = time.time() + TIMER_LEAD_S
        await in_parallel(16, TIMERS, lambda _: sleep(until=datetime.fromtimestamp(due, UTC).isoformat()))
        expect("all were set in time", time.time() < due, True)
        await asyncio.sleep(due + TIMER_LEAD_S - time.time())
        woken = f"from runs where created_at >= {due * 1e6:.0f} and status = 'success'"
        expect("runs that woke", int(meter.sql(f"select count(*) {woken}")), TIMERS)
        expect("threads still asleep", int(meter.sql("select count(*) from threads where resting <> 'idle'")), count)
        last = {"fired": "created_at", "finished": "updated_at"}
        late = {f"last_{name}_s": int(meter.sql(f"select max({at}) {woken}")) / 1e6 - due for name, at in last.items()}
        rig.results.report(f"timers@{TIMERS}", late)


WORKLOADS = {workload.__name__: workload for workload in (turns, edits, waiting, rate, soak, paused, sleeping)}


async def run_workloads(rig: Rig) -> None:
    for name in rig.options.only:
        await rig.results.attempt(name, WORKLOADS[name](rig))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--start", required=True, help="shell command that runs a node on $PORT")
    parser.add_argument("--port", type=int, nargs=2, required=True, help="one for each node")
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--db-url", required=True)
    parser.add_argument("--db-pid", type=int, required=True)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the size of waiting, soak, paused and sleeping"
    )
    parser.add_argument("--json", type=Path, required=True, help="write the results here")
    options = parser.parse_args()

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the nodes are stopped too
    results = Results(limit_s=3600)
    asyncio.run(run_workloads(Rig(options, results)))
    results.save(options.json)
    return not results.failures


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
