"""The C++ client under failures and over TLS, and the examples and recipes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from container import make_stock_runtime_prefix
from harness import DEFAULT_TIMEOUT_SECONDS, GYRE, HAS_SANITIZER, run_gyre, wait_until
from items import put_items
from stubs import PROTO_DIRECTORY, admin, admin_grpc, kv, kv_grpc, write_stubs

ROOT = PROTO_DIRECTORY.parent
COUNTER_KEY = b"~bench/00000000+"
EXAMPLE_OUTPUT = """get: hello
put bonjour: applied
put hola: it is now bonjour
visits: 1
cart: apples
cart: pears
"""


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True,
                            timeout=5 * DEFAULT_TIMEOUT_SECONDS, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def start_bench(cluster, node, *flags):
    bench = cluster.start_process("bench", "--json", "--duration", "1h", *flags,
                                  "--addr", node.address)
    wait_until(lambda: "Measuring" in bench.read_output())
    return bench


def stop_and_get_report(bench):
    bench.stop(signal.SIGINT)
    return json.loads(re.search(r"^{.*", bench.read_output(), re.M)[0])


def wait_for_increments(node):
    target_count = int(wait_until(lambda: node.get(COUNTER_KEY))) + 200
    wait_until(lambda: int(node.get(COUNTER_KEY)) > target_count)


def test_a_rolling_restart_gated_by_safe_to_stop_shows_no_error(cluster):
    nodes = cluster.bootstrap(3)
    rate = 100 if HAS_SANITIZER else 2000
    benches = [start_bench(cluster, nodes[0], "--rate", rate, *flags) for flags in (
        ["--workload", "mixed", "--keys", 500], ["--workload", "counter"],
        ["--workload", "conditional", "--keys", 500, "--key-size", 20])]
    for node in nodes:
        wait_until(lambda: node.run_cli("node", "safe-to-stop", node.address))
        assert node.stop() == 0
        node.start().wait_for_health_status()
        wait_for_increments(node)
    reports = [stop_and_get_report(bench) for bench in benches]
    assert ([(report["errors"], report["unknown"], report["wrong"]) for report in reports]
            == [(0, 0, 0)] * 3)
    assert int(nodes[0].get(COUNTER_KEY)) == reports[1]["operations"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP],
                         ids=["killed", "suspended"])
def test_the_client_fails_over_from_its_only_seed_node(cluster, signal_number):
    nodes = cluster.bootstrap(3)
    first_replica = nodes[0].run_cli_json("locate", COUNTER_KEY)["replicas"][0]["address"]
    faulty_node, *other_nodes = sorted(nodes, key=lambda node: node.address != first_replica)
    read_bench = start_bench(cluster, faulty_node, "--workload", "gets", "--keys", 500,
                             "--rate", 1000)
    counter_bench = start_bench(cluster, faulty_node, "--workload", "counter", "--rate", 1000,
                                "--in-flight", 10000)
    wait_for_increments(faulty_node)
    faulty_node.popen.send_signal(signal_number)
    wait_for_increments(other_nodes[0])
    read_report = stop_and_get_report(read_bench)
    faulty_node.kill()
    counter_report = stop_and_get_report(counter_bench)
    assert (read_report["errors"] == read_report["wrong"] == counter_report["errors"]
            == counter_report["wrong"] == 0)
    assert (0 <= int(other_nodes[1].get(COUNTER_KEY)) - counter_report["operations"]
            <= counter_report["unknown"])


def test_an_export_fails_over_from_its_seed_node(cluster):
    first_replica, _, _ = cluster.bootstrap(3)
    keys = sorted(b"%d" % i for i in range(3000))
    put_items(first_replica, [{"key": key, "value": b"v" * 2000} for key in keys])
    export = cluster.start_process("export", "--addr", first_replica.address,
                                   stdout=subprocess.PIPE)
    # The export has several pages left, and blocks until its output is read.
    lines = [export.popen.stdout.readline() for _ in range(1000)]
    first_replica.kill()
    lines += export.popen.stdout.readlines()
    assert export.wait() == 0
    assert sorted(json.loads(command_line)["key"].encode() for command_line in lines) == keys


class MockTlsNode(kv_grpc.KeyValueServicer, admin_grpc.AdminServicer):
    """Serves callers with the correct token. Every value is the client certificate's common
    name."""

    def authenticate(self, context):
        if ("authorization", "Bearer sesame") not in context.invocation_metadata():
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        return context.auth_context()["x509_common_name"][0]

    def Pipeline(self, requests, context):
        name = self.authenticate(context)
        for request in requests:
            yield kv.PipelineResponse(results=[
                kv.Result(id=operation.id, get={"found": True, "value": name})
                for operation in request.operations])

    def Scan(self, request, context):
        return kv.ScanResponse(items=[kv.Item(key=self.authenticate(context))])

    def ListKeyspaces(self, request, context):
        return admin.ListKeyspacesResponse(keyspaces=[{"name": self.authenticate(context)}])


@pytest.fixture
def secure_address(tmp_path):
    """Writes NAME.pem and NAME.key to tmp_path, for a node, a client and an untrusted party."""
    for name in ("node", "client", "stranger"):
        run_command("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256",
                    "-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1",
                    "-keyout", f"{name}.key", "-out", f"{name}.pem", cwd=tmp_path)
    key, certificate, client_ca = ((tmp_path / name).read_bytes()
                                   for name in ("node.key", "node.pem", "client.pem"))
    server = grpc.server(ThreadPoolExecutor(4))
    kv_grpc.add_KeyValueServicer_to_server(MockTlsNode(), server)
    admin_grpc.add_AdminServicer_to_server(MockTlsNode(), server)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials(
        [(key, certificate)], client_ca, require_client_auth=True))
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(0).wait()


def test_tls_and_a_token(secure_address, tmp_path):
    environment = os.environ | {
        "GYRE_ADDR": secure_address, "GYRE_TLS_CA": "node.pem", "GYRE_TLS_CERT": "client.pem",
        "GYRE_TLS_KEY": "client.key", "GYRE_TOKEN": "sesame"}

    def run_cli(command_line, exit_code=0):
        return run_gyre(*command_line.split(" "), exit_code=exit_code, env=environment,
                        cwd=tmp_path)

    for command_line in ("get key", "scan", "keyspace list"):
        assert b"client" in run_cli(command_line).stdout
    for command_line, exit_code, expected_message in [
            ("put k v --token wrong", 6, "wrong token"),
            ("put k v --tls-ca stranger.pem", 3, "TLS"),
            ("put k v --tls-cert stranger.pem --tls-key stranger.key", 3, "TLS"),
            ("put k v --tls-key stranger.key", 2, "not the key of"),
            ("status --tls-ca stranger.pem", 3, "TLS"),
            ("get k --tls-ca missing.pem", 2, "missing.pem"),
            ("get k --tls-key client.pem", 2, "not a private key"),
            ("get k --tls-key=", 2, "together"),
            ("get k --token a\nb", 2, "token")]:
        assert expected_message in run_cli(command_line, exit_code).stderr.decode(), command_line


@pytest.fixture
def python_environment(tmp_path):
    write_stubs(tmp_path, PROTO_DIRECTORY, "gyre/v1/kv.proto")
    return os.environ | {"PYTHONPATH": str(tmp_path)}


def test_the_python_example(shared_nodes, python_environment):
    example = ROOT / "examples/python/example.py"
    assert (run_command(sys.executable, example, shared_nodes[0].address, env=python_environment)
            == EXAMPLE_OUTPUT)


def test_the_node_example(shared_nodes):
    example_directory = ROOT / "examples/node"
    if not (example_directory / "node_modules").exists():
        pytest.skip("run `npm ci` in examples/node, as `./dev test` does")
    assert (run_command("node", example_directory / "example.js", shared_nodes[1].address)
            == EXAMPLE_OUTPUT)


@pytest.mark.parametrize("compiler", ["c++", "g++-12"])
def test_the_cpp_example_builds_against_the_installed_library(cluster, tmp_path, compiler):
    build_directory, prefix = Path(GYRE).parent, tmp_path / "prefix"
    sanitize = re.search(r"GYRE_SANITIZE:STRING=(.*)",
                         (build_directory / "CMakeCache.txt").read_text())
    if compiler == "g++-12" and (sanitize[1] or not shutil.which(compiler)):
        pytest.skip("needs g++-12, and a library that does not need GCC 16's sanitizer runtimes")
    stock_prefix = make_stock_runtime_prefix()
    run_command("cmake", "--install", build_directory, "--prefix", prefix, "--component", "library")
    run_command(*stock_prefix, "cmake", "-GNinja", "-S", ROOT / "examples/cpp", "-B",
                tmp_path / "build",
                f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}",
                "-DCMAKE_CXX_FLAGS=" + (sanitize[1] and f"-fsanitize={sanitize[1]}"))
    run_command(*stock_prefix, "cmake", "--build", tmp_path / "build")
    node, = cluster.bootstrap(1)
    assert run_command(*stock_prefix, tmp_path / "build/example", node.address) == EXAMPLE_OUTPUT


def test_the_recipes(shared_nodes, python_environment):
    document = (ROOT / "docs/recipes.md").read_text()
    for command_line in re.findall(r"^gyre (.*)", document, re.M):
        shared_nodes[0].run_cli(*command_line.split())
    blocks = re.findall(r"^```python\n(.*?)^```", document, re.M | re.S)
    assert sum("\nassert " in block for block in blocks) == 8
    run_command(sys.executable, "-", input="".join(blocks),
                env=python_environment | {"GYRE_ADDR": shared_nodes[0].address})
