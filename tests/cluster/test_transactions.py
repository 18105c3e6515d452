"""Request ids, transactions and the small updates, through gRPC and the CLI."""

import json
import re
import subprocess
import uuid
from pathlib import Path

import pytest
from grpc import StatusCode

from harness import GYRE, expect_rpc_error, has_not_applied_trailer, run_gyre, wait_until
from items import (call_batch, call_pipeline, call_transaction, call_unary, create_keyspace,
                   make_request_id, make_unique_key, read_cli_items, read_pages)
from stubs import kv
from tls import CertificateAuthority


@pytest.fixture
def node(shared_nodes):
    return shared_nodes[0]


@pytest.fixture
def key():
    return make_unique_key().encode()


def run_txn(node, document, *flags, **options):
    return node.run_cli("txn", *flags, stdin=json.dumps(document).encode(), **options)


def test_a_repeat_returns_the_first_outcome_through_any_node_and_call(shared_nodes, key):
    request = {"key": key, "delta": 5, "request_id": make_request_id()}
    for node, call in zip(shared_nodes, (call_unary, call_batch, call_pipeline)):
        assert call(node, "increment", **request).value == 5
        node.put(key, b"100")
    assert shared_nodes[0].get(key) == b"100"


def test_a_repeat_after_a_restart_does_not_apply(cluster):
    node, = cluster.bootstrap(1)
    put = {"request_id": make_request_id(), "return_previous": True}
    node.put(b"k", b"x" * 5000)
    first = node.put(b"k", b"new", **put)
    assert first.previous.value == b"x" * 5000
    node.delete(b"k")
    node.kill()
    repeat = node.start().wait_for_health_status().put(b"k", b"new", **put)
    assert (repeat.version, repeat.previous.omitted) == (first.version, True)
    assert node.get(b"k") is None


@pytest.mark.parametrize("make_id, code, message", [
    (lambda: b"short", StatusCode.INVALID_ARGUMENT, "request_id"),
    (lambda: uuid.uuid4().bytes, StatusCode.INVALID_ARGUMENT, "UUID"),
    (lambda: make_request_id(-700), StatusCode.FAILED_PRECONDITION, "REQUEST_EXPIRED"),
    (lambda: make_request_id(400), StatusCode.INVALID_ARGUMENT, "client's clock")])
def test_an_invalid_id_changes_nothing(node, key, make_id, code, message):
    for error in (expect_rpc_error(node.put, key, b"v", request_id=make_id()),
                  expect_rpc_error(call_transaction, node, request_id=make_id(),
                                   operations=[{"put": {"key": key}}])):
        assert error.code() == code and message in error.details()
        assert has_not_applied_trailer(error)
    assert node.get(key) is None


def test_an_id_of_another_request_is_rejected(node, key):
    request_id = make_request_id()
    node.put(key, b"first", request_id=request_id)
    error = expect_rpc_error(node.put, key, b"second", request_id=request_id)
    assert error.code() == StatusCode.INVALID_ARGUMENT and "request_id" in error.details()
    request_id = make_request_id()
    call_transaction(node, operations=[{"delete": {"key": key + b"2"}}], request_id=request_id)
    error = expect_rpc_error(call_transaction, node, operations=[{"delete": {"key": key}}],
                             request_id=request_id)
    assert error.code() == StatusCode.INVALID_ARGUMENT
    assert node.get(key) == b"first"


@pytest.mark.parametrize("offset", ["-1h", "+1h"])
def test_a_client_with_a_wrong_clock_adopts_the_time_of_the_cluster(cluster, offset):
    node = cluster.create_node()
    node.set_clock_offset(offset)  # The client's gRPC library cannot run under faketime.
    cluster.bootstrap(1, nodes=[node])
    assert node.run_cli("incr", "k").stdout == b"1\n"
    assert run_txn(node, {"operations": [{"increment": {"key": "k"}}]}).stdout == b"2\n"


