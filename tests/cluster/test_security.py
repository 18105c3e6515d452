"""TLS, authentication and authorization."""

import os
import queue
import re
import shutil
import signal
import ssl
import stat
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from harness import (GYRE, Cluster, expect_rpc_error, has_not_applied_trailer, make_get_operation,
                     make_put_operation, run_gyre, wait_until)
from stubs import admin, health, health_grpc, kv, kv_grpc
from tls import CertificateAuthority, bootstrap_with_tls, open_secure_channel

Code = grpc.StatusCode
ROOT = Path(__file__).resolve().parents[2]
REFLECTION_PATH = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
PEER_PATHS = ["/gyre.internal.Peer/Deliver", "/gyre.internal.Peer/Identify"]
PUBLIC_PATHS = [f"/{service.full_name}/{method.name}" for module in (kv, admin)
                for service in module.DESCRIPTOR.services_by_name.values()
                for method in service.methods]
ANY_GRANT_METHODS = {"GetStatus", "GetRing", "Locate", "SafeToStop", "ListKeyspaces", "Batch",
                     "Pipeline", "Transact", "ServerReflectionInfo"}


@pytest.fixture(scope="module")
def tls_setup():
    with tempfile.TemporaryDirectory() as directory, closing(Cluster(Path(directory))) as cluster:
        trusted_ca, untrusted_ca = (CertificateAuthority(Path(directory, "own")),
                                    CertificateAuthority(Path(directory, "foreign")))
        nodes = bootstrap_with_tls(cluster, trusted_ca)

        def run_as_admin(*arguments, **options):
            return nodes[0].run_cli(*arguments, *trusted_ca.get_tls_flags("admin"), **options)

        def create_token(name, grants):
            return run_as_admin("token", "create", name, "--grant", grants).stdout.decode().strip()

        run_as_admin("keyspace", "create", "other")
        revoked_token = create_token("revoked", "admin")
        run_as_admin("token", "revoke", "revoked")
        trusted_ca.issue_invalid_certificates()
        yield SimpleNamespace(nodes=nodes, trusted_ca=trusted_ca, untrusted_ca=untrusted_ca,
                              run_as_admin=run_as_admin, create_token=create_token,
                              revoked_token=revoked_token,
                              reader_token=create_token("reader", "read"),
                              writer_token=create_token("writer", "write,admin:other"),
                              other_keyspace_token=create_token("outsider", "admin:other"))


def make_bearer_metadata(token):
    return [("authorization", f"Bearer {token}")] if token else []


def get_call_status(tls_setup, path, key_pair=None, token=None):
    """Returns the status code of an empty request to a node that did not create `token`."""
    with open_secure_channel(tls_setup.nodes[1], tls_setup.trusted_ca.ca_path, key_pair) as channel:
        response = channel.stream_stream(path)(iter([b""]), metadata=make_bearer_metadata(token),
                                               timeout=30)
        try:
            list(response)
        except grpc.RpcError:
            pass
        return response.code()


@pytest.mark.parametrize("path", [*PUBLIC_PATHS, *PEER_PATHS, REFLECTION_PATH])
def test_every_call_rejects_unauthorized_callers(tls_setup, path):
    assert get_call_status(tls_setup, path) == Code.UNAUTHENTICATED
    assert get_call_status(tls_setup, path, token=tls_setup.revoked_token) == Code.UNAUTHENTICATED
    assert get_call_status(tls_setup, path, token="guess") == Code.UNAUTHENTICATED
    # These two fail in the TLS handshake.
    assert (get_call_status(tls_setup, path, tls_setup.untrusted_ca.get_key_pair("localhost"))
            in (Code.UNAVAILABLE, Code.UNAUTHENTICATED))
    assert (get_call_status(tls_setup, path, tls_setup.trusted_ca.get_key_pair("expired"))
            == Code.UNAVAILABLE)
    assert (get_call_status(tls_setup, path, tls_setup.trusted_ca.get_key_pair("nameless"))
            == Code.PERMISSION_DENIED)

    name = path.rpartition("/")[2]
    insufficient_token = (tls_setup.other_keyspace_token if name in ("Get", "Query", "Scan") else
                          tls_setup.reader_token if "KeyValue" in path else tls_setup.writer_token)
    assert ((get_call_status(tls_setup, path, token=insufficient_token) == Code.PERMISSION_DENIED)
            == (name not in ANY_GRANT_METHODS))

    rejection_codes = Code.UNAUTHENTICATED, Code.PERMISSION_DENIED, Code.UNAVAILABLE
    assert (get_call_status(tls_setup, path, tls_setup.trusted_ca.get_key_pair("admin"))
            in rejection_codes) == (path in PEER_PATHS)
    assert get_call_status(tls_setup, path,
                           tls_setup.trusted_ca.get_key_pair("localhost")) not in rejection_codes


