"""Reads the nodes' stored records with RocksDB's ldb tool, independently of Gyre."""

import os
import shutil
import subprocess
import tempfile

import xxhash

from harness import wait_until
from stubs import admin

# Without the store's options, ldb aborts on the logs that the manifest tracks.
LDB_FLAGS = ["--try_load_options", "--ignore_unknown_options"]
# The key and record layouts are defined in item_key.h and record.h under storage/.
KEY_HEADER_BYTES = 14
FIRST_SYSTEM_KEYSPACE = 0xfffffffd
HAS_VALUE, HAS_VERSIONS, HAS_EXPIRY, HAS_UPDATE_HISTORY = 1, 2, 4, 8
HAS_REQUEST_LOG, HAS_INTENT = 16, 32


def _decode_value(record):
    flags = record[0]
    offset = 17 + (32 if flags & HAS_VERSIONS else 0) + (8 if flags & HAS_EXPIRY else 0)
    if flags & HAS_UPDATE_HISTORY:
        offset += 9 + 16 * record[offset + 8]
    for section_flag in HAS_REQUEST_LOG, HAS_INTENT:
        if flags & section_flag:
            offset += 4 + int.from_bytes(record[offset:offset + 4], "little")
    return record[offset:] if flags & HAS_VALUE else None


def _scan_copy(store_directory):
    """Fails an assertion if the node added or removed a file while the copy was made."""
    with tempfile.TemporaryDirectory(prefix="gyre-copy-") as copy_directory:
        files = os.listdir(store_directory)
        try:
            for name in files:
                if name != "scratch":
                    shutil.copyfile(store_directory / name, f"{copy_directory}/{name}")
        except FileNotFoundError as error:
            raise AssertionError(error)
        assert os.listdir(store_directory) == files
        scan = subprocess.run(["ldb", f"--db={copy_directory}", *LDB_FLAGS, "--hex", "scan"],
                              capture_output=True, text=True)
        assert scan.returncode == 0, scan.stderr
        return scan


def read_disk_records(node):
    """Returns the records of a node's items by key. A tombstone's value is None."""
    records = {}
    for line in wait_until(lambda: _scan_copy(node.data_directory / "db")).stdout.splitlines():
        key, record = (bytes.fromhex(hex_field[2:]) for hex_field in line.split(" : "))
        if int.from_bytes(key[2:6], "big") < FIRST_SYSTEM_KEYSPACE:
            records[key[KEY_HEADER_BYTES:]] = _decode_value(record)
    return records


def check_disks(nodes, items):
    """Checks that each node stores its ranges and no others. None in `items` means deleted.

    The ring must be stable. A record in a range that the node does not replicate fails immediately.
    Missing or stale records are retried for 30 s, because a write is acknowledged before its last
    replica has it.
    """
    ring = nodes[0].admin.GetRing(admin.GetRingRequest())
    addresses = [node.address for node in ring.nodes]
    assert sorted(addresses) == sorted(node.address for node in nodes)
    replicas = [addresses[index] for index in ring.replicas]
    replica_sets = [set(replicas[i:i + ring.copies]) for i in range(0, len(replicas), ring.copies)]
    replica_count = nodes[0].admin.GetStatus(admin.GetStatusRequest()).replicas
    assert {len(replica_set) for replica_set in replica_sets} == {min(replica_count, len(nodes))}

    def is_replica(key, node):
        return node.address in replica_sets[xxhash.xxh3_64_intdigest(key) * ring.ranges >> 64]

    def check_complete(node, records):
        stale_keys = [key for key, value in items.items()
                      if records.get(key) != value and is_replica(key, node)]
        assert not stale_keys[:5], f"{node.address} has {len(stale_keys)} records missing or stale"
        return True

    for node in nodes:
        records = read_disk_records(node)
        unowned_keys = [key for key in records if not is_replica(key, node)]
        assert not unowned_keys[:5], (
            f"{node.address} has {len(unowned_keys)} records of other nodes' ranges")
        unchecked_records = [records]
        wait_until(lambda: check_complete(node, unchecked_records.pop() if unchecked_records
                                          else read_disk_records(node)), timeout=30)
    return True


def check_cluster(cluster, nodes, items):
    """Waits until the ring is stable with `nodes`, then checks `items` on disk and by reads."""
    cluster.wait_until_rebalanced(nodes)
    check_disks(nodes, items)
    assert nodes[-1].read_items(items) == items
