"""The commands, their output and their exit codes."""

import base64
import json
import os
import re
import signal
import subprocess

import pytest

from harness import RANGE_COUNT, run_gyre, wait_until
from terminal import run_on_terminal

COMMANDS = ["demo", "serve", "init", "put", "get", "delete", "status", "ring", "locate", "node",
            "node remove", "node set", "node safe-to-stop", "rebalance", "rebalance status",
            "rebalance wait", "rebalance cancel", "rebalance throttle", "check", "bench",
            "incr", "query", "scan", "import", "export", "keyspace", "keyspace create",
            "keyspace list", "keyspace set", "keyspace drop", "plan", "node add",
            "completion", "manual"]
# A busy node would reject hundreds of concurrent calls.
SHORT_BENCH = ["bench", "--keys", 500, "--duration", "300ms", "--in-flight", 8]


def test_version_and_help():
    assert re.fullmatch(rb"gyre \d+\.\d+\.\d+\n", run_gyre("--version").stdout)
    assert b"Exit status" in run_gyre("--help").stdout
    for command in COMMANDS:
        assert f"Examples:\n  gyre {command}" in run_gyre(*command.split(),
                                                          "--help").stdout.decode()
    assert b"demo" in run_gyre(exit_code=2).stderr
    assert b"remove" in run_gyre("node", exit_code=2).stderr


@pytest.mark.parametrize("command_line, expected_message", [
    ("frobnicate", "frobnicate"),
    ("get", "KEY"),
    ("put a b c", "c"),
    ("put a ++", "++"),
    ("get a --addr nonsense", "nonsense"),
    ("get a --consistency most", "--consistency"),
    ("get a --timeout soon", "--timeout"),
    ("put a b --ttl soon", "--ttl"),
    ("put a b --if-version xyz", "--if-version"),
    ("put a b --if-version 00 --if-absent", "--if-absent"),
    ("incr a 1.5", "1.5"),
    ("incr a 9223372036854775808", "9223372036854775808"),
    ("incr a --consistency one", "ONE"),
    ("scan --segment 1", "--segments"),
    ("query a --limit 0", "--limit"),
    ("export --format xml", "--format"),
    ("keyspace set default", "--ttl"),
    ("init --replicas 8", "--replicas"),
    ("node set a", "--weight"),
    ("node set a --weight 0", "--weight"),
    ("node set a --weight nan", "--weight"),
    ("node remove nobody", "nobody"),
    ("node remove a b", "one NODE"),
    ("node remove a --accept-loss --dry-run", "--dry-run"),
    ("rebalance throttle fast", "RATE"),
    ("bench --value-size 3MiB", "--value-size"),
    ("bench --key-size 8", "key size"),
    ("bench --in-flight 0", "--in-flight"),
])
def test_bad_usage_exits_2_and_names_the_error(shared_nodes, command_line, expected_message):
    result = run_gyre(*command_line.split(), exit_code=2,
                      env=os.environ | {"GYRE_ADDR": shared_nodes[0].address})
    assert expected_message in result.stderr.decode() and not result.stdout


@pytest.mark.parametrize("command_line, expected", [
    ("stauts", "unknown command 'stauts'; did you mean 'status'?"),
    ("stauts --help", "did you mean 'status'?"),
    ("PUT get status", "unknown command 'PUT'; did you mean 'put'?"),
    ("increment visits", "did you mean 'incr'?"),
    ("node remvoe a", "unknown command 'remvoe'; did you mean 'remove'?\nSee `gyre node --help`"),
    ("token frobnicate", "choose from create, list, revoke"),
    ("status --adr=a:1", "unknown flag '--adr'; did you mean '--addr'?"),
    ("--json status", "misplaced flag '--json'"),
    ("get -- a b", "unexpected argument 'b'"),
])
def test_a_mistyped_command_or_flag_gets_a_suggestion(command_line, expected):
    result = run_gyre(*command_line.split(), exit_code=2)
    assert expected in result.stderr.decode() and not result.stdout


def test_put_get_delete(shared_nodes):
    first, second, third = shared_nodes
    assert first.run_cli("put", "greeting", "hello").stdout == b"OK\n"
    assert second.run_cli("get", "greeting").stdout == b"hello"
    third.run_cli("delete", "greeting")
    absent = first.run_cli("get", "greeting", exit_code=1)
    assert absent.stdout == b"" and b"greeting" in absent.stderr
    assert first.run_cli_json("get", "greeting", exit_code=1)["found"] is False
    assert first.run_cli_json("delete", "greeting") == {"key": "greeting", "applied": True}


@pytest.mark.parametrize("argument",
                         ["status", "[a,b]", "a,b", "{}", "%%", "++", "-x", "--json", ""])
