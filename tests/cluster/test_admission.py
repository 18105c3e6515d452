"""Resource use by unauthenticated callers, and probe operations."""

import threading
from types import SimpleNamespace

import grpc
import pytest

from harness import DEFAULT_TIMEOUT_SECONDS, expect_rpc_error, has_not_applied_trailer, wait_until
from stubs import admin, health, health_grpc, kv, kv_grpc
from tls import CertificateAuthority, bootstrap_with_tls, open_secure_channel
from web import make_tls_context, scrape_metrics

Code = grpc.StatusCode
MIB = 1 << 20
PUBLIC_PATHS = [f"/{service.full_name}/{method.name}" for module in (kv, admin)
                for service in module.DESCRIPTOR.services_by_name.values()
                for method in service.methods]
INTERNAL_PATHS = ["/gyre.internal.Peer/Deliver", "/gyre.internal.Peer/Identify",
                  "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
HEALTH_PATHS = ["/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"]


@pytest.fixture(scope="module")
def tls_setup(module_cluster):
    module_cluster.http_enabled = True
    authority = CertificateAuthority(module_cluster.directory / "certs")
    node, = bootstrap_with_tls(module_cluster, authority, nodes=module_cluster.create_peers(1))
    node.run_cli("keyspace", "create", "orders", *authority.get_tls_flags("admin"))
    token = node.run_cli("token", "create", "shop", "--grant", "write:orders",
                         *authority.get_tls_flags("admin")).stdout.decode().strip()
    return SimpleNamespace(node=node, authority=authority, token=token)


@pytest.mark.parametrize("path", [*PUBLIC_PATHS, *INTERNAL_PATHS])
def test_an_unauthenticated_call_is_rejected_before_its_request_is_sent(tls_setup, path):
    finished_event = threading.Event()
    with open_secure_channel(tls_setup.node, tls_setup.authority.ca_path) as channel:
        call = channel.stream_stream(path)(iter(finished_event.wait, True),
                                           timeout=DEFAULT_TIMEOUT_SECONDS / 4)
        error = expect_rpc_error(list, call)
        finished_event.set()
    assert error.code() == Code.UNAUTHENTICATED
    assert has_not_applied_trailer(error) or path in INTERNAL_PATHS


@pytest.mark.parametrize("path, certificate, compression", [
    ("/gyre.v1.KeyValue/Put", None, grpc.Compression.Gzip),
    (HEALTH_PATHS[0], None, grpc.Compression.Deflate),
    *((path, "localhost", grpc.Compression.Gzip)
      for path in ("/gyre.v1.KeyValue/Put", "/gyre.v1.KeyValue/Pipeline", "/gyre.v1.Admin/Locate",
                   *INTERNAL_PATHS))])
def test_a_compressed_request_is_rejected_without_decompression(tls_setup, path, certificate,
                                                                compression):
    peak_bytes = tls_setup.node.get_peak_resident_bytes()
    key_pair = certificate and tls_setup.authority.get_key_pair(certificate)
    with open_secure_channel(tls_setup.node, tls_setup.authority.ca_path, key_pair) as channel:
        error = expect_rpc_error(channel.unary_unary(path), bytes(48 * MIB),
                                 timeout=DEFAULT_TIMEOUT_SECONDS, compression=compression)
    assert error.code() == Code.UNIMPLEMENTED and "is disabled" in error.details()
    assert tls_setup.node.get_peak_resident_bytes() - peak_bytes < 24 * MIB


@pytest.mark.parametrize("path", HEALTH_PATHS)
def test_a_large_health_request_is_rejected_before_it_is_buffered(tls_setup, path):
    peak_bytes = tls_setup.node.get_peak_resident_bytes()
    with open_secure_channel(tls_setup.node, tls_setup.authority.ca_path) as channel:
        error = expect_rpc_error(channel.unary_unary(path), bytes(256 * MIB),
                                 timeout=DEFAULT_TIMEOUT_SECONDS)
        assert error.code() == Code.INVALID_ARGUMENT
        assert tls_setup.node.get_peak_resident_bytes() - peak_bytes < 24 * MIB

        error = expect_rpc_error(channel.unary_unary(path), bytes(4097),
                                 timeout=DEFAULT_TIMEOUT_SECONDS)
        assert error.code() == Code.INVALID_ARGUMENT and "4096" in error.details()
        response = health_grpc.HealthStub(channel).Check(health.HealthCheckRequest())
        assert response.status == response.SERVING


def read_counters(tls_setup):
    context = make_tls_context(tls_setup.authority, tls_setup.authority.get_key_pair("admin"))
    return {name: value for name, value in scrape_metrics(tls_setup.node, context).items()
            if name.startswith(("gyre_refusals", "gyre_operation", "gyre_replica_requests"))}


def test_a_client_with_a_scoped_token_causes_no_rejection(tls_setup):
    rejection_count = read_counters(tls_setup)["gyre_refusals_total"]
    tls_setup.node.run_cli("put", "k", "v", "--keyspace", "orders",
                           "--tls-ca", tls_setup.authority.ca_path, "--token", tls_setup.token)
    assert read_counters(tls_setup)["gyre_refusals_total"] == rejection_count


def test_any_grant_may_probe_and_no_metric_counts_it(tls_setup):
    counters = read_counters(tls_setup)
    operations = [kv.Operation(id=7, probe={}), kv.Operation(id=8)]
    options = {"metadata": [("authorization", f"Bearer {tls_setup.token}")],
               "timeout": DEFAULT_TIMEOUT_SECONDS}
    with open_secure_channel(tls_setup.node, tls_setup.authority.ca_path) as channel:
        kv_stub = kv_grpc.KeyValueStub(channel)

        def send_batch():
            return kv_stub.Batch(kv.BatchRequest(operations=operations), **options).results

        wait_until(lambda: send_batch()[0].HasField("probe"))
        responses = kv_stub.Pipeline(iter([kv.PipelineRequest(operations=operations)]), **options)
        streamed_results = [result for response in responses for result in response.results]
        for probe, empty in send_batch(), streamed_results:
            assert probe == kv.Result(id=7, probe={})
            assert empty.error.code == Code.INVALID_ARGUMENT.value[0]
    assert read_counters(tls_setup) == counters


def test_a_probe_fails_while_the_node_reaches_no_majority(cluster):
    first, second = cluster.bootstrap(2, "--ranges", 16)

    def get_probe_code():
        return first.run_pipeline([kv.Operation(probe={})])[0].error.code

    wait_until(lambda: get_probe_code() == Code.OK.value[0])
    with second.suspend_process():
        wait_until(lambda: get_probe_code() == Code.UNAVAILABLE.value[0])
    wait_until(lambda: get_probe_code() == Code.OK.value[0])
