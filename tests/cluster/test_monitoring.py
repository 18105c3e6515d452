"""The HTTP port without TLS (probes, metrics and limits), and the log formats."""

import contextlib
import json
import os
import resource
import signal
import socket
import time
from datetime import datetime

import pytest

from harness import (DEFAULT_TIMEOUT_SECONDS, expect_rpc_error, run_gyre, run_in_background,
                     wait_until)
from stubs import kv
from traffic import bootstrap_with_items, make_random_items
from web import get_http_status, open_connection, scrape_metrics, send_http_request


@pytest.fixture
def cluster(cluster):
    cluster.http_enabled = True
    return cluster


@pytest.fixture(scope="module")
def node(module_cluster):
    """A single-node cluster."""
    module_cluster.http_enabled = True
    return module_cluster.bootstrap(1)[0]


def wait_for_readiness(node, status):
    wait_until(lambda: get_http_status(node.http_address, "/readyz") == status)
    assert send_http_request(node.http_address, "/healthz").text == "ok\n"


def test_a_node_is_ready_only_in_a_cluster_and_with_a_majority(cluster):
    first, second, third = (node.start() for node in cluster.create_peers(3))
    first.wait_for_health_status("NOT_SERVING")
    wait_for_readiness(first, 503)
    wait_until(lambda: scrape_metrics(first)["gyre_ready"] == 0)
    assert "gyre init" in send_http_request(first.http_address, "/api/status").text
    first.run_cli("init")
    wait_for_readiness(first, 200)

    third.kill()
    wait_until(lambda: scrape_metrics(first)['gyre_nodes{state="dead"}'] == 1)
    assert get_http_status(first.http_address, "/readyz") == 200
    second.kill()
    wait_for_readiness(first, 503)
    assert scrape_metrics(first)["gyre_ranges_without_majority"] == 16384
    second.start()
    wait_for_readiness(first, 200)


def test_a_node_that_drains_is_not_ready(cluster):
    first, _, third = cluster.bootstrap(3)
    wait_for_readiness(first, 200)
    with third.suspend_process():
        pending_put = first.kv.Put.future(kv.PutRequest(key=b"k", consistency="CONSISTENCY_ALL"))
        wait_until(lambda: scrape_metrics(first)["gyre_requests_in_flight"] == 1)
        first.popen.send_signal(signal.SIGTERM)
        wait_for_readiness(first, 503)
        assert not pending_put.done()
    assert first.wait() == 0


def test_the_http_port_serves_while_the_disk_is_full(cluster):
    node = cluster.create_node()
    disk = cluster.mount_small_disk(node, 48)
    cluster.bootstrap(1, nodes=[node])
    wait_for_readiness(node, 200)
    # This also takes the reserve. The tombstones then exhaust the preallocated part of the WAL.
    with run_in_background(lambda _: disk.fill_space()):
        deletes = [kv.Operation(delete={"key": bytes(4000) + b"%d" % i}) for i in range(1000)]
        wait_until(lambda: node.run_pipeline(deletes) and "cannot write" in node.read_output())
        wait_for_readiness(node, 503)
        assert scrape_metrics(node)["gyre_store_sound"] == 0
    disk.free_space()
    wait_for_readiness(node, 200)
    assert scrape_metrics(node)["gyre_store_sound"] == 1


def test_metrics_count_client_operations(node):
    initial_samples = scrape_metrics(node)
    node.write_items(make_random_items(50, 100))
    node.delete(b"key0")
    node.put(b"word", b"no number")
    expect_rpc_error(node.kv.Increment, kv.IncrementRequest(key=b"word"))
    deltas = {name: value - initial_samples[name] for name, value in scrape_metrics(node).items()}
    assert {name: count for name, count in deltas.items() if "operations" in name and count} == {
        'gyre_operations_total{kind="put",outcome="done"}': 51,
        'gyre_operations_total{kind="delete",outcome="done"}': 1,
        'gyre_operations_total{kind="increment",outcome="not_applied"}': 1}
    assert deltas['gyre_operation_duration_seconds_bucket{kind="put",le="+Inf"}'] == 51
    assert deltas['gyre_operation_duration_seconds_sum{kind="put"}'] > 0
    assert deltas["gyre_replica_requests_total"] >= 52

    wait_until(lambda: scrape_metrics(node)["gyre_keys"] == 50)
    start_time, samples, end_time = time.time(), scrape_metrics(node), time.time()
    assert start_time - 0.001 < samples["gyre_clock_seconds"] < end_time + 0.001
    assert samples["gyre_rocksdb_memtable_bytes"] > 0
    assert 0 < samples["gyre_disk_free_bytes"] < samples["gyre_disk_bytes"]


