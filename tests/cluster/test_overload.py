"""High-volume, stalled and numerous clients, overload, and descriptor exhaustion."""

import json
import os
import resource
from pathlib import Path

import grpc
import pytest

from floods import VALUE_BYTES_MAX, check_other_client_is_served, open_clients, open_raw_connections
from harness import (GYRE, HAS_SANITIZER, HAS_THREAD_SANITIZER,
                     expect_rpc_error, has_not_applied_trailer, make_get_operation,
                     make_preload_prefix, make_put_operation, run_in_background, wait_until)
from stubs import health, kv
from web import scrape_metrics

MEMORY_BUDGET_BYTES = 512 * 2**20


@pytest.fixture
def nodes(cluster):
    """Three nodes. Teardown checks that none exceeded its memory budget or was declared dead."""
    cluster.http_enabled = True
    nodes = cluster.bootstrap(3, nodes=cluster.create_peers(3, "--memory", MEMORY_BUDGET_BYTES))
    yield nodes
    for node in nodes:
        print(f"{node.address} has had {node.get_peak_resident_bytes() >> 20} MiB")
        assert HAS_SANITIZER or node.get_peak_resident_bytes() < MEMORY_BUDGET_BYTES
        assert " is dead" not in node.read_output()


def count_rejections(calls):
    """Waits for `calls`, each of which must succeed or be rejected with RESOURCE_EXHAUSTED."""
    errors = [call.exception() for call in calls if call.exception()]
    for error in errors:
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and has_not_applied_trailer(
            error), (error)
    return len(errors)


def write_large_items(node, item_count):
    items = {b"large%d" % i: os.urandom(VALUE_BYTES_MAX) for i in range(item_count)}
    node.write_items(items)
    return items


@pytest.mark.parametrize("client_count, stream_count", [(1, 1), (1, 100), (20, 2)])
def test_pipelines_that_never_read(nodes, client_count, stream_count):
    items = write_large_items(nodes[0], 8)
    request = kv.PipelineRequest(operations=[make_get_operation(key) for key in items] * 2000)
    with open_clients(nodes[0], client_count, ("grpc.http2.bdp_probe", 0)) as stubs:
        calls = [stub.Pipeline(iter([request] * 8)) for stub in stubs for _ in range(stream_count)]
        wait_until(lambda: scrape_metrics(nodes[0])["gyre_in_flight_bytes"] > 2 * VALUE_BYTES_MAX)
        check_other_client_is_served(nodes[0])
        # A stream is cancelled only when another one lacks memory.
        assert len(calls) > 1 or not calls[0].done()
        if client_count == 1:
            wait_until(lambda: nodes[0].read_items(items) == items)
    wait_until(lambda: scrape_metrics(nodes[0])["gyre_in_flight_bytes"] == 0)


def test_a_stalled_stream_is_cancelled_when_other_clients_need_its_memory(nodes):
    items = write_large_items(nodes[0], 8)
    request = kv.PipelineRequest(operations=[make_get_operation(key) for key in items] * 100)
    put = kv.PutRequest(key=b"needy", value=bytes(VALUE_BYTES_MAX))
    with open_clients(nodes[0], 1, ("grpc.http2.bdp_probe", 0)) as (stub,):
        stalled_stream = stub.Pipeline(iter([request]))
        wait_until(lambda: scrape_metrics(nodes[0])["gyre_in_flight_bytes"] > 8 * VALUE_BYTES_MAX)

        def has_released_memory():
            count_rejections([nodes[0].kv.Put.future(put) for _ in range(12)])
            return scrape_metrics(nodes[0])["gyre_in_flight_bytes"] < VALUE_BYTES_MAX

        wait_until(has_released_memory)
        assert expect_rpc_error(list, stalled_stream).code() == grpc.StatusCode.CANCELLED