def test_health_needs_no_credential_but_does_need_tls(tls_setup):
    with open_secure_channel(tls_setup.nodes[0], tls_setup.trusted_ca.ca_path) as channel:
        response = health_grpc.HealthStub(channel).Check(health.HealthCheckRequest(), timeout=30)
        assert response.status == response.SERVING
    assert expect_rpc_error(tls_setup.nodes[0].get, b"k").code() == Code.UNAVAILABLE


def test_each_operation_of_a_batch_is_checked_by_its_keyspace(tls_setup):
    key_pair = tls_setup.trusted_ca.issue_client_certificate("mixed", "read,write:other")
    other_keyspace_put = kv.Operation(put=kv.PutRequest(key=b"k", value=b"v", keyspace="other"))
    with open_secure_channel(tls_setup.nodes[2], tls_setup.trusted_ca.ca_path, key_pair) as channel:
        kv_stub = kv_grpc.KeyValueStub(channel)
        denied_result, get_result, put_result = kv_stub.Batch(kv.BatchRequest(operations=[
            make_put_operation(b"k", b"v"), make_get_operation(b"k"), other_keyspace_put,
        ]), timeout=30).results
        assert (denied_result.error.code == Code.PERMISSION_DENIED.value[0]
                and denied_result.error.not_applied)
        assert get_result.HasField("get") and not get_result.get.found
        assert put_result.put.applied
        assert has_not_applied_trailer(expect_rpc_error(kv_stub.Put, kv.PutRequest(key=b"k"),
                                                        timeout=30))


def test_a_revocation_ends_a_stream_that_is_open_on_another_node(tls_setup):
    token = tls_setup.create_token("brief", "write")
    requests = queue.Queue()
    with open_secure_channel(tls_setup.nodes[2], tls_setup.trusted_ca.ca_path) as channel:
        stream = kv_grpc.KeyValueStub(channel).Pipeline(
            iter(requests.get, None), metadata=make_bearer_metadata(token), timeout=60)
        requests.put(kv.PipelineRequest(operations=[make_put_operation(b"stream", b"before")]))
        assert next(stream).results[0].put.applied
        tls_setup.run_as_admin("token", "revoke", "brief")
        requests.put(kv.PipelineRequest(operations=[make_put_operation(b"stream", b"after")]))
        error = expect_rpc_error(next, stream)
        requests.put(None)
    assert error.code() == Code.UNAUTHENTICATED and has_not_applied_trailer(error)
    assert tls_setup.run_as_admin("get", "stream").stdout == b"before"


def test_the_command_line_explains_a_rejection(tls_setup):
    node, ca_flags = tls_setup.nodes[0], ("--tls-ca", tls_setup.trusted_ca.ca_path)
    assert b"give a token" in node.run_cli("put", "k", "v", *ca_flags, exit_code=6).stderr
    assert b"revoked" in node.run_cli("get", "k", *ca_flags, "--token", tls_setup.revoked_token,
                                      exit_code=6).stderr
    assert b"'write'" in node.run_cli("put", "k", "v", *ca_flags, "--token", tls_setup.reader_token,
                                      exit_code=6).stderr
    assert b"named" in tls_setup.run_as_admin("token", "create", "reader", "--grant", "read",
                                              exit_code=2).stderr
    assert b"'own'" in tls_setup.run_as_admin("token", "create", "new", "--grant", "own",
                                              exit_code=2).stderr
    assert re.search(rb"writer +write,admin:other", tls_setup.run_as_admin("token", "list").stdout)


def test_secrets_stay_out_of_logs_and_files_are_private(tls_setup):
    tls_setup.run_as_admin("put", "diary", "a-private-value")
    for node in tls_setup.nodes:
        assert (tls_setup.reader_token not in node.read_output()
                and "a-private-value" not in node.read_output())
        assert tls_setup.reader_token.encode() not in (
            node.data_directory / "cluster.doc").read_bytes()
        for path in [node.data_directory, *node.data_directory.iterdir(),
                     *tls_setup.trusted_ca.directory.glob("*.key")]:
            assert path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) == 0, path


@pytest.mark.parametrize("ca, certificate, key, expected_message", [
    ("own/ca.crt", "own/localhost.crt", "own/admin.key", "is not the key of"),
    ("own/ca.crt", "own/admin.crt", "own/admin.key", "lacks the DNS name gyre-node"),
    ("foreign/ca.crt", "own/localhost.crt", "own/localhost.key", "fails verification against"),
    ("own/ca.key", "own/localhost.crt", "own/localhost.key",
     "is not a complete PEM certificate bundle"),
    ("own/ca.crt", "own/localhost.crt", "own/none.key", "No such file"),
    ("own/ca.crt", "own/localhost.crt", "", "all three or none"),
])
def test_a_node_reports_invalid_tls_files(tls_setup, tmp_path, ca, certificate, key,
                                          expected_message):
    result = run_gyre("serve", "--data", tmp_path, "--tls-ca", ca, "--tls-cert", certificate,
                      "--tls-key", key, exit_code=2, cwd=tls_setup.trusted_ca.directory.parent)
    assert expected_message in result.stderr.decode()


