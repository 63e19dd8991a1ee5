#!/usr/bin/env python3
"""bench.py's `tools` workload on a bare DBOS loop. `measure.sh OUT dbos harnessd -- --only tools` calls this.

The loop does less than harnessd: it has a pipe for an API, no streaming, no harness prompt and one tool.
"""

import argparse
import json
import math
import time
import uuid
from subprocess import PIPE, Popen

import bench
from bench import Check, Http, Meter, Reply, Results, Target, expect

DURABLE_STEPS = 21  # eleven model calls and ten tool calls
STORED_STEPS = """
    select (select count(*) from dbos.operation_outputs) / count(*) from dbos.workflow_status where status = 'SUCCESS'
"""


async def run_workloads(options: argparse.Namespace, results: Results) -> None:
    target = Target(Http(options.url), Http(options.model_url))
    with Popen(["bash", "-c", options.start], stdin=PIPE, stdout=PIPE, text=True) as loop:

        async def tools() -> tuple[Reply, Check]:
            (prompt, keys), reply = bench.ten_steps(uuid.uuid4().hex), Reply()
            print(prompt, file=loop.stdin, flush=True)
            expect("results", json.loads(loop.stdout.readline()), [f"recorded {key}" for key in keys] + ["done"])
            reply.pieces.append((time.time(), "done"))
            return reply, lambda: target.check_ledger(keys)

        meter = Meter([loop.pid], options.db_pid, options.db_url)
        count = math.ceil(bench.BATCHES["tools"][1] * options.scale)
        await results.attempt("tools", bench.repeat(meter, tools, count, 1, options.warm_up))
        expect("stored steps for each run", int(meter.sql(STORED_STEPS)), DURABLE_STEPS)


if __name__ == "__main__":
    bench.main(run_workloads)
