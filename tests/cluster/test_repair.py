"""Automatic recovery from full disks and unavailable replicas, and tombstone collection."""

import time

import pytest

from disk import read_disk_records
from harness import HAS_SANITIZER, wait_until
from traffic import bootstrap_with_items, make_random_items

MEGABYTE = 1 << 20


@pytest.fixture(scope="module", autouse=True)
def cluster_with_tombstones(module_cluster):
    """Set up first and checked last, so that the wait for collection overlaps the other tests."""
    nodes, items = bootstrap_with_items(module_cluster, 3)
    deleted_items = dict.fromkeys(list(items)[:400])
    nodes[0].write_items(deleted_items)
    deadline = time.monotonic() + 180
    wait_until(lambda: list(read_disk_records(nodes[0]).values()).count(None) == len(deleted_items))
    return nodes, {key: items[key] for key in items if key not in deleted_items}, deadline


def test_memory_stays_in_its_budget_while_a_replica_is_suspended(cluster):
    cluster.thread_count = 1
    first, second, third = cluster.bootstrap(3, nodes=cluster.create_peers(3, "--memory", "256MiB"))
    items = make_random_items(200, 64 << 10)

    def write_and_get_peak_megabytes(megabytes):
        for _ in range(megabytes * MEGABYTE // (len(items) * (64 << 10))):
            first.write_items(items)
        return [node.get_peak_resident_bytes() // MEGABYTE for node in (first, second)]

    with third.suspend_process():
        peaks = write_and_get_peak_megabytes(600)
        items = make_random_items(200, 100)
        first.write_items(items)
    # A sanitizer's own memory counts toward the resident size.
    if not HAS_SANITIZER:
        assert max(peaks) <= 256
    wait_until(lambda: first.run_cli("check"))
    assert third.read_items(items) == items


def test_tombstones_are_collected_in_an_idle_cluster_within_three_minutes(cluster_with_tombstones):
    nodes, live_items, deadline = cluster_with_tombstones
    wait_until(lambda: [(member["keys"], member["tombstones"])
                        for member in nodes[0].get_members().values()]
               == [(len(live_items), 0)] * 3, timeout=deadline - time.monotonic())
    assert [read_disk_records(node) for node in nodes] == [live_items] * 3