@pytest.mark.parametrize("client_count, concurrency", [(1, 300), (10, 20)])
def test_continuous_puts_of_the_largest_value(nodes, client_count, concurrency):
    put = kv.PutRequest(key=b"flood_key", value=os.urandom(VALUE_BYTES_MAX))
    rejection_counts = []
    with open_clients(nodes[0], client_count) as stubs:
        def send_puts(client_index):
            rejection_counts.append(count_rejections([stubs[client_index].Put.future(put)
                                                      for _ in range(concurrency)]))

        with run_in_background(send_puts, client_count):
            wait_until(lambda: len(rejection_counts) >= 2 * client_count
                       and sum(rejection_counts) > 0)
            check_other_client_is_served(nodes[0], 8)
    assert nodes[1].get(b"flood_key") == put.value


@pytest.mark.parametrize("key_count", [1, 5 if HAS_SANITIZER else 40])
def test_small_requests_with_gigabytes_of_responses(nodes, key_count):
    items = write_large_items(nodes[0], key_count)
    gets = [kv.GetRequest(key=key) for key in items] * (1000 // key_count)
    with open_clients(nodes[0], 1) as (stub,):
        # Without a majority, the node buffers its local replica's values and cannot respond.
        with nodes[1].suspend_process(), nodes[2].suspend_process():
            calls = [stub.Get.future(get) for get in gets]
            wait_until(lambda: scrape_metrics(nodes[0])["gyre_requests_in_flight"] > 100)
        check_other_client_is_served(nodes[0], 8)
        for get, call in zip(gets, calls):
            assert has_not_applied_trailer(call.exception()) if call.exception() else (
                call.result().value == items[get.key])


def test_blocked_reads_do_not_starve_large_reads(cluster):
    nodes = cluster.bootstrap(3, nodes=cluster.create_peers(3, "--memory", "192MiB"))
    items = write_large_items(nodes[0], 5)
    nodes[2].kill()
    with open_clients(nodes[0], 1) as (stub,):
        blocked_calls = [stub.Get.future(kv.GetRequest(key=key, consistency=kv.CONSISTENCY_ALL))
                         for key in list(items)[1:]]
        for _ in range(5):
            assert nodes[0].get(b"large0") == items[b"large0"]
        assert all(call.exception() for call in blocked_calls)


def test_minimum_memory_serves_the_largest_pages_to_a_single_client(cluster):
    node, = cluster.bootstrap(1, nodes=cluster.create_peers(1, "--memory", "192MiB"))
    items = {b"%d" % i: os.urandom(VALUE_BYTES_MAX if i % 2 else 900_000) for i in range(40)}
    node.write_items(items)
    assert node.read_items(items) == items
    node.run_cli("backup", cluster.directory / "backup")


def test_cancelled_scans(nodes):
    items = {b"%d" % i: os.urandom(50_000) for i in range(400)}
    nodes[0].write_items(items)
    with open_clients(nodes[0], 4) as stubs:
        def start_and_cancel_scans(client_index):
            calls = [stubs[client_index].Scan.future(kv.ScanRequest()) for _ in range(300)]
            calls[0].exception()
            for call in calls:
                call.cancel()

        with run_in_background(start_and_cancel_scans, len(stubs)):
            wait_until(lambda: scrape_metrics(nodes[0])["gyre_refusals_total"] > 1000)
            check_other_client_is_served(nodes[0], 8)
    wait_until(lambda: scrape_metrics(nodes[0])["gyre_in_flight_bytes"] == 0)


def test_thousands_of_idle_connections(nodes):
    check_other_client_is_served(nodes[0], 1)
    with run_in_background(lambda _: check_other_client_is_served(nodes[1], 1)):
        with open_raw_connections(nodes[0], 6000):
            # A new client is served once the earlier connections have been accepted.
            wait_until(lambda: nodes[0].run_cli("put", "late", "comer", "--consistency", "all"))
            assert nodes[0].count_descriptors() < 2000


def test_descriptor_exhaustion(cluster):
    nodes = cluster.bootstrap(3)
    pid = nodes[0].popen.pid
    original_limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)

    # Clients cannot take the descriptors that the store and the peers need.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (200, original_limits[1]))
    with open_raw_connections(nodes[0], 600):
        wait_until(lambda: nodes[0].run_cli("put", "key", "value", "--consistency", "all"))
        assert nodes[0].count_descriptors() < 200

    if HAS_SANITIZER and not HAS_THREAD_SANITIZER:
        pytest.skip("UBSan's runtime needs descriptors of its own")
    # With no free descriptor, the node cannot open a new WAL file.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, original_limits[1]))
    items = {b"%d" % i: os.urandom(2**20) for i in range(80)}
    with open_raw_connections(nodes[0], 50):
        nodes[1].write_items(items)
        wait_until(lambda: "Too many open files" in nodes[0].read_output())
    resource.prlimit(pid, resource.RLIMIT_NOFILE, original_limits)
    wait_until(lambda: nodes[0].run_cli("put", "key", "again", "--consistency", "all"))
    assert nodes[0].read_items(items) == items