def test_arguments_that_resemble_syntax_are_stored_verbatim(shared_nodes, argument):
    key = argument or "empty"
    run_gyre("put", "--addr", shared_nodes[0].address, "--", key, argument, stdin=b"not this")
    assert shared_nodes[1].get(key.encode()) == argument.encode()


def test_incr_and_conditional_put_output(shared_nodes):
    node = shared_nodes[0]
    assert [node.run_cli("incr", "stock", *delta_arguments).stdout
            for delta_arguments in ([], [-5])] == [b"1\n", b"-4\n"]
    assert node.run_cli("incr", "stock", "+6").stdout == b"2\n"
    node.run_cli("put", "lock", "--if-version=", "mine")
    rejected = node.run_cli("put", "lock", "--if-version=", "yours", exit_code=1)
    assert (not rejected.stdout
            and node.run_cli_json("get", "lock")["version"] in rejected.stderr.decode())


def test_a_key_may_be_named_like_a_command(shared_nodes):
    shared_nodes[0].run_cli("put", "get", "status")
    assert shared_nodes[0].run_cli("get", "get").stdout == b"status"


def test_values_pass_through_pipes_byte_for_byte(shared_nodes):
    value = os.urandom(2 << 20)
    shared_nodes[0].run_cli("put", "blob", stdin=value)
    assert b"2097152" in shared_nodes[0].run_cli("put", "blob", stdin=value + b"!",
                                                 exit_code=2).stderr
    assert b"4097" in shared_nodes[0].run_cli("get", "k" * 4097, exit_code=2).stderr
    assert shared_nodes[1].run_cli("get", "blob", "--consistency", "all").stdout == value


def test_binary_data_is_escaped_in_json_and_on_a_terminal(shared_nodes, cluster):
    node, key, value = shared_nodes[0], b"\xff\x1b[2J", b"\x00\x1b[31m\xfe\n"
    assert b"\x1b" not in node.run_cli("get", key, exit_code=1).stderr
    version = node.run_cli_json("put", key, stdin=value)["version"]
    assert node.run_cli_json("get", key) == {
        "key_base64": base64.b64encode(key).decode(), "found": True, "version": version,
        "value_base64": base64.b64encode(value).decode()}
    terminal_output = run_on_terminal(cluster, "get", key, "--addr", node.address)
    assert terminal_output == rb"\x00\x1b[31m\xfe" + b"\r\n"

    node.run_cli("put", "text", "Zürich\x1b")
    output = node.run_cli("get", "text", "--json").stdout
    assert output.isascii() and json.loads(output)["value"] == "Zürich\x1b"


def test_a_zone_name_is_escaped_in_tables(cluster):
    node, = cluster.bootstrap(1, nodes=[cluster.create_node("--zone", "east\x1b[2J")])
    for command in (["status"], ["ring"], ["locate", "key"]):
        assert rb"east\x1b[2J" in node.run_cli(*command).stdout
    assert node.get_members()[node.address]["zone"] == "east\x1b[2J"


def test_output_that_cannot_be_written_ends_the_command(shared_nodes, cluster):
    shared_nodes[0].put(b"long", bytes(1 << 20))
    get_arguments = ["get", "long", "--addr", shared_nodes[0].address]
    piped = cluster.start_process(*get_arguments, stdout=subprocess.PIPE)
    piped.popen.stdout.close()
    assert piped.wait() == -signal.SIGPIPE and piped.read_output() == ""
    with open("/dev/full", "wb") as full_device:
        process = cluster.start_process(*get_arguments, stdout=full_device)
    assert process.wait() == 3 and "cannot write" in process.read_output()


def test_status_ring_and_locate(shared_nodes):
    addresses = {node.address for node in shared_nodes}
    status = shared_nodes[0].run_cli_json("status")
    assert status["cluster_id"] and type(status["epoch"]) is int and status["moving"] is False
    assert {node["address"] for node in status["nodes"]} == addresses
    for node in status["nodes"]:
        assert (node["state"], node["zone"], node["weight"], node["share"]) == ("alive", "", 1, 1)
        assert all(type(node[field]) is int for field in ("keys", "tombstones", "bytes"))

    ring = shared_nodes[0].run_cli_json("ring")
    assert len(ring["replicas"]) == ring["ranges"] * ring["copies"] == 3 * RANGE_COUNT
    assert ({node["address"] for node in shared_nodes[0].run_cli_json("locate", "key")["replicas"]}
            == addresses)
    for command in (["status"], ["ring"], ["locate", "key"]):
        table = shared_nodes[0].run_cli(*command).stdout.decode()
        assert all(address in table for address in addresses)


