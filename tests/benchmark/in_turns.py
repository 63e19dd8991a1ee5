#!/usr/bin/env python3
"""bench.py's CPU workloads on servers that are up together and take turns. `measure.sh OUT turns` calls this.

A shared machine's speed drifts by more than two builds of harnessd differ. With short turns, both meet the same drift.
Each server's meter runs for the whole of a workload, so it also counts the work that a server puts off.
"""

import argparse
import asyncio
import json
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import bench
from bench import Check, Figures, Http, LongThread, Meter, Run, Target

WORKLOADS = (*bench.BATCHES, "long")
LONG_THREADS = 5


@dataclass
class Server:
    name: str
    target: Target
    meter: Meter


async def runs_of_a_turn(workload: str, target: Target, clients: int) -> list[Run]:
    """What a server does in each of its turns, after a warm-up."""
    if workload == "long":
        threads = [LongThread(target, await target.new_thread()) for _ in range(LONG_THREADS)]
        runs: list[Run] = [thread.turn for thread in threads]
        warm_up = bench.LONG_TURNS - bench.LONG_WINDOW
    else:
        run, count = bench.BATCHES[workload]
        runs, warm_up = [partial(run, target)] * max(count // 2, 2 * clients), 1
    for _ in range(warm_up):
        await take_turn(runs, clients)
    return runs


async def take_turn(runs: list[Run], clients: int) -> list[Check]:
    waiting = iter(runs)

    async def client() -> list[Check]:
        return [(await run())[1] for run in waiting]

    return [check for checks in await asyncio.gather(*(client() for _ in range(clients))) for check in checks]


async def measure(workload: str, servers: list[Server], clients: int) -> dict[str, Figures]:
    turns = [await runs_of_a_turn(workload, server.target, clients) for server in servers]
    rounds, checks = bench.LONG_WINDOW, []
    await asyncio.sleep(bench.SETTLE_S)
    async with AsyncExitStack() as meters:
        count = rounds * len(turns[0])
        figures = {server.name: await meters.enter_async_context(server.meter.measure(count)) for server in servers}
        for _ in range(rounds):
            for runs in turns:
                checks += await take_turn(runs, clients)
            turns.append(turns.pop(0))  # so that no server is always first
    for check in dict.fromkeys(checks):  # A long thread gives the same one at each turn.
        await check()
    return figures


async def compare(options: argparse.Namespace) -> None:
    results = {}
    async with AsyncExitStack() as running:
        servers = []
        for name, url, command, db_url, db_pid in options.server:
            target = Target(Http(url), Http(options.model_url))
            pid, _ = await running.enter_async_context(bench.launched(command, target))
            servers.append(Server(name, target, Meter([pid], [int(db_pid)], db_url)))
        for workload in options.only:
            results[workload] = await measure(workload, servers, options.concurrency)
            first = results[workload][servers[0].name]["cpu_ms"]
            for name, figures in results[workload].items():
                parts = " ".join(f"{key}={figures[key]:.2f}" for key in ("cpu_ms", "server_cpu_ms", "db_cpu_ms"))
                print(f"{workload:10}{name:10}{figures['cpu_ms'] / first - 1:+7.1%}  {parts}", flush=True)
    options.json.write_text(json.dumps(results, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    fields = ("NAME", "URL", "COMMAND", "DB_URL", "DB_PID")
    parser.add_argument("--server", nargs=5, metavar=fields, action="append", required=True, help="repeatable")
    parser.add_argument("--model-url", required=True, help="address of scripted_model.py")
    parser.add_argument("--json", type=Path, required=True, help="write the results here")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--concurrency", type=int, default=1, help="clients")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    asyncio.run(compare(parser.parse_args()))


if __name__ == "__main__":
    main()
