"""Peak memory under floods. The budget is 256 MiB, and with GYRE_TEST_FULL=1 also 1 GiB."""

import contextlib
import os

import pytest

from floods import (VALUE_BYTES_MAX, check_other_client_is_served, encode_partial_calls,
                    open_clients, open_raw_connections)
from harness import (DEFAULT_TIMEOUT_SECONDS, HAS_SANITIZER, make_get_operation, make_put_operation,
                     run_in_background, wait_until)
from stubs import kv
from web import scrape_metrics

IS_FULL = bool(os.environ.get("GYRE_TEST_FULL"))
TIMEOUT = DEFAULT_TIMEOUT_SECONDS
LARGE_KEYS = [b"large%d" % i for i in range(20)]
LARGE_VALUE = os.urandom(VALUE_BYTES_MAX)


@pytest.fixture(params=[256, 1024] if IS_FULL else [256])
def nodes(cluster, request):
    """Three nodes with full caches. Teardown checks their peak memory, and that none was declared
    dead."""
    budget_bytes = request.param << 20
    cluster.http_enabled = True
    cluster.thread_count = 1
    nodes = cluster.bootstrap(3, nodes=cluster.create_peers(3, "--memory", budget_bytes))
    if not HAS_SANITIZER:
        nodes[0].run_cli("bench", "--workload", "gets", "--keys", budget_bytes // 40_000,
                         "--value-size", 10_000, "--duration", "500ms")
    nodes[0].write_items(dict.fromkeys(LARGE_KEYS, LARGE_VALUE))
    yield nodes
    peaks = [node.get_peak_resident_bytes() for node in nodes]
    print(f"Peak memory in MiB, of {request.param}: {[peak >> 20 for peak in peaks]}")
    assert HAS_SANITIZER or max(peaks) <= 1.1 * budget_bytes
    assert not any(" is dead" in node.read_output() for node in nodes)


@contextlib.contextmanager
def flood_with_calls(node, connection_count, start_calls, round_count=2):
    """Each connection repeatedly waits for the calls that `start_calls(stub)` returns."""
    finished_rounds = []
    with open_clients(node, connection_count) as stubs:
        def run_round(index):
            finished_rounds.append([call.exception() for call in start_calls(stubs[index])])

        with run_in_background(run_round, connection_count):
            yield
            wait_until(lambda: len(finished_rounds) >= round_count * connection_count)


def flood_with_large_puts(node):
    put = kv.PutRequest(key=b"flood_key", value=LARGE_VALUE)
    return flood_with_calls(node, 50,
                            lambda stub: [stub.Put.future(put, TIMEOUT) for _ in range(4)], 10)


def flood_with_batches(node):
    batch = kv.BatchRequest(operations=[make_get_operation(key) for key in LARGE_KEYS] * 500)
    return flood_with_calls(node, 10,
                            lambda stub: [stub.Batch.future(batch, timeout=3) for _ in range(10)])


def flood_with_large_results(node):
    """The requests are small, so only their execution shows what they need."""
    touches = [kv.TouchRequest(key=key) for key in LARGE_KEYS[:4]] * 16
    transactions = [kv.TransactRequest(operations=[*[make_get_operation(LARGE_KEYS[5])] * 7,
                                                   make_put_operation(b"flood_key%d" % i, b"")])
                    for i in range(30)]
    return flood_with_calls(node, 2, lambda stub: [
        *(stub.Touch.future(request, TIMEOUT) for request in touches),
        *(stub.Transact.future(request, TIMEOUT) for request in transactions)])


def flood_with_scans(node):
    scan = kv.ScanRequest()
    return flood_with_calls(node, 10,
                            lambda stub: [stub.Scan.future(scan, TIMEOUT) for _ in range(100)], 5)


@contextlib.contextmanager
def flood_with_unary_puts(node):
    def run_bench(_):
        node.run_cli("bench", "--mode", "unary", "--workload", "puts", "--value-size", 1000,
                     "--rate", 200_000, "--in-flight", 65536, "--timeout", "2s", "--duration", "3s",
                     exit_code=None)

    with run_in_background(run_bench):
        wait_until(lambda: scrape_metrics(node)["gyre_requests_in_flight"] > 0)
        yield


@contextlib.contextmanager
def flood_with_unread_streams(node):
    request = kv.PipelineRequest(operations=[make_put_operation(b"flood_key", LARGE_VALUE),
                                             *map(make_get_operation, LARGE_KEYS)])
    encoded = request.SerializeToString()
    with open_clients(node, 10, ("grpc.http2.bdp_probe", 0)) as stubs:
        for stub in stubs:
            stub.Pipeline._request_serializer = None  # All streams share one encoded request.
        calls = [stub.Pipeline(iter([encoded] * 4), TIMEOUT)
                 for stub in stubs for _ in range(10 if HAS_SANITIZER else 100)]
        yield
        wait_until(lambda: sum(call.done() for call in calls) > len(calls) / 2)
        for call in calls:
            call.cancel()


@contextlib.contextmanager
def flood_with_partial_messages(node):
    unary_calls = encode_partial_calls(b"Put", 4, 2 * VALUE_BYTES_MAX, 60_000)
    streams = encode_partial_calls(b"Pipeline", 4, 2 * VALUE_BYTES_MAX, 60_000)
    with open_raw_connections(node, 100, unary_calls), open_raw_connections(node, 100, streams):
        with open_raw_connections(node, 20, encode_partial_calls(b"Put", 4000, 100, 10)):
            yield


@contextlib.contextmanager
def flood_with_tiny_operations(node):
    """Parsed at once, each of these messages would take 100 MB."""
    request = kv.PipelineRequest(operations=[kv.Operation()]).SerializeToString() * 2_000_000
    with open_clients(node, 1) as (stub,):
        stub.Pipeline._request_serializer = stub.Batch._request_serializer = None
        assert "2000000 operations" in stub.Batch.future(request, TIMEOUT).exception().details()
        stream = stub.Pipeline(iter([request]), TIMEOUT)
        assert next(stream).results
        yield


FLOODS = [flood_with_large_puts, flood_with_batches, flood_with_scans, flood_with_unary_puts,
          flood_with_unread_streams, flood_with_partial_messages, flood_with_tiny_operations,
          flood_with_large_results]


@pytest.mark.parametrize("flood", FLOODS)
def test_one_flood(nodes, flood):
    check_other_client_is_served(nodes[0], 1)
    with flood(nodes[0]):
        check_other_client_is_served(nodes[0], 10)
    wait_until(lambda: scrape_metrics(nodes[0])["gyre_in_flight_bytes"] == 0)


@pytest.mark.skipif(HAS_SANITIZER, reason="a sanitized node is too slow for this load")
def test_floods_during_a_join(cluster, nodes):
    with open_raw_connections(nodes[0], 3000):
        wait_until(lambda: nodes[0].run_cli("status"))
        with contextlib.ExitStack() as stack:
            # The streams are first, since Python starts their threads slowly beside busy ones.
            for flood in (flood_with_unread_streams, flood_with_unary_puts, flood_with_batches,
                          flood_with_scans, flood_with_large_puts):
                stack.enter_context(flood(nodes[0]))
            budget_flags = nodes[0].flags[nodes[0].flags.index("--memory"):][:2]
            nodes.append(cluster.join_node(nodes[1], *budget_flags))
            wait_until(lambda: nodes[-1].address in nodes[1].get_members())
            nodes[1].run_cli("rebalance", "wait", "--max-wait", 2 * TIMEOUT)
    wait_until(lambda: nodes[0].get(LARGE_KEYS[0]) == LARGE_VALUE)