def test_a_get_that_waits_for_no_peer_is_timed(cluster):
    node, = cluster.bootstrap(1, "--replicas", 1)
    for _ in range(200):
        node.get(b"key")
    assert scrape_metrics(node)['gyre_operation_duration_seconds_sum{kind="get"}'] > 0


def test_metrics_show_a_clock_that_is_ahead(cluster):
    correct_node, skewed_node = cluster.create_peers(2)
    skewed_node.set_clock_offset("+1h")
    # Under faketime gRPC's timers fire an hour late, so the first connection attempt must succeed.
    correct_node.start().wait_for_health_status("NOT_SERVING")
    skewed_node.start().wait_for_health_status("NOT_SERVING")
    correct_node.run_cli("init")
    skewed_node.wait_for_health_status()
    assert (scrape_metrics(skewed_node)["gyre_clock_seconds"] - time.time()
            == pytest.approx(3600, abs=DEFAULT_TIMEOUT_SECONDS))
    assert (scrape_metrics(correct_node)["gyre_clock_lead_seconds"]
            == pytest.approx(3600, abs=DEFAULT_TIMEOUT_SECONDS))
    assert scrape_metrics(skewed_node)["gyre_clock_lead_seconds"] < 1


def test_metrics_report_repair_and_transfer(cluster):
    nodes, items = bootstrap_with_items(cluster, 3, "--ranges", 64, item_count=300, value_size=1000)
    nodes[2].kill()
    nodes[0].write_items(dict.fromkeys(items, b"newer" * 200))
    # Otherwise nodes[0] would deliver the queued writes, and leave nothing to repair.
    nodes[0].kill()
    for node in nodes[0], nodes[2]:
        node.start().wait_for_health_status()
    wait_until(lambda: sum(scrape_metrics(node)["gyre_repairs_total"] for node in nodes) > 0)

    nodes[0].run_cli("rebalance", "throttle", "1KiB")
    joining_node = cluster.join_node(nodes[0]).wait_for_health_status()
    wait_until(lambda: scrape_metrics(joining_node)["gyre_transfer_received_bytes"] > 0)
    assert scrape_metrics(joining_node)["gyre_rebalancing"] == 1
    assert 0 < scrape_metrics(joining_node)["gyre_transfer_ranges_left"] <= 48
    nodes[0].run_cli("rebalance", "throttle", "0")
    cluster.wait_until_rebalanced([*nodes, joining_node])
    samples = scrape_metrics(joining_node)
    assert samples["gyre_rebalancing"] == samples["gyre_transfer_ranges_left"] == 0
    assert samples["gyre_share_ratio"] == pytest.approx(0.75, abs=0.05)
    assert samples["gyre_rocksdb_file_bytes"] > 0


@pytest.mark.parametrize("host, status", [
    ("localhost", 200), ("LOCALHOST:9", 200), ("[::1]:7480", 200), ("127.0.0.2", 200),
    ("rebound.example", 421), ("localhost.example:7480", 421), ("127.0.0.1.example", 421),
    ("localhost:80@rebound.example", 421), ("", 421)])
def test_the_host_header_must_name_this_node(node, host, status):
    for path in "/", "/metrics", "/api/status":
        assert get_http_status(node.http_address, path, Host=host) == status
    assert get_http_status(node.http_address, "/healthz", Host=host) == 200


def test_the_http_port_is_read_only_and_sets_security_headers(node):
    for method in "POST", "PUT", "DELETE", "OPTIONS":
        assert get_http_status(node.http_address, "/api/status", method=method) == 405
    assert get_http_status(node.http_address, "/../identity.doc") == 404
    assert get_http_status(node.http_address, "/api/locate") == 400
    assert get_http_status(node.http_address, "/api/locate?key=" + "k" * 4097) == 400
    page = send_http_request(node.http_address, "/",
                             **{"Accept-Encoding": "br", "Range": "bytes=0-,0-,0-"})
    assert page.status == 200 and page.text.count("<title>") == 1
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert "Access-Control-Allow-Origin" not in page.headers


