"""Runs Gyre processes on loopback. The environment variable GYRE is the program's path."""

import contextlib
import glob
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import grpc
import pytest

from sandbox import Network, SmallDisk
from stubs import admin_grpc, health, health_grpc, kv, kv_grpc

GYRE = os.environ.get("GYRE", str(Path(__file__).resolve().parents[2] / "build/release/gyre"))
_PROGRAM_BYTES = Path(GYRE).read_bytes() if Path(GYRE).exists() else b""
HAS_THREAD_SANITIZER = b"__tsan_init" in _PROGRAM_BYTES
# A sanitizer slows a node about tenfold, but the node's timeouts do not scale. Iterating over the
# default 16,384 ranges would then block an event loop for seconds.
HAS_SANITIZER = HAS_THREAD_SANITIZER or b"__asan_init" in _PROGRAM_BYTES
RANGE_COUNT = 1024 if HAS_SANITIZER else 16384
RANGE_FLAGS = ["--ranges", RANGE_COUNT] if HAS_SANITIZER else []
# Only a failing test reaches this timeout.
DEFAULT_TIMEOUT_SECONDS = 180 if HAS_SANITIZER else 60


def wait_until(predicate, timeout=DEFAULT_TIMEOUT_SECONDS):
    """Retries `predicate` until it is truthy and raises no AssertionError or RpcError."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = predicate()
            assert result, f"predicate is still false after {timeout} s"
            return result
        except (AssertionError, grpc.RpcError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


@contextlib.contextmanager
def run_in_background(task, thread_count=1):
    """Calls `task(thread_index)` in a loop on each thread until the `with` block exits.

    Yields the list of the exceptions raised so far, and raises the first of them on exit.
    """
    stop_event = threading.Event()
    errors = []

    def run_task_loop(index):
        try:
            while not stop_event.is_set():
                task(index)
        except BaseException as error:
            errors.append(error)

    workers = [threading.Thread(target=run_task_loop, args=[i]) for i in range(thread_count)]
    for worker in workers:
        worker.start()
    try:
        yield errors
    finally:
        stop_event.set()
        for worker in workers:
            worker.join()
    if errors:
        raise errors[0]


def _build_command(arguments, program=(GYRE,)):
    argv = [argument if isinstance(argument, bytes) else str(argument)
            for argument in (*program, *arguments)]
    # The kernel kills the process if the test runner exits.
    return ["setpriv", "--pdeathsig", "KILL", *argv]


def run_gyre(*arguments, exit_code=0, stdin=b"", **options):
    """Runs a command to completion. Asserts that it exits with `exit_code`, unless that is None."""
    result = subprocess.run(_build_command(arguments), input=stdin, capture_output=True,
                            timeout=2 * DEFAULT_TIMEOUT_SECONDS, **options)
    assert exit_code in (None, result.returncode), (
        arguments, result.returncode, result.stdout[-2000:], result.stderr[-2000:])
    return result


def make_preload_prefix(library_path, **variables):
    """Returns a command prefix that preloads `library_path` and sets environment `variables`."""
    # By default, AddressSanitizer aborts if another library is loaded before its runtime.
    return ["env", f"LD_PRELOAD={library_path}",
            *(f"{name}={value}" for name, value in variables.items()),
            "ASAN_OPTIONS=verify_asan_link_order=0"]


def reserve_port(port=0):
    """Returns a socket that reserves `port`. SO_REUSEADDR lets a node still listen on it."""
    reservation = socket.socket()
    reservation.bind(("127.0.0.1", port))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


def make_put_operation(key, value):
    return kv.Operation(put=kv.PutRequest(key=key, value=value))


def make_get_operation(key):
    return kv.Operation(get=kv.GetRequest(key=key))


def make_delete_operation(key):
    return kv.Operation(delete=kv.DeleteRequest(key=key))


def expect_rpc_error(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as exception_info:
        call(*arguments, **options)
    return exception_info.value


def has_not_applied_trailer(error):
    return ("gyre-outcome", "not-applied") in error.trailing_metadata()


def extract_value(response):
    """Returns the value of a GetResponse, or None if the key is absent."""
    return response.value if response.found else None


class Process:
    """A background process whose output is appended to `log_path`."""

    def __init__(self, log_path):
        self.log_path = log_path
        self.popen = None

    def run(self, *arguments, program=(GYRE,), **options):
        assert not self.is_running
        with self.log_path.open("ab") as log_file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
            self.popen = subprocess.Popen(_build_command(arguments, program), **(streams | options))

    @property
    def is_running(self):
        return self.popen is not None and self.popen.poll() is None

    def read_output(self, tail_bytes=0):
        """Returns the last `tail_bytes` bytes of the log, or all of it if `tail_bytes` is 0."""
        return (self.log_path.read_bytes()[-tail_bytes:].decode(errors="replace")
                if self.log_path.exists() else "")

    def wait(self):
        """Returns the exit code."""
        return self.popen.wait(DEFAULT_TIMEOUT_SECONDS)

    def stop(self, signal_number=signal.SIGTERM):
        self.popen.send_signal(signal_number)
        return self.wait()

    def kill(self):
        if self.is_running:
            self.stop(signal.SIGKILL)

    @contextlib.contextmanager
    def suspend_process(self):
        self.popen.send_signal(signal.SIGSTOP)
        yield
        self.popen.send_signal(signal.SIGCONT)

    def get_resident_bytes(self, field="VmRSS:"):
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition(field)[2].split()[0]) * 1024

    def get_peak_resident_bytes(self):
        return self.get_resident_bytes("VmHWM:")

    def count_descriptors(self):
        return len(os.listdir(f"/proc/{self.popen.pid}/fd"))

    def has_crashed(self):
        """Whether the process died of SIGSEGV, SIGABRT or SIGBUS, or a sanitizer reported an error
        in any of its runs."""
        fault_exit_codes = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS)
        return (self.popen is not None and self.popen.poll() in fault_exit_codes
                or re.search(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: |SanitizerTool: ",
                             self.read_output()))


class Node(Process):
    """A `gyre serve` process that keeps its data directory, address and flags across restarts."""

    def __init__(self, data_directory, flags):
        super().__init__(data_directory.with_suffix(".log"))
        self.data_directory = data_directory
        self.flags = flags
        self.program = GYRE
        self.wrapper = []  # Command prefix that runs the program.
        self.reservation = reserve_port()
        self.http_reservation = None
        self.channel = None
        self.set_address("127.0.0.1:%d" % self.reservation.getsockname()[1])

    def set_address(self, address):
        """Sets the listen address, effective from the next start."""
        if self.channel:
            self.channel.close()
        self.address = address
        self.host = address.partition(":")[0]
        self.channel = grpc.insecure_channel(self.address, [
            ("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100)])
        self.kv = kv_grpc.KeyValueStub(self.channel)
        self.admin = admin_grpc.AdminStub(self.channel)
        self.health = health_grpc.HealthStub(self.channel)

    def enable_http(self):
        """Enables the HTTP port, effective from the next start."""
        self.http_reservation = reserve_port()
        self.http_address = "127.0.0.1:%d" % self.http_reservation.getsockname()[1]
        self.flags += ["--http", self.http_address]
        return self

    def set_clock_offset(self, offset):
        """Shifts the wall clock by `offset`, such as "+1h", effective from the next start."""
        library_paths = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        if not library_paths:
            pytest.skip("needs faketime")
        if HAS_THREAD_SANITIZER:
            pytest.skip("faketime hides the waits on condition variables from ThreadSanitizer")
        self.wrapper = make_preload_prefix(library_paths[0], FAKETIME=offset, DONT_FAKE_MONOTONIC=1)

    def start(self):
        self.run("serve", "--data", self.data_directory, "--listen", self.address, *self.flags,
                 program=[*self.wrapper, self.program])
        return self

    def get_health_status(self, service=""):
        request = health.HealthCheckRequest(service=service)
        # wait_for_ready keeps polling the channel, so it reconnects promptly after a restart.
        status = self.health.Check(request, timeout=1, wait_for_ready=True).status
        return health.HealthCheckResponse.ServingStatus.Name(status)

    def wait_for_health_status(self, expected="SERVING"):
        wait_until(lambda: not self.is_running or self.get_health_status() == expected)
        assert self.is_running, f"{self.address} has exited"
        return self

    def run_cli(self, *arguments, **options):
        return run_gyre(*arguments, "--addr", self.address, **options)

    def run_cli_json(self, *arguments, **options):
        return json.loads(self.run_cli(*arguments, "--json", **options).stdout)

    def get_members(self):
        """Returns the members in this node's `gyre status`, keyed by address."""
        return {node["address"]: node for node in self.run_cli_json("status")["nodes"]}

    def wait_for_peer_state(self, peer, state):
        wait_until(lambda: self.get_members()[peer.address]["state"] == state)

    def wait_for_warning(self, *substrings):
        wait_until(lambda: any(all(substring in warning for substring in substrings)
                               for warning in self.run_cli_json("status")["warnings"]))

    def put(self, key, value, **fields):
        return self.kv.Put(kv.PutRequest(key=key, value=value, **fields),
                           timeout=DEFAULT_TIMEOUT_SECONDS)

    def get(self, key, **fields):
        return extract_value(self.kv.Get(kv.GetRequest(key=key, **fields),
                                         timeout=DEFAULT_TIMEOUT_SECONDS))

    def delete(self, key, **fields):
        return self.kv.Delete(kv.DeleteRequest(key=key, **fields), timeout=DEFAULT_TIMEOUT_SECONDS)

    def run_pipeline(self, operations):
        """Runs operations over one stream, and returns their results in the same order."""
        def generate_requests():
            request, request_bytes = kv.PipelineRequest(), 0
            for index, operation in enumerate(operations):
                operation.id = index
                request.operations.append(operation)
                request_bytes += operation.ByteSize()
                if request_bytes > 256 * 1024:
                    yield request
                    request, request_bytes = kv.PipelineRequest(), 0
            yield request

        results = [result for response in self.kv.Pipeline(generate_requests(),
                                                           timeout=DEFAULT_TIMEOUT_SECONDS)
                   for result in response.results]
        results.sort(key=lambda result: result.id)
        assert [result.id for result in results] == list(range(len(operations)))
        return results

    def write_items(self, items):
        """Puts each item of a dict, or deletes it if its value is None."""
        results = self.run_pipeline([make_delete_operation(key) if value is None
                                     else make_put_operation(key, value)
                                     for key, value in items.items()])
        assert [result.error for result in results if result.HasField("error")][:3] == []

    def read_items(self, keys):
        results = self.run_pipeline([make_get_operation(key) for key in keys])
        assert [result.error for result in results if result.HasField("error")][:3] == []
        return {key: extract_value(result.get) for key, result in zip(keys, results)}