def test_rebalance_commands_on_a_stable_ring(shared_nodes):
    node = shared_nodes[0]
    assert b"idle" in node.run_cli("rebalance", "status").stdout
    assert b"Nothing is moving" in node.run_cli("rebalance", "wait").stdout
    assert node.run_cli_json("rebalance", "cancel") == {"cancelled": []}
    for rate_text, rate in (("512MB", 512_000_000), ("2GiB/s", 2 << 30), ("unlimited", 0)):
        node.run_cli("rebalance", "throttle", rate_text)
        assert node.run_cli_json("rebalance", "status")["rebalance"]["throttle"] == rate


def test_an_address_that_is_down_is_skipped_or_exits_3(shared_nodes, cluster):
    stopped_node = cluster.create_node()
    for command in (["put", "k", "v"], ["get", "k"], ["delete", "k"], ["status"], ["ring"],
                    ["rebalance", "wait"], ["rebalance", "cancel"], ["init", "--max-wait", 0.5],
                    SHORT_BENCH, [*SHORT_BENCH, "--mode", "unary"]):
        assert (f"no node answers at {stopped_node.address}"
                in stopped_node.run_cli(*command, exit_code=3).stderr.decode())
        run_gyre(*command, "--addr", f"{stopped_node.address},{shared_nodes[0].address}")


def test_a_write_with_no_majority_exits_3(cluster):
    first, second = cluster.bootstrap(2)
    second.kill()
    assert first.run_cli("put", "key", "value", exit_code=3).stderr
    first.run_cli("get", "key", "--consistency", "one", exit_code=1)


def test_a_write_with_no_response_exits_4(cluster):
    first, second = cluster.bootstrap(2)
    second.popen.send_signal(signal.SIGSTOP)
    result = first.run_cli("put", "key", "value", "--timeout", "300ms", exit_code=4)
    assert b"outcome unknown" in result.stderr


def test_init_reports_what_it_waits_for_and_is_idempotent(cluster):
    first, second = cluster.create_peers(2)
    init = cluster.start_process("init", "--addr", first.address, "--ranges", 64, "--replicas", 2)
    wait_until(lambda: "no node answers" in init.read_output())
    first.start()
    wait_until(lambda: second.address in init.read_output())
    assert b"ranges" in first.run_cli("init", "--ranges", 100, exit_code=2).stderr
    second.start()
    assert init.wait() == 0 and "is founded: 2 nodes, 2 replicas, 64 ranges" in init.read_output()

    second_init = second.run_cli_json("init")
    assert not second_init["founded"] and second_init["cluster_id"] in init.read_output()


@pytest.mark.parametrize("mode", ["pipeline", "unary"])
@pytest.mark.parametrize("workload", ["puts", "gets", "mixed", "conditional", "counter",
                                      "increments --distribution zipf --exponent 1.2",
                                      "b --rate 500", "d --distribution zipf", "e", "f"])
def test_bench_reports_no_errors(shared_nodes, mode, workload):
    report = shared_nodes[0].run_cli_json(*SHORT_BENCH, "--mode", mode, "--workload",
                                          *workload.split())
    assert report["operations"] > 0 and report["ops_per_second"] > 0
    assert 0 < report["p50_us"] <= report["p99_us"] <= report["p999_us"] <= report["max_us"]
    assert report["errors"] == report["unknown"] == report["absent"] == report["wrong"] == 0


@pytest.mark.parametrize("mode", ["pipeline", "unary"])
def test_bench_detects_a_wrong_value(shared_nodes, mode):
    shared_nodes[0].put(b"~bench/0", b"not from bench")
    report = shared_nodes[0].run_cli_json("bench", "--mode", mode, "--workload", "gets",
                                          "--no-preload", "--keys", 1, "--key-size", 8,
                                          "--duration", "100ms", exit_code=3)
    assert report["wrong"] == report["operations"] > 0


@pytest.mark.parametrize("mode", ["pipeline", "unary"])
def test_bench_does_not_count_a_later_item_as_the_requested_one(shared_nodes, mode):
    report = shared_nodes[0].run_cli_json(*SHORT_BENCH, "--mode", mode,
                                          "--workload", "e", "--key-size", 30, "--no-preload")
    assert report["absent"] > 0 and report["wrong"] == 0


def test_bench_draws_a_progress_bar_on_a_terminal(shared_nodes, cluster):
    terminal_output = run_on_terminal(cluster, "bench", "--keys", 500, "--duration", "1s",
                                      "--addr", shared_nodes[0].address)
    assert re.search(rb"Measuring \[#+ *\] \d+%, [\d,]+ ops/s, 1s left", terminal_output), (
        terminal_output)


def test_ctrl_c_ends_bench_with_a_report(shared_nodes, cluster):
    bench = cluster.start_process("bench", "--keys", 500, "--duration", "1h30m",
                                  "--addr", shared_nodes[0].address)
    wait_until(lambda: "Measuring" in bench.read_output())
    assert bench.stop(signal.SIGINT) == 130
    assert "OPS/S" in bench.read_output() and "\x1b" not in bench.read_output()
