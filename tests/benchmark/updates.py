#!/usr/bin/python3
"""Compares conditional writes, counters and transactions with etcd, and import with plain puts.

Exits with 1 if a ratio is below its minimum in COMPARISONS.
"""

import argparse
import base64
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from servers import (Server, build_gyre_command, build_peer_command, check_threshold,
                     find_etcd_leader, make_argument_parser, run_gyre, run_load, start_etcd_cluster,
                     start_gyre_cluster)

# Maps a row to its baseline rows, of which the fastest counts, and to its minimum ratio.
COMPARISONS = {
    "conditional, Gyre": (["conditional, etcd"], 3.0),
    "conditional, Gyre unary": (["conditional, etcd"], None),
    "counter, Gyre": (["counter, etcd", "counter, etcd with 1 client"], 10.0),
    "counter, Gyre unary": (["counter, etcd", "counter, etcd with 1 client"], 10.0),
    "counter, Gyre without ids": (["counter, etcd", "counter, etcd with 1 client"], 10.0),
    "increments, Gyre": (["increments, Gyre without ids"], 0.7),
    "transfers, Gyre": (["transfers, etcd"], 3.0),
    "10 accounts, Gyre": (["10 accounts, etcd"], 1.0),
    "snapshots, Gyre": (["snapshots, etcd"], 5.0),
    "import, a column": (["puts, Gyre"], 0.5),
    "import, rows as JSON": (["puts, Gyre"], 0.5),
}
COUNTER_CLIENT_COUNT = 64


def write_table(path: Path, row_count: int) -> None:
    """Writes a CSV file with the keys and value sizes of `gyre bench`."""
    with path.open("wb") as file:
        file.write(b"id,text\n")
        for row in range(row_count):
            value = base64.b64encode(os.urandom(75))
            file.write(b"~bench/%09d,%s\n" % (row * 7919 % 100_000, value))


def make_runners(options: argparse.Namespace, members: list[Server], node: Server,
                 table: Path) -> dict[str, Callable[[], float]]:
    """Each callable runs one load and returns its rate, which excludes failed conditions."""
    def make_etcd_runner(workload: str, in_flight: int, *flags: object) -> Callable[[], float]:
        return lambda: run_load(build_peer_command(
            options, "etcd", find_etcd_leader(members), "--workload", workload,
            "--duration", options.duration, "--in-flight", in_flight, *flags))["ops_per_second"]

    def make_gyre_runner(workload: str, in_flight: int, *flags: object) -> Callable[[], float]:
        return lambda: run_load(build_gyre_command(
            options, node, "bench", "--workload", workload, "--duration", options.duration,
            "--in-flight", in_flight, *flags))["ops_per_second"]

    def measure_import(*flags: str) -> float:
        start_time = time.monotonic()
        summary = run_gyre(options, node, "import", table, "--key", "id", *flags)
        if not summary or summary["written"] != options.rows:
            sys.exit("the import failed")
        return int(options.rows) / (time.monotonic() - start_time)

    return {
        "conditional, etcd": make_etcd_runner("conditional", 256),
        "conditional, Gyre": make_gyre_runner("conditional", 256),
        "conditional, Gyre unary": make_gyre_runner("conditional", 256, "--mode", "unary"),
        "counter, etcd": make_etcd_runner("counter", COUNTER_CLIENT_COUNT),
        "counter, etcd with 1 client": make_etcd_runner("counter", 1),
        "counter, Gyre": make_gyre_runner("counter", COUNTER_CLIENT_COUNT),
        "counter, Gyre unary": make_gyre_runner("counter", COUNTER_CLIENT_COUNT, "--mode", "unary"),
        "counter, Gyre without ids": make_gyre_runner("counter", COUNTER_CLIENT_COUNT,
                                                      "--no-request-ids"),
        "increments, Gyre without ids": make_gyre_runner("increments", 256, "--no-request-ids"),
        "increments, Gyre": make_gyre_runner("increments", 256),
        "transfers, etcd": make_etcd_runner("transfers", 256),
        "transfers, Gyre": make_gyre_runner("transfers", 256),
        "10 accounts, etcd": make_etcd_runner("transfers", 256, "--keys", 10),
        "10 accounts, Gyre": make_gyre_runner("transfers", 256, "--keys", 10),
        "snapshots, etcd": make_etcd_runner("snapshots", 256),
        "snapshots, Gyre": make_gyre_runner("snapshots", 256),
        "puts, Gyre": make_gyre_runner("puts", 256),
        "import, a column": lambda: measure_import("--value", "text"),
        "import, rows as JSON": measure_import,
    }


def report_rates(rates: dict[str, float]) -> bool:
    """Prints `rates`, and returns whether every ratio reaches its minimum."""
    print(f"{'':28}{'ops/s':>10}{'ratio':>9}")
    is_passing = True
    for name, rate in rates.items():
        row = f"{name:28}{rate:10,.0f}"
        baselines, ratio_min = COMPARISONS.get(name, ([], None))
        if baselines:
            ratio = rate / max(rates[baseline] for baseline in baselines)
            row += f"{ratio:8.2f}x"
        print(row)
        if ratio_min:
            is_passing &= check_threshold(ratio >= ratio_min,
                                          f"{name}: a ratio of at least {ratio_min:g}")
    return is_passing


def main() -> int:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--duration", default="3s", help="of each run (default: 3s)")
    parser.add_argument("--rows", type=int, default=500_000, help="to import (default: 500000)")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N",
                        help="runs of each kind (default: 3)")
    options = parser.parse_args()

    rates: dict[str, list[float]] = {}
    with (start_etcd_cluster(options) as members, start_gyre_cluster(options) as nodes,
          tempfile.TemporaryDirectory() as directory):
        table = Path(directory) / "rows.csv"
        write_table(table, options.rows)
        # Interleaves the runs, so that a temporary slowdown affects all of them equally.
        for round_number in range(1, options.rounds + 1):
            for name, run in make_runners(options, members, nodes[0], table).items():
                rates.setdefault(name, []).append(run())
                print(f"Round {round_number}: {name}, {rates[name][-1]:,.0f}/s", file=sys.stderr)
    print(f"{os.cpu_count()} cores; medians of {options.rounds}\n")
    return 0 if report_rates({name: statistics.median(runs) for name, runs in rates.items()}) else 1


if __name__ == "__main__":
    sys.exit(main())
