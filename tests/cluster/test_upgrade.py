"""Rolling upgrades from the first release, whose program `./dev test` builds from git history."""

import os
from pathlib import Path

import grpc
import pytest

from harness import GYRE, RANGE_COUNT, expect_rpc_error, wait_until
from items import call_transaction, make_request_id
from stubs import kv
from traffic import TrafficGenerator, make_random_items

RELEASED_GYRE = Path(__file__).resolve().parents[2] / "build/released/gyre"
TRANSFER = [{"increment": {"key": b"a", "delta": -1}}, {"increment": {"key": b"b"}}]

pytestmark = pytest.mark.skipif(not os.access(RELEASED_GYRE, os.X_OK),
                                reason="needs the released program, which ./dev test builds")


def restart_node(node, program, traffic):
    """No operation through the other nodes may fail."""
    with traffic.pause_lock:
        traffic.nodes.remove(node)
    assert node.stop() == 0
    traffic.wait_for_progress()
    node.program = program
    node.start().wait_for_health_status()
    wait_until(lambda: node.get(b"absent", consistency=kv.CONSISTENCY_ALL) is None)
    traffic.nodes.append(node)
    traffic.wait_for_progress()


def test_a_cluster_is_upgraded_downgraded_and_finalized_under_traffic(cluster):
    first, second, third = nodes = cluster.create_peers(3)
    for node in nodes:
        node.program = RELEASED_GYRE
    cluster.bootstrap(3, "--ranges", min(RANGE_COUNT, 256), nodes=nodes)
    items = make_random_items(1000, 100)
    first.write_items(items)
    increment_count = 0

    def increment_through_each_node():
        nonlocal increment_count
        for node in nodes:
            increment_count += 1
            assert int(node.run_cli("incr", "counter").stdout) == increment_count

    with TrafficGenerator(nodes, items) as traffic:
        assert b"older version" in first.run_cli("upgrade", "status").stdout
        for node in first, second:
            restart_node(node, GYRE, traffic)
            increment_through_each_node()
        members = first.get_members()
        assert [members[node.address]["protocol"] for node in nodes] == [3, 3, 1]
        assert members[second.address]["uptime_seconds"] > 0
        assert third.address.encode() in first.run_cli("upgrade", "finalize", exit_code=3).stderr
        for error in (expect_rpc_error(call_transaction, first, operations=TRANSFER),
                      expect_rpc_error(first.put, b"k", b"v", request_id=make_request_id())):
            assert error.code() == grpc.StatusCode.FAILED_PRECONDITION
            assert "gyre upgrade finalize" in error.details()

        restart_node(third, GYRE, traffic)
        for program in RELEASED_GYRE, GYRE:
            for node in nodes:
                restart_node(node, program, traffic)
            increment_through_each_node()
            traffic.check_reads(first)

        assert b"uses protocol 3" in second.run_cli("upgrade", "finalize").stdout
        wait_until(lambda: all(node.run_cli_json("status")["protocol"] == 3 for node in nodes))
        assert call_transaction(third, operations=TRANSFER).results[1].increment.value == 1
        increment_through_each_node()
        traffic.wait_for_progress()
        for node in nodes:
            traffic.check_reads(node)

    late_node = cluster.create_node("--join", first.address)
    late_node.program = RELEASED_GYRE
    late_node.start()
    wait_until(lambda: any(f"rejecting {late_node.address}" in node.read_output()
                           for node in nodes))
    assert len(first.get_members()) == 3

    assert third.stop() == 0
    third.program = RELEASED_GYRE
    assert third.start().wait() != 0
    assert "format" in third.read_output(tail_bytes=500)
