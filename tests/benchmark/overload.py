#!/usr/bin/python3
"""Limits a cluster's disks or CPU, offers multiples of its capacity, and times the recovery.

Exits with 1 if a measurement is outside its threshold.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import ContextManager, Iterator

from servers import (Report, Row, Server, build_gyre_command, find_free_addresses,
                     make_argument_parser, report_rows, run_gyre, start_gyre_cluster,
                     start_servers, wait_until)
from targets import get_peak_rss_bytes

CGROUP_ROOT = Path("/sys/fs/cgroup")
CPU_PERIOD_MICROS = 100_000  # The default of Docker and Kubernetes.


@contextlib.contextmanager
def start_disk_limited_cluster(options: argparse.Namespace) -> Iterator[list[Server]]:
    with start_gyre_cluster(options, flags=["--memory", str(options.memory)], environment=[
            f"LD_PRELOAD={options.build}/tests/benchmark/libslow_disk.so",
            f"SLOW_DISK_RATE={options.disk_rate}"]) as nodes:
        yield nodes


@contextlib.contextmanager
def create_cpu_cgroup(name: str, core_fraction: float) -> Iterator[Path]:
    """Yields a cgroup with a CPU quota, as a container has. Requires root."""
    quota_micros = round(core_fraction * CPU_PERIOD_MICROS)
    is_version_1 = (CGROUP_ROOT / "cpu/cpu.cfs_quota_us").exists()
    directory = CGROUP_ROOT / "cpu" / name if is_version_1 else CGROUP_ROOT / name
    directory.mkdir()
    try:
        if is_version_1:
            (directory / "cpu.cfs_period_us").write_text(str(CPU_PERIOD_MICROS))
            (directory / "cpu.cfs_quota_us").write_text(str(quota_micros))
        else:
            (directory / "cpu.max").write_text(f"{quota_micros} {CPU_PERIOD_MICROS}")
        yield directory
    finally:
        directory.rmdir()


@contextlib.contextmanager
def limit_cpu(options: argparse.Namespace,
              servers: ContextManager[list[Server]]) -> Iterator[list[Server]]:
    # A cgroup can be removed only after its process has exited.
    with contextlib.ExitStack() as cgroups, servers as nodes:
        for node in nodes:
            pid = str(node.process.pid)
            cgroup = cgroups.enter_context(create_cpu_cgroup(f"gyre-bench-{pid}", options.cpu))
            (cgroup / "cgroup.procs").write_text(pid)
        yield nodes


def start_cpu_limited_cluster(options: argparse.Namespace) -> ContextManager[list[Server]]:
    return limit_cpu(options, start_gyre_cluster(options, flags=["--memory", str(options.memory)]))


@contextlib.contextmanager
def start_echo_server(options: argparse.Namespace) -> Iterator[list[Server]]:
    addresses = find_free_addresses(1)
    with start_servers(options, addresses, lambda *_: [
            str(options.build / "tests/benchmark/echo_server"), *addresses]) as servers:
        wait_until("the echo server", lambda: run_gyre(
            options, servers[0], "bench", "--workload", "puts", "--mode", "unary",
            "--duration", "100ms"))
        yield servers


def run_puts(options: argparse.Namespace, node: Server, seconds: float, *flags: object) -> Report:
    command = build_gyre_command(options, node, "bench", "--workload", "puts", "--value-size", 1000,
                                 "--timeout", "2s", "--duration", f"{seconds}s", *flags)
    result = subprocess.run(command, capture_output=True)
    report: Report = json.loads(result.stdout or sys.exit(result.stderr.decode()))
    return report


def measure_capacity(options: argparse.Namespace, node: Server, flags: list[str]) -> float:
    """Returns the closed-loop rate over a run as long as the overload, at the best concurrency. A
    short run would exclude flushes, compactions and anti-entropy."""
    run_puts(options, node, 0.5, *flags)
    burst_rate, concurrency = max(
        (run_puts(options, node, 2, *flags, "--in-flight", count)["ops_per_second"], count)
        for count in (64, 256, 1024))
    capacity = run_puts(options, node, options.seconds, *flags,
                        "--in-flight", concurrency)["ops_per_second"]
    report_rows([Row("Puts/s in the first seconds", burst_rate), Row("Capacity, puts/s", capacity)])
    return capacity


def measure_overload(options: argparse.Namespace, nodes: list[Server], capacity: float,
                     times: float, flags: list[str]) -> list[Row]:
    half_rate_flags = [*flags, "--rate", round(capacity / 2)]
    run_puts(options, nodes[0], 5, *flags)
    baseline_p99_us = run_puts(options, nodes[0], 1.5, *half_rate_flags)["p99_us"]

    end_time = time.monotonic() + options.seconds
    overload = run_puts(options, nodes[0], options.seconds, *flags,
                        "--rate", round(times * capacity), "--in-flight", 65536)

    def probe_recovery() -> float | None:
        start_time = time.monotonic()
        report = run_puts(options, nodes[0], 0.25, *half_rate_flags)
        is_recovered = (not report["errors"] + report["unknown"]
                        and report["p99_us"] <= 2 * baseline_p99_us)
        return start_time if is_recovered else None

    recovery = wait_until("the cluster to recover", probe_recovery, interval=0) - end_time
    offered = (overload["operations"] + overload["errors"] + overload["unknown"]) / options.seconds
    return [Row("  Offered", offered),
            Row("  Goodput", overload["ops_per_second"]),
            Row("  Goodput over capacity", overload["ops_per_second"] / capacity,
                minimum=0.7 if times <= 3 else 0.01),
            Row("  Goodput in the worst second", overload["slowest_second"], minimum=1),
            Row("  p99 of successes, ms", overload["p99_us"] / 1000),
            Row("  Not applied", overload["errors"]),
            Row("  Median latency of those errors, ms", overload["error_p50_us"] / 1000),
            Row("  Unknown outcomes", overload["unknown"]),
            Row("  Recovery time, s", recovery, maximum=2),
            Row("  Peak memory, MiB", max(map(get_peak_rss_bytes, nodes)) / 2**20,
                maximum=1.1 * options.memory / 2**20),
            Row("  Declared dead", sum(node.log.read_text().count(" is dead") for node in nodes),
                maximum=0)]


def main() -> int:
    limits = {"disk": start_disk_limited_cluster, "cpu": start_cpu_limited_cluster}
    interfaces = {"client": [], "unary": ["--mode", "unary"]}
    parser = make_argument_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of overload (default: 60)")
    parser.add_argument("--times", type=float, nargs="+", default=[1.5, 3, 10],
                        help="the capacity to offer (default: 1.5 3 10)")
    parser.add_argument("--memory", type=int, default=256 << 20, help="bytes (default: 256 MiB)")
    parser.add_argument("--echo", action="store_true",
                        help="instead, overload a bare gRPC server's CPU with unary calls")
    parser.add_argument("--disk-rate", type=int, default=2_000_000,
                        help="bytes a second for each node (default: 2000000)")
    parser.add_argument("--cpu", type=float, default=0.05, help="cores for each (default: 0.05)")
    parser.add_argument("--limit", choices=limits, help="only this one")
    parser.add_argument("--interface", choices=interfaces, help="only this one")
    options = parser.parse_args()
    if options.echo:
        limits["cpu"] = lambda options: limit_cpu(options, start_echo_server(options))
        options.limit, options.interface = "cpu", "unary"
    is_passing = True
    for limit in [options.limit] if options.limit else limits:
        for interface in [options.interface] if options.interface else interfaces:
            flags = interfaces[interface]
            print(f"\nLimit: {limit}. Interface: {interface}.")
            with limits[limit](options) as nodes:
                capacity = measure_capacity(options, nodes[0], flags)
            for times in options.times:
                print(f"Load: {times:g} times the capacity.")
                with limits[limit](options) as nodes:
                    rows = measure_overload(options, nodes, capacity, times, flags)
                is_passing &= report_rows(rows)
    return 0 if is_passing else 1


if __name__ == "__main__":
    sys.exit(main())
