#!/usr/bin/python3
"""Times a client with one small put in flight, alone and beside greedy clients of the same nodes.

Exits with 1 if a measurement is outside its threshold.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from typing import Iterator

from clients import kv, open_stub, run_batches
from servers import (Report, Row, Server, build_gyre_command, make_argument_parser, report_rows,
                     start_gyre_cluster)

LOAD_LIMIT_EXPIRY_SECONDS = 3
BENCH_FLAGS = {
    "pipelined puts": ["--workload", "puts", "--in-flight", 8192],
    "unary puts": ["--workload", "puts", "--mode", "unary", "--in-flight", 2048],
    "puts of 2 MiB": ["--workload", "puts", "--value-size", 2 << 20, "--keys", 50,
                      "--in-flight", 16]}


@contextlib.contextmanager
def run_greedy_benches(options: argparse.Namespace, node: Server, name: str,
                       label: str) -> Iterator[None]:
    command = build_gyre_command(options, node, "bench", "--duration", f"{options.seconds + 2}s",
                                 *BENCH_FLAGS[name])
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
                 for _ in range(2)]
    yield
    rates = [round(json.loads(process.communicate()[0])["ops_per_second"]) for process in processes]
    print(f"The greedy clients' {name}, {label}: {rates} a second", file=sys.stderr)


@contextlib.contextmanager
def run_greedy_batches(node: Server) -> Iterator[None]:
    """Ten connections each keep ten batches of 10,000 gets of 2 MiB in flight."""
    keys = [b"large%d" % i for i in range(20)]
    run_batches(open_stub(node), [kv.Operation(put={"key": key, "value": os.urandom(2 << 20)})
                                  for key in keys], batch_size=1)
    batch = kv.BatchRequest(operations=[kv.Operation(get={"key": key}) for key in keys] * 500)
    stop_event = threading.Event()

    def send_batches() -> None:
        stub = open_stub(node)
        while not stop_event.wait(0.1):
            for call in [stub.Batch.future(batch, timeout=5) for _ in range(10)]:
                call.exception()

    threads = [threading.Thread(target=send_batches) for _ in range(10)]
    for thread in threads:
        thread.start()
    yield
    stop_event.set()
    for thread in threads:
        thread.join()


def measure_small_client(options: argparse.Namespace, node: Server, seconds: float) -> Report:
    command = build_gyre_command(options, node, "bench", "--workload", "puts", "--mode", "unary",
                                 "--value-size", 1, "--in-flight", 1, "--duration", f"{seconds}s")
    report: Report = json.loads(subprocess.run(command, capture_output=True).stdout)
    return report


def main() -> int:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each run (default: 10)")
    options = parser.parse_args()
    rows = []
    for name in [*BENCH_FLAGS, "batches"]:
        with start_gyre_cluster(options) as nodes:
            alone = measure_small_client(options, nodes[0], options.seconds / 2)
            with (run_greedy_batches(nodes[0]) if name == "batches"
                  else run_greedy_benches(options, nodes[0], name, "beside it")):
                measure_small_client(options, nodes[0], 1)
                beside = measure_small_client(options, nodes[0], options.seconds)
            if name != "batches":
                time.sleep(LOAD_LIMIT_EXPIRY_SECONDS)
                with run_greedy_benches(options, nodes[0], name, "alone"):
                    pass
        failure_count = beside["errors"] + beside["unknown"]
        rows += [Row("Alone: p99, ms", alone["p99_us"] / 1000),
                 Row(f"  Beside {name}: p50, ms", beside["p50_us"] / 1000),
                 Row("  p99 over that alone", beside["p99_us"] / alone["p99_us"], maximum=5),
                 Row("  Failed, %", 100 * failure_count / (failure_count + beside["operations"]),
                     maximum=1)]
    return 0 if report_rows(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
