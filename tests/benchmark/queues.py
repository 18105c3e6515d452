#!/usr/bin/python3
"""Times reads at the head of a queue behind 100,000 deletes, and a queue that is used continuously.

Exits with 1 if a measurement is outside its threshold.
"""

import argparse
import itertools
import statistics
import sys
import time
from typing import Any, Callable

from clients import kv, open_stub, run_batches
from servers import (Row, Server, make_argument_parser, report_rows, run_gyre, start_gyre_cluster,
                     wait_until)

DELETED_COUNT = 100_000
KEPT_COUNT = 100
CONSUMED_PER_QUERY = 50


def make_puts(key: bytes, indexes: range) -> list[Any]:
    return [kv.Operation(put={"key": key, "sort_key": b"%010d" % i, "value": bytes(100)})
            for i in indexes]


def make_deletes(key: bytes, indexes: range) -> list[Any]:
    return [kv.Operation(delete={"key": key, "sort_key": b"%010d" % i}) for i in indexes]


def time_reads(read: Callable[[], Any], expected_index: int) -> list[float]:
    """Returns the milliseconds of 200 reads."""
    durations = []
    for _ in range(200):
        start_time = time.perf_counter()
        items = read().items
        durations.append((time.perf_counter() - start_time) * 1000)
        if [int(item.sort_key) for item in items] != [expected_index]:
            sys.exit(f"expected item {expected_index}, but got {items}")
    return durations


def measure_head_reads(options: argparse.Namespace, nodes: list[Server]) -> list[Row]:
    stub = open_stub(nodes[0])
    item_count = 2 * DELETED_COUNT + KEPT_COUNT
    # With 65,536 segments, a scan of the key's segment starts at the queue.
    segment = run_gyre(options, nodes[0], "locate", "queue")["token"] >> 48

    def time_all(deleted_count: int) -> dict[str, list[float]]:
        return {
            "Query": time_reads(lambda: stub.Query(kv.QueryRequest(key=b"queue", limit=1)),
                                deleted_count),
            "Reverse query": time_reads(
                lambda: stub.Query(kv.QueryRequest(key=b"queue", limit=1, reverse=True)),
                item_count - deleted_count - 1),
            "Scan": time_reads(
                lambda: stub.Scan(kv.ScanRequest(limit=1, segment=segment, segments=65536)),
                deleted_count)}

    def count_tombstones() -> int:
        return sum(node["tombstones"] for node in run_gyre(options, nodes[0], "status")["nodes"])

    run_batches(stub, make_puts(b"queue", range(item_count)))
    baseline = time_all(0)
    run_batches(stub, make_deletes(b"queue", range(DELETED_COUNT))
                + make_deletes(b"queue", range(item_count - DELETED_COUNT, item_count)))
    before_purge = time_all(DELETED_COUNT)
    wait_until("the tombstones to be counted", count_tombstones)
    wait_until("the purge", lambda: count_tombstones() == 0, 600, interval=1)
    after_purge = time_all(DELETED_COUNT)

    rows = []
    for name, durations in baseline.items():
        median = statistics.median(durations)
        rows.append(Row(f"{name} before the deletes, median ms", median))
        for phase, results, ratio_max in ("before", before_purge, 10), ("after", after_purge, 3):
            ratio = statistics.median(results[name]) / median
            rows += [Row(f"  Over that, {phase} the purge", ratio, maximum=ratio_max),
                     Row("    The first read, ms", results[name][0])]
    return rows


def measure_sustained_rate(options: argparse.Namespace, nodes: list[Server]) -> list[Row]:
    """The consumer always reads from the start of the key."""
    stub = open_stub(nodes[0])
    starts = itertools.count(0, CONSUMED_PER_QUERY)
    rates = []
    for _ in range(10):
        item_count, end_time = 0, time.monotonic() + options.seconds / 10
        while time.monotonic() < end_time:
            indexes = range(start := next(starts), start + CONSUMED_PER_QUERY)
            run_batches(stub, make_puts(b"jobs", indexes))
            items = stub.Query(kv.QueryRequest(key=b"jobs", limit=CONSUMED_PER_QUERY)).items
            if [int(item.sort_key) for item in items] != list(indexes):
                sys.exit(f"expected the items in {indexes}, but got {len(items)} others")
            run_batches(stub, make_deletes(b"jobs", indexes))
            item_count += len(items)
        rates.append(item_count / options.seconds * 10)
    return [*(Row(f"Items/s in tenth {i}", rate) for i, rate in enumerate(rates, 1)),
            Row("The last three tenths over the first three", sum(rates[-3:]) / sum(rates[:3]),
                minimum=0.8)]


def main() -> int:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=600,
                        help="of continuous use, or 0 to skip it (default: 600)")
    options = parser.parse_args()
    is_passing = True
    for measure in [measure_head_reads, measure_sustained_rate][:2 if options.seconds else 1]:
        with start_gyre_cluster(options) as nodes:
            is_passing &= report_rows(measure(options, nodes))
    return 0 if is_passing else 1


if __name__ == "__main__":
    sys.exit(main())