def test_health_watches_are_limited(cluster):
    node, = cluster.bootstrap(1)
    watches = [node.health.Watch(health.HealthCheckRequest()) for _ in range(200)]
    wait_until(lambda: sum(watch.done() for watch in watches) >= 100)
    assert node.get_health_status() == "SERVING" and node.run_cli_json("status")["nodes"]


def bootstrap_with_slow_disks(cluster, bytes_per_second):
    nodes = cluster.create_peers(3)
    for node in nodes:
        node.wrapper = make_preload_prefix(Path(GYRE).parent / "tests/benchmark/libslow_disk.so",
                                           SLOW_DISK_RATE=bytes_per_second)
    return cluster.bootstrap(3, nodes=nodes)


def test_writes_above_disk_throughput_are_rejected_and_not_applied(cluster):
    cluster.http_enabled = True
    node = bootstrap_with_slow_disks(cluster, 8_000_000)[0]
    value = bytes(50_000)
    calls = []
    with open_clients(node, 1) as (stub,):
        def send_puts(_):
            first_index = len(calls)
            calls.extend(stub.Put.future(kv.PutRequest(key=b"%d" % i, value=value))
                         for i in range(first_index, first_index + 10))
            node.get(b"reads go on")

        with run_in_background(send_puts):
            wait_until(lambda: scrape_metrics(node)["gyre_refusals_total"] > 0)
            # The node keeps rejecting writes that would miss their deadline, although most of its
            # memory is free.
            wait_until(lambda: scrape_metrics(node)["gyre_in_flight_bytes"] < 10_000_000)
            rejection_count = scrape_metrics(node)["gyre_refusals_total"]
            check_other_client_is_served(node, 3)
            wait_until(lambda: scrape_metrics(node)["gyre_refusals_total"] > rejection_count)
            assert scrape_metrics(node)["gyre_in_flight_bytes"] < 20_000_000
        errors = [call.exception() for call in calls]
    rejected_keys = [b"%d" % i
                     for i, error in enumerate(errors) if error and has_not_applied_trailer(error)]
    assert rejected_keys and set(node.read_items(rejected_keys).values()) == {None}


def test_a_single_stream_gets_backpressure_and_no_rejection(cluster):
    node = bootstrap_with_slow_disks(cluster, 4_000_000)[0]
    node.write_items({b"%d" % i: bytes(4000) for i in range(2500)})


def test_the_client_rejects_operations_that_would_miss_their_deadline(cluster):
    node = bootstrap_with_slow_disks(cluster, 1_000_000)[0]
    result = node.run_cli("bench", "--workload", "puts", "--value-size", 1000, "--rate", 10_000,
                          "--in-flight", 16000, "--timeout", "4s", "--duration", "5s", "--json",
                          exit_code=None)
    report = json.loads(result.stdout)
    assert result.returncode == (4 if report["unknown"] else 5)
    assert report["operations"] > 0 and report["errors"] > 0
    assert b"cluster is overloaded" in result.stderr


def test_work_whose_deadline_has_passed_is_dropped(cluster):
    node = bootstrap_with_slow_disks(cluster, 200_000)[0]
    # Each put waits for the previous one, and takes 100 ms.
    puts = [make_put_operation(b"key", b"%03d" % i + bytes(20_000)) for i in range(150)]
    results = node.kv.Batch(kv.BatchRequest(operations=puts), timeout=5).results
    last_index = max(i for i, result in enumerate(results) if not result.error.not_applied)
    assert last_index < 100 and int(node.get(b"key")[:3]) <= last_index