class Cluster:
    """Owns the processes of one test, and kills them on close."""

    def __init__(self, directory):
        self.directory = directory
        self.nodes = []
        self.processes = []
        self.network = None
        self.thread_count = None  # Event loop count of nodes created later.
        self.http_enabled = False  # Whether nodes created later have an HTTP port.
        self._cleanup_stack = contextlib.ExitStack()

    def create_network(self):
        """Gives each node created later its own network namespace. Skips the test without root."""
        self.network = Network(self.directory, self._cleanup_stack)
        return self.network

    def mount_small_disk(self, node, megabytes):
        """Skips the test without root."""
        disk = SmallDisk(node.data_directory, megabytes, self._cleanup_stack)
        node.data_directory = disk.data_directory
        return disk

    def create_node(self, *flags):
        """Creates a node without starting it. By default, nodes alternate between one and three
        event loops."""
        thread_count = self.thread_count or (3 if len(self.nodes) % 2 else 1)
        node = Node(self.directory / f"node{len(self.nodes)}", ["--threads", thread_count, *flags])
        if self.network:
            node.set_address(self.network.add_host() + ":7400")
            node.wrapper = self.network.make_host_prefix(node.host)
            node.flags.append("--insecure")
        if self.http_enabled:
            node.enable_http()
        self.nodes.append(node)
        self.processes.append(node)
        return node

    def create_peers(self, node_count, *flags):
        """Creates nodes that share one --join list, without starting them."""
        nodes = [self.create_node(*flags) for _ in range(node_count)]
        for node in nodes:
            node.flags += ["--join", ",".join(peer.address for peer in nodes)]
        return nodes

    def bootstrap(self, node_count, *init_flags, nodes=None):
        """Bootstraps a cluster, and returns its nodes once all of them report SERVING."""
        nodes = [node.start() for node in nodes or self.create_peers(node_count)]
        nodes[0].run_cli("init", *init_flags, *([] if "--ranges" in init_flags else RANGE_FLAGS))
        return [node.wait_for_health_status() for node in nodes]

    def join_node(self, seed_node, *flags):
        return self.create_node("--join", seed_node.address, *flags).start()

    def wait_until_rebalanced(self, nodes):
        """Waits until the ring is stable with exactly `nodes` as members. nodes[0] must be up."""
        addresses = {node.address for node in nodes}
        wait_until(lambda: addresses <= set(nodes[0].get_members()))
        status = nodes[0].run_cli_json("rebalance", "wait", "--max-wait", DEFAULT_TIMEOUT_SECONDS)
        assert {node["address"] for node in status["nodes"]} == addresses
        assert {node["role"] for node in status["nodes"]} == {"member"}

    def start_process(self, *arguments, **options):
        process = Process(self.directory / f"command{len(self.processes)}.log")
        self.processes.append(process)
        process.run(*arguments, **options)
        return process

    def close(self):
        crashed_processes = [process for process in self.processes if process.has_crashed()]
        for process in self.processes:
            process.kill()
        for node in self.nodes:
            node.channel.close()
            node.reservation.close()
            if node.http_reservation:
                node.http_reservation.close()
        self._cleanup_stack.close()
        assert not crashed_processes, "\n".join(
            process.read_output()[-12000:] for process in crashed_processes)