def test_certs_overwrites_nothing_without_renew(tmp_path):
    authority = CertificateAuthority(tmp_path / "certs")
    original_contents = {path: path.read_bytes() for path in authority.directory.iterdir()}
    for arguments, expected_message in [([], b"already"), (["--node", "new,localhost"], b"--renew"),
                                        (["--node", "ca", "--renew"], b"named ca"),
                                        (["--node", "host:7400"], b"leave out any port"),
                                        (["--client", "../up", "--grant", "read"], b"letters"),
                                        (["--client", "app"], b"grants")]:
        assert expected_message in run_gyre("certs", authority.directory, *arguments,
                                            exit_code=2).stderr
    assert {path: path.read_bytes() for path in authority.directory.iterdir()} == original_contents
    run_gyre("certs", authority.directory, "--node", "localhost", "--renew")
    changed = {path.name for path, text in original_contents.items() if path.read_bytes() != text}
    assert changed == {"localhost.crt", "localhost.key"}


def test_a_new_authority_is_rolled_out_under_load(cluster):
    old_ca, new_ca = (CertificateAuthority(cluster.directory / "old"),
                      CertificateAuthority(cluster.directory / "new"))
    nodes = bootstrap_with_tls(cluster, old_ca)
    bundle_path = cluster.directory / "both.crt"
    bundle_path.write_text(old_ca.ca_path.read_text() + new_ca.ca_path.read_text())
    token = nodes[0].run_cli("token", "create", "app", "--grant", "write",
                             *old_ca.get_tls_flags("admin")).stdout
    client_flags = ["--tls-ca", bundle_path, "--token", token.strip()]
    bench = cluster.start_process("bench", "--addr", nodes[0].address, "--keys", 100, "--rate", 500,
                                  "--duration", "10m", *client_flags)

    def is_serving_certificate(node, authority):
        served_certificate = ssl.get_server_certificate((node.host, node.address.partition(":")[2]))
        return served_certificate == authority.get_key_pair("localhost")[0].read_text()

    def wait_for_all_nodes(predicate):
        # Each command makes a new connection.
        wait_until(lambda: all([node.run_cli("put", "k", "v", *client_flags).stdout
                                and predicate(node) for node in nodes]))

    def is_authority_trusted(node, authority):
        certificate, key = authority.get_key_pair("admin")
        return node.run_cli("status", "--tls-ca", bundle_path, "--tls-cert", certificate,
                            "--tls-key", key, exit_code=None).returncode == 0

    for node in nodes:
        (node.tls_directory / "ca.crt").write_text(bundle_path.read_text()[:-200])
    wait_for_all_nodes(
        lambda node: "ca.crt is not a complete PEM certificate bundle" in node.read_output())
    for node in nodes:
        assert is_authority_trusted(node, old_ca) and not is_authority_trusted(node, new_ca)
        shutil.copy(bundle_path, node.tls_directory / "ca.crt")
    wait_for_all_nodes(lambda node: is_authority_trusted(node, new_ca))

    for node in nodes:
        shutil.copy(new_ca.directory / "localhost.crt", node.tls_directory)
    wait_for_all_nodes(lambda node: "is not the key of" in node.read_output())
    for node in nodes:
        assert is_serving_certificate(node, old_ca)
        shutil.copy(new_ca.directory / "localhost.key", node.tls_directory)
    wait_for_all_nodes(lambda node: is_serving_certificate(node, new_ca))

    for node in nodes:
        shutil.copy(new_ca.ca_path, node.tls_directory)
    wait_for_all_nodes(lambda node: not is_authority_trusted(node, old_ca))
    bench.stop(signal.SIGINT)
    assert re.search(r"ERRORS.*\n.* ms( +0)+\n", bench.read_output()), bench.read_output()

    # The other nodes must reconnect to the restarted node with their new certificates.
    nodes[2].stop()
    nodes[2].start()
    wait_until(lambda: nodes[0].run_cli("put", "k", "v", "--consistency", "all", *client_flags))


def test_the_documented_commands_set_up_a_cluster_across_hosts(cluster):
    network = cluster.create_network()
    certs_script, serve_script, client_script = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/security.md").read_text(), re.S)
    environment = os.environ | {"PATH": f"{Path(GYRE).parent}:{os.environ['PATH']}"}

    def run_on_admin_host(script):
        return subprocess.check_output(["sh", "-ec", script], cwd=cluster.directory,
                                       env=environment, text=True, timeout=120)

    run_on_admin_host(certs_script)
    for _ in range(3):
        host = network.add_host()
        certs_directory = cluster.directory / host / "certs"
        certs_directory.mkdir(parents=True)
        for name in "ca.crt", f"{host}.crt", f"{host}.key":
            shutil.copy(cluster.directory / "certs" / name, certs_directory)
        cluster.start_process("-ec", serve_script, program=[*network.make_host_prefix(host), "sh"],
                              cwd=certs_directory.parent, env=environment | {"HOST": host})
    assert run_on_admin_host(client_script).endswith("paid")