@pytest.mark.parametrize("start, filler", [(b"GET /", b"a"), (b"GET / HTTP/1.1\r\n", b"A: b\r\n")])
def test_an_unbounded_request_is_disconnected(node, start, filler):
    with open_connection(node.http_address) as client, pytest.raises(ConnectionError):
        client.sendall(start)
        # 64 MiB exceeds the kernel's socket buffers.
        client.sendall(filler * ((64 << 20) // len(filler)))
    assert get_http_status(node.http_address, "/healthz") == 200


def test_slow_clients_are_disconnected(node):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(open_connection(node.http_address)) for _ in range(20)]
        for client in clients:
            client.sendall(b"GET / HTTP/1.1\r\n")
        assert get_http_status(node.http_address, "/healthz") == 200
        assert clients[0].recv(100) == b""


def test_slow_clients_do_not_delay_the_probes(node):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(open_connection(node.http_address)) for _ in range(600)]
        for client in clients:
            with contextlib.suppress(ConnectionError):
                client.sendall(b"GET / HTTP/1.1\r\n")
        assert get_http_status(node.http_address, "/healthz") == 200
        # The probe has not waited for the last of them to time out.
        clients[-1].sendall(b"Host: localhost\r\n\r\n")
        assert clients[-1].recv(100).startswith(b"HTTP/1.1 200")


def test_a_long_range_header_does_not_overflow_the_stack(cluster):
    node = cluster.create_node()
    node.wrapper = ["prlimit", f"--stack={2 << 20}"]
    cluster.bootstrap(1, nodes=[node])
    header = b"Range: bytes=" + b"1" * 8100 + b"-\r\n"
    for preceding_header in b"", b"Host: localhost\n":
        with open_connection(node.http_address) as client:
            client.sendall(b"GET /healthz HTTP/1.1\r\n" + preceding_header + header + b"\r\n")
            assert client.recv(100).startswith(b"HTTP/1.1 200")


def test_a_node_with_many_open_files_still_responds(cluster):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    node = cluster.create_node()
    with contextlib.ExitStack() as stack:
        # select() takes no descriptor above 1,023.
        descriptors = [stack.enter_context(open(os.devnull)).fileno() for _ in range(1100)]
        node.run("serve", "--data", node.data_directory, "--listen", node.address, *node.flags,
                 pass_fds=descriptors)
    wait_until(lambda: get_http_status(node.http_address, "/metrics") == 200)


def test_a_port_in_use_or_a_non_loopback_address_is_an_error(node, cluster):
    serve_arguments = ["serve", "--data", cluster.directory / "data",
                       "--listen", cluster.create_node().address]
    message = run_gyre(*serve_arguments, "--http", node.http_address, exit_code=3).stderr.decode()
    assert "in use" in message and "--http" in message
    assert (b"--http: 0.0.0.0:1 is not a loopback"
            in run_gyre(*serve_arguments, "--http", "0.0.0.0:1", exit_code=2).stderr)


def test_every_line_of_a_json_log_is_an_object(cluster):
    node = cluster.create_node("--log-format", "json")
    cluster.bootstrap(1, nodes=[node])
    # The keyspace is not UTF-8, for which Protocol Buffers logs an error.
    request_bytes = kv.GetRequest(keyspace="?").SerializeToString().replace(b"?", b"\xff")
    expect_rpc_error(node.channel.unary_unary("/gyre.v1.KeyValue/Get"), request_bytes,
                     timeout=DEFAULT_TIMEOUT_SECONDS)
    node.stop()
    with socket.create_server(node.reservation.getsockname()):
        assert node.start().wait() == 3
    node.run("serve", "--log-format", "json", "--data", node.data_directory, "--tls-cert", "none",
             "--tls-key", "none", "--tls-ca", b'"\\\n\xff%v{}\xc3\xa9')
    node.wait()

    entries = [json.loads(line) for line in node.log_path.read_bytes().decode("ascii").splitlines()]
    assert all(datetime.fromisoformat(entry["time"]).tzinfo for entry in entries)
    for level, expected_message in [("info", "listens on"), ("warning", "Protocol Buffers: "),
                                    ("error", "the port is in use"),
                                    ("error", '"\\\n\ufffd%v{}é')]:
        assert any(expected_message in entry["message"]
                   for entry in entries if entry["level"] == level)
