"""A node whose standard error is a full pipe."""

import contextlib
import fcntl
import json
import os
import re

import pytest

from harness import run_gyre, wait_until
from stubs import kv
from web import scrape_metrics

DROPPED_METRIC = "gyre_log_lines_dropped_total"


class FullPipe:
    """A pipe that is filled with line feeds, so that a write to it blocks."""

    def __init__(self):
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        os.write(self.writer, b"\n" * fcntl.fcntl(self.writer, fcntl.F_GETPIPE_SZ))
        self.received = b""

    def drain(self):
        """Returns the lines that the node has written so far."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self.received += os.read(self.reader, 1 << 16)
        return self.received.lstrip(b"\n").decode()

    def close(self):
        os.close(self.reader)
        os.close(self.writer)


@pytest.fixture
def pipe():
    with contextlib.closing(FullPipe()) as pipe:
        yield pipe


def start_node(node, pipe, **variables):
    node.run("serve", "--data", node.data_directory, "--listen", node.address, *node.flags,
             stderr=pipe.writer, env=os.environ | variables)


def test_a_node_starts_serves_and_stops_while_its_log_is_blocked(cluster, pipe):
    node, peer, faulty_node = cluster.create_peers(3)
    start_node(node, pipe, GYRE_ZONR="a misspelled variable, which gets a warning")
    peer.start()
    faulty_node.start()
    node.run_cli("init", "--ranges", 16)
    faulty_node.kill()
    node.wait_for_peer_state(faulty_node, "dead")
    for index in range(12):
        node.put(b"%d" % index, b"value")
    assert node.stop() == 0
    assert pipe.drain() == ""


def test_a_node_that_cannot_start_exits_while_its_log_is_blocked(cluster, pipe):
    assert cluster.start_process("serve", "--threads", 0, stderr=pipe.writer).wait() == 2
    assert b"--threads" in run_gyre("serve", "--threads", 0, exit_code=2).stderr


@pytest.mark.parametrize("is_blocking", [True, False])
def test_dropped_lines_are_counted_and_reported_once_the_pipe_drains(cluster, pipe, is_blocking):
    os.set_blocking(pipe.writer, is_blocking)
    node = cluster.create_node("--log-format", "json").enable_http()
    start_node(node, pipe)
    node.run_cli("init", "--ranges", 16)
    # The keyspace is not UTF-8, for which Protocol Buffers logs a line.
    request_bytes = kv.GetRequest(keyspace="?").SerializeToString().replace(b"?", b"\xff")
    send_get = node.channel.unary_unary("/gyre.v1.KeyValue/Get").future
    wait_until(lambda: [call.exception() for call in map(send_get, [request_bytes] * 500)]
               and scrape_metrics(node)[DROPPED_METRIC] > 0)

    def is_every_drop_reported():
        counts = re.findall(r"dropped (\d+) log lines", pipe.drain())
        return sum(map(int, counts)) == scrape_metrics(node)[DROPPED_METRIC]

    wait_until(is_every_drop_reported)
    node.popen.terminate()
    wait_until(lambda: pipe.drain() and not node.is_running)
    messages = [json.loads(line)["message"] for line in pipe.drain().splitlines()]
    assert node.wait() == 0 and "stopping" in messages
