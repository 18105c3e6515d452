"""Returning the space of deleted data, and recovery from a full disk."""

import os
import re
from pathlib import Path

import grpc
import pytest

from harness import expect_rpc_error, has_not_applied_trailer, run_in_background, wait_until
from stubs import kv

MEGABYTE = 1 << 20


def get_allocated_bytes(node):
    total_bytes = 0
    for path in node.data_directory.rglob("*"):
        try:
            total_bytes += path.stat().st_blocks * 512
        except FileNotFoundError:
            pass
    return total_bytes


def get_written_bytes(node):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{node.popen.pid}/io").read_text())[1])


def restart_and_flush(node):
    node.stop()
    node.start().wait_for_health_status()


def bootstrap_on_small_disk(cluster, disk_megabytes, item_count):
    """Returns a single node, its disk, and the items of 1 MiB that it stores."""
    node, = cluster.create_peers(1)
    disk = cluster.mount_small_disk(node, disk_megabytes)
    cluster.bootstrap(1, "--replicas", 1, nodes=[node])
    items = {b"%d" % i: os.urandom(MEGABYTE) for i in range(item_count)}
    node.write_items(items)
    return node, disk, items


def write_until_rejected(node, keyspace):
    """Returns the items that were written, and the rejection."""
    items = {}
    with pytest.raises(grpc.RpcError) as exception_info:
        while True:
            key, value = b"key%d" % len(items), os.urandom(MEGABYTE // 2)
            node.put(key, value, keyspace=keyspace)
            items[key] = value
    return items, exception_info.value


@pytest.mark.parametrize("cause", ["deletion", "expiry", "drop"])
def test_an_idle_node_returns_the_space_of_removed_items(cluster, cause):
    node, = cluster.bootstrap(1, nodes=cluster.create_peers(1, "--memory", "256MiB"))
    node.run_cli("keyspace", "create", "bulk", *(["--ttl", "10s"] if cause == "expiry" else []))
    node.put(b"kept", b"value")
    keys = [b"%d" % i for i in range(5000)]
    value = os.urandom(20_000)
    node.run_pipeline([kv.Operation(put={"keyspace": "bulk", "key": key, "value": value})
                       for key in keys])
    assert get_allocated_bytes(node) > len(keys) * len(value)
    if cause == "deletion":
        node.run_pipeline([kv.Operation(delete={"keyspace": "bulk", "key": key}) for key in keys])
    elif cause == "drop":
        node.run_cli("keyspace", "drop", "bulk")
    wait_until(lambda: get_allocated_bytes(node) < len(keys) * len(value) / 10, 120)
    assert node.get(b"kept") == b"value"


def test_dropping_a_small_keyspace_does_not_rewrite_the_store(cluster):
    node, = cluster.bootstrap(1, "--replicas", 1, "--ranges", 16)
    node.run_cli("keyspace", "create", "small")
    node.write_items({b"%d" % i: os.urandom(20_000) for i in range(2500)})
    for i in range(10):
        node.put(b"%d" % i, b"value", keyspace="small")
    restart_and_flush(node)
    wait_until(lambda: node.get_members()[node.address]["keys"] == 2510)
    written_bytes = get_written_bytes(node)
    node.run_cli("keyspace", "drop", "small")
    wait_until(lambda: node.get_members()[node.address]["keys"] == 2500)
    assert get_written_bytes(node) - written_bytes < MEGABYTE

    # The same node does compact once that is worthwhile, and then only once.
    node.write_items({b"%d" % i: None for i in range(1500)})
    wait_until(lambda: get_allocated_bytes(node) < 30_000_000)
    assert get_written_bytes(node) - written_bytes < 25_000_000


def test_handing_over_a_few_ranges_does_not_rewrite_the_store(cluster):
    node, = cluster.bootstrap(1, "--replicas", 1)
    node.write_items({b"%d" % i: os.urandom(20_000) for i in range(2500)})
    restart_and_flush(node)
    wait_until(lambda: node.get_members()[node.address]["keys"] == 2500)
    written_bytes = get_written_bytes(node)
    joiner = cluster.join_node(node, "--weight", 0.1)
    cluster.wait_until_rebalanced([node, joiner])
    kept_count = wait_until(lambda: node.get_members()[node.address]["keys"] % 2500)
    moved_bytes = 20_000 * (2500 - kept_count)
    assert 2 * MEGABYTE < moved_bytes < 8 * MEGABYTE
    # Includes the bytes that were sent to the joiner.
    assert get_written_bytes(node) - written_bytes < 1.5 * moved_bytes


@pytest.mark.parametrize("remedy", ["delete", "drop"])
def test_a_cluster_with_full_disks_can_be_emptied(cluster, remedy):
    nodes = cluster.create_peers(3)
    for node in nodes:
        cluster.mount_small_disk(node, 96)
    first, *_ = cluster.bootstrap(3, nodes=nodes)
    first.run_cli("keyspace", "create", "bulk")
    items, rejection = write_until_rejected(first, "bulk")
    assert has_not_applied_trailer(rejection) and "disk is full" in rejection.details()
    assert len(items) > 30
    # A flush lowers the reserve that a node needs. So flush, and leave only 36 MiB.
    for node in nodes:
        restart_and_flush(node)
        filler_bytes = (96 - 36) * MEGABYTE - sum(map(len, items.values()))
        node.data_directory.with_name("filler").write_bytes(bytes(filler_bytes))
    for node in nodes:
        first.wait_for_warning(node.address, "disk full")
    assert b"accept-loss" not in first.run_cli("status", exit_code=None).stdout
    increment = kv.IncrementRequest(key=b"counter")
    assert has_not_applied_trailer(expect_rpc_error(first.kv.Increment, increment))
    assert all(first.get(key, keyspace="bulk") == value for key, value in items.items())

    if remedy == "drop":
        first.run_cli("keyspace", "drop", "bulk")
    else:
        for key in list(items)[::2]:
            assert first.delete(key, keyspace="bulk").applied
    wait_until(lambda: first.put(b"resumed", b"value", consistency=kv.CONSISTENCY_ALL))
    wait_until(lambda: not first.run_cli_json("status")["warnings"])
    assert not any("cannot write" in node.read_output() for node in nodes)


def test_deletes_work_after_another_process_has_filled_the_disk(cluster):
    node, disk, items = bootstrap_on_small_disk(cluster, 256, item_count=40)
    restart_and_flush(node)  # Deleting the WAL would otherwise free space later.
    # The node notices the shortage before the other process has taken the last of the space.
    disk.fill_space(free_megabytes=20)
    node.wait_for_warning(node.address, "disk full")
    disk.fill_space()
    assert has_not_applied_trailer(expect_rpc_error(node.put, b"rejected", b"value"))
    assert node.read_items(items) == items
    node.write_items(dict.fromkeys(items))
    wait_until(lambda: node.put(b"resumed", b"value"))
    assert node.get(b"rejected") is None


def test_a_disk_without_any_space_stops_only_writes_and_only_until_it_is_freed(cluster):
    node, disk, items = bootstrap_on_small_disk(cluster, 96, item_count=10)
    # This also takes the reserve. The tombstones then exhaust the preallocated part of the WAL.
    with run_in_background(lambda _: disk.fill_space()):
        deletes = [kv.Operation(delete={"key": bytes(4000) + b"%d" % i}) for i in range(1000)]
        wait_until(lambda: node.run_pipeline(deletes) and "cannot write" in node.read_output())
        node.wait_for_warning(node.address, "disk full", "No space")
        rejection = expect_rpc_error(node.put, b"rejected", b"value")
        assert has_not_applied_trailer(rejection) and "disk is full" in rejection.details()
        assert node.read_items(items) == items

    disk.free_space()
    wait_until(lambda: node.put(b"resumed", b"value").applied)
    assert node.read_items(items) == items and node.get(b"rejected") is None
    assert not node.run_cli_json("status")["warnings"]