def test_operations_run_in_order_across_keyspaces(node, key):
    other = {"key": key, "keyspace": create_keyspace(node)}
    response = call_transaction(node, operations=[
        {"put": {"key": key, "value": b"5"}}, {"increment": {"key": key, "delta": 2}},
        {"get": {"key": key}}, {"put": {**other, "value": b"v"}},
        {"touch": {**other, "ttl": {"seconds": 600}}},
        {"delete": {"key": key + b"2", "return_previous": True}}])
    _, increment, get, _, touch, delete = response.results
    assert response.succeeded and (increment.increment.value, get.get.value) == (7, b"7")
    assert call_unary(node, "get", key=key) == get.get
    assert call_unary(node, "get", **other) == touch.touch.item
    assert touch.touch.item.HasField("expire_time") and not delete.delete.previous.found


@pytest.mark.parametrize("test, expected", [
    ({"exists": True}, True), ({"exists": False}, False), ({"version": b""}, False),
    ({"value": b"5"}, True), ({"value": b""}, False), ({"equal_to": 5}, True),
    ({"not_equal_to": 5}, False), ({"less_than": 5}, False), ({"at_most": 5}, True),
    ({"greater_than": 5}, False), ({"at_least": 5}, True), ({"at_least": 6}, False)])
def test_conditions_choose_the_operations(node, key, test, expected):
    version = node.put(key, b"5").version
    response = call_transaction(
        node, conditions=[{"key": key, "version": version}, {"key": key, **test}],
        operations=[{"put": {"key": key + b"2", "value": b"True"}}],
        else_operations=[{"put": {"key": key + b"2", "value": b"False"}}])
    assert response.succeeded == expected
    assert node.get(key + b"2") == str(expected).encode()
    assert call_unary(node, "get", key=key).version == version


@pytest.mark.parametrize("operations, code, message", [
    ([{"increment": {"key": b"absent", "max_value": 0}}], StatusCode.OUT_OF_RANGE, "operations[1]"),
    ([{"delete": {"key": b""}}], StatusCode.INVALID_ARGUMENT, "operations[1]"),
    ([{}], StatusCode.INVALID_ARGUMENT, "operations[1]"),
    ([{"get": {"key": b"k", "keyspace": "unknown"}}], StatusCode.NOT_FOUND, "unknown"),
    ([{"get": {"key": b"%d" % i}} for i in range(128)], StatusCode.INVALID_ARGUMENT, "128")])
def test_a_failed_operation_applies_none(node, key, operations, code, message):
    error = expect_rpc_error(call_transaction, node,
                             operations=[{"put": {"key": key}}, *operations])
    assert error.code() == code and message in error.details()
    assert has_not_applied_trailer(error)
    assert node.get(key) is None


def test_the_largest_transaction_is_seen_by_scans(shared_nodes):
    keyspace = create_keyspace(shared_nodes[0])
    items = {b"%d" % i: bytes([i]) * 30_000 for i in range(128)}
    call_transaction(shared_nodes[0], operations=[
        {"put": {"keyspace": keyspace, "key": key, "value": value}}
        for key, value in items.items()])
    pages = read_pages(shared_nodes, kv.ScanRequest(keyspace=keyspace))
    assert {item.key: item.value for item in pages} == items
    pages = read_pages(shared_nodes, kv.ScanRequest(keyspace=keyspace, keys_only=True))
    assert {item.key: item.value for item in pages} == dict.fromkeys(items, b"")


def test_an_expiry_time_in_the_past_applies_to_later_operations(node, key):
    response = call_transaction(node, operations=[
        {"put": {"key": key, "value": b"5", "expire_time": {"seconds": 1000}}},
        {"get": {"key": key}}, {"increment": {"key": key}}])
    assert not response.results[1].get.found
    assert node.get(key) == b"1"


def test_txn_reports_absent_items_and_changes(node, key):
    item = {"key": key.decode()}
    document = {"operations": [{"delete": {**item, "return_previous": True}}, {"delete": item}]}
    assert run_txn(node, document).stdout == b"(absent)\nOK\n"
    assert json.loads(run_txn(node, document, "--json").stdout)["results"] == [
        {"applied": True, "previous_found": False, "previous_version": ""}, {"applied": True}]
    for document, has_changed in (({"operations": [{"get": item}]}, False), (
            {"conditions": [{**item, "exists": True}], "else_operations": [{"increment": item}]},
            True)):
        with open("/dev/full", "wb") as full_device:
            result = subprocess.run([GYRE, "txn", "--addr", node.address], stdout=full_device,
                                    input=json.dumps(document).encode())
        assert result.returncode > 1 and (result.returncode == 5) == has_changed


def test_each_item_is_authorized(cluster):
    authority = CertificateAuthority(cluster.directory / "certs")
    node = cluster.create_node(*authority.get_tls_flags("localhost")).start()
    admin_flags = authority.get_tls_flags("admin")
    node.run_cli("init", "--ranges", 64, *admin_flags)
    for keyspace in "own", "shared":
        wait_until(lambda: node.run_cli("keyspace", "create", keyspace, *admin_flags))
    token = node.run_cli("token", "create", "app", "--grant", "write:own,read:shared",
                         *admin_flags).stdout.decode().strip()
    increment = {"increment": {"key": "k", "keyspace": "own"}}
    for extra, exit_code in (
            ({"conditions": [{"key": "k", "exists": False}]}, 6),
            ({"else_operations": [{"delete": {"key": "k", "keyspace": "shared"}}]}, 6),
            ({"conditions": [{"key": "k", "keyspace": "shared", "exists": False}]}, 0)):
        result = run_txn(node, {"operations": [increment], **extra}, "--token", token,
                         "--tls-ca", authority.ca_path, exit_code=exit_code)
    assert result.stdout == b"1\n"


def test_the_documented_transaction(node):
    document = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    transaction = json.loads(re.search(r"gyre txn <<'END'\n(.*?)END", document, re.S)[1])
    node.put(b"alice", b"50")
    request_id = uuid.UUID(bytes=make_request_id())
    for _ in range(2):
        assert run_txn(node, transaction, "--request-id", request_id).stdout == b"20\n30\n"
    output = json.loads(run_txn(node, transaction, "--json", exit_code=1).stdout)
    assert (output["succeeded"], output["results"][0]["value"]) == (False, "20")


@pytest.mark.parametrize("text, message", [
    (b"", "not valid JSON"), (b"[]", "must be an object"), (b"[" * 100_000, "nested too deeply"),
    (b'{"operations": [], "operations": []}', "twice"),
    (b'{"operations": [{"put": {"key": "a"}}]}', "operations[0].put.value is missing"),
    (b'{"conditions": [{"key": "a", "atleast": 1}]}', "conditions[0].atleast is unknown"),
    (b'{"operations": [{"increment": {"key": "a", "delta": 1.5}}]}', "64-bit integer")],
    ids=range(7))
def test_invalid_json_names_the_cause(text, message):
    assert message in run_gyre("txn", stdin=text, exit_code=2).stderr.decode()


def test_touch_previous_values_bounds_and_keys_only(node, key):
    node.run_cli("touch", key, "--ttl", "1h", exit_code=1)
    assert not node.run_cli_json("delete", key, "--return-previous")["previous_found"]
    node.put(key, b"7")
    assert "expire_time" in node.run_cli_json("touch", key, "--ttl", "1h")
    assert "expire_time" not in node.run_cli_json("touch", key, "--ttl", "0")
    node.run_cli("incr", key, "4", "--max", "10", exit_code=2)
    node.run_cli("incr", key, "-8", "--min", "0", exit_code=2)
    assert node.run_cli("incr", key, "3", "--max", "10").stdout == b"10\n"
    assert node.run_cli("put", key, "new", "--return-previous").stdout == b"10"
    item, = read_cli_items(node, "query", key, "--keys-only")
    assert not item.get("value")
    assert node.run_cli_json("delete", key, "--return-previous")["previous_value"] == "new"


@pytest.mark.parametrize("workload", ["transfers", "snapshots"])
def test_bench_runs_transactions(node, workload):
    report = node.run_cli_json("bench", "--workload", workload, "--keys", 50, "--in-flight", 4,
                               "--duration", "300ms")
    assert report["ops_per_second"] > 0
