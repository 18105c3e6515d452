"""A bad field, flag, variable or file gets an error that names it, and changes nothing."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import symbol_database

from harness import (DEFAULT_TIMEOUT_SECONDS, GYRE, expect_rpc_error, has_not_applied_trailer,
                     make_put_operation, run_gyre, wait_until)
from stubs import admin, admin_grpc, kv, kv_grpc
from tls import CertificateAuthority, open_secure_channel

METHODS = {method.name: method for module in (kv, admin)
           for service in module.DESCRIPTOR.services_by_name.values() for method in service.methods}
OVERSIZED_KEY = b"k" * 4097
VERSION = b"\x01" * 16
OWN_ADDRESS = "the node's own address"


def make_case(value, expected_message, code="INVALID_ARGUMENT", **other_fields):
    return SimpleNamespace(value=value, expected_message=expected_message, code=code,
                           other_fields=other_fields)


def make_ttl_cases(name):
    return [make_case({"seconds": -1}, f"{name} is negative"),
            make_case({"nanos": -1}, f"{name} is negative"),
            make_case({"nanos": 10**9}, f"{name} is malformed"),
            make_case({"seconds": 2**63 - 1}, "100 years")]


def make_weight_cases(*extra_weights):
    return [make_case(weight, "weight is")
            for weight in (-1, 0.001, 1001, float("inf"), float("nan"), *extra_weights)]


def qualify_fields(method, fields):
    return {f"{method}.{name}": cases for name, cases in fields.items()}


KEY_CASES = [make_case(b"", "key is empty"), make_case(OVERSIZED_KEY, "key has 4097 bytes")]
NAME_CASES = [make_case(name, "name of a") for name in ("a b", "ü", "n" * 65, "n" * 100_000)]
KEYSPACE_CASES = [*NAME_CASES, make_case("nowhere", "keyspace 'nowhere'", "NOT_FOUND")]
NODE_CASES = [make_case("", "node id or address"),
              make_case("nobody", "address nobody", "NOT_FOUND"),
              make_case("🙂" * 10_000, "no node has", "NOT_FOUND")]
SCOPE_FIELDS = {"keyspace": KEYSPACE_CASES,
                "consistency": [make_case(4, "consistency 4"), make_case(-1, "consistency -1")]}
ITEM_FIELDS = {"key": KEY_CASES, "sort_key": [make_case(OVERSIZED_KEY, "sort key has 4097 bytes")],
               **SCOPE_FIELDS}
IF_VERSION_CASES = [*(make_case(value, "if_version")
                      for value in (b"x", VERSION + b"x", bytes(16))),
                    make_case(VERSION, "consistency ONE", consistency=kv.CONSISTENCY_ONE)]
REQUEST_ID_CASES = [make_case(b"x", "request_id"), make_case(VERSION, "request_id")]
EXPIRE_TIME_CASES = [
    *(make_case(time, "expire_time") for time in (
        {}, {"seconds": -1}, {"seconds": 2**62}, {"seconds": 1, "nanos": -1},
        {"seconds": 1, "nanos": 10**9})),
    make_case({"seconds": 2**32}, "ttl or expire_time", ttl={"seconds": 1})]
REPLACE_FIELDS = {
    "if_version": IF_VERSION_CASES, "request_id": REQUEST_ID_CASES,
    "return_previous": [make_case(True, "consistency ONE", consistency=kv.CONSISTENCY_ONE)]}
CONDITION_FIELDS = {
    "key": KEY_CASES, "sort_key": ITEM_FIELDS["sort_key"], "keyspace": KEYSPACE_CASES,
    "version": [make_case(b"x", "conditions[0]: version")],
    "value": [make_case(bytes((2 << 20) + 1), "value has 2097153 bytes")],
    **dict.fromkeys(["exists", "equal_to", "not_equal_to", "less_than", "at_most", "greater_than",
                     "at_least"], "every value is valid")}
PAGE_FIELDS = {"prefix": [make_case(OVERSIZED_KEY, "prefix has 4097 bytes")], **SCOPE_FIELDS,
               "cursor": [make_case(value, "cursor") for value in (b"x", bytes(8), bytes(30))],
               "keys_only": "both values are valid",
               "limit": "0 means a full page, and a page is capped in bytes"}
OPERATION_FIELDS = {
    "operations.id": "the server only echoes it", "operations.probe": "it has no fields",
    **{f"operations.{kind}": f"the cases of {kind.capitalize()} also run as operations"
       for kind in ("get", "put", "delete", "increment", "touch")}}

# Maps each request field to its invalid values, or to the reason that it has no case here.
CASES_BY_FIELD = {
    **qualify_fields("Get", ITEM_FIELDS),
    **qualify_fields("Put", ITEM_FIELDS),
    "Put.value": [make_case(bytes((2 << 20) + 1), "value has 2097153 bytes")],
    "Put.ttl": make_ttl_cases("ttl"),
    **qualify_fields("Put", REPLACE_FIELDS),
    "Put.if_absent": [make_case(True, "if_absent and if_version", if_version=VERSION)],
    "Put.expire_time": EXPIRE_TIME_CASES,
    **qualify_fields("Delete", ITEM_FIELDS),
    **qualify_fields("Delete", REPLACE_FIELDS),
    **qualify_fields("Increment", ITEM_FIELDS),
    "Increment.delta": [make_case(2**63 - 1, "overflow", "OUT_OF_RANGE")],
    "Increment.ttl": make_ttl_cases("ttl"),
    "Increment.min_value": [make_case(3, "below min_value", "OUT_OF_RANGE"),
                            make_case(3, "min_value", max_value=2)],
    "Increment.max_value": [make_case(1, "above max_value", "OUT_OF_RANGE")],
    "Increment.request_id": REQUEST_ID_CASES,
    **qualify_fields("Touch", ITEM_FIELDS),
    "Touch.ttl": make_ttl_cases("ttl"),
    "Touch.expire_time": EXPIRE_TIME_CASES,
    "Touch.request_id": REQUEST_ID_CASES,
    **qualify_fields("Transact.conditions", CONDITION_FIELDS),
    **qualify_fields("Transact", OPERATION_FIELDS),
    "Transact.else_operations": [make_case([{}], "else_operations[0]"),
                                 make_case([{"probe": {}}], "probe")],
    "Transact.request_id": REQUEST_ID_CASES,
    **qualify_fields("Batch", OPERATION_FIELDS),
    **qualify_fields("Pipeline", OPERATION_FIELDS),
    **qualify_fields("Query", PAGE_FIELDS),
    "Query.key": KEY_CASES,
    "Query.start": [make_case(OVERSIZED_KEY, "start has 4097 bytes")],
    "Query.end": [make_case(OVERSIZED_KEY, "end has 4097 bytes")],
    "Query.reverse": "both values are valid",
    **qualify_fields("Scan", PAGE_FIELDS),
    "Scan.segment": [make_case(1, "segment 1 of 1"),
                     make_case(2**32 - 1, "segment 4294967295", segments=2)],
    "Scan.segments": [make_case(2**32 - 1, "65536 segments")],

    "Init.nodes": [make_case(4097, "nodes is 4097")],
    "Init.replicas": [make_case(8, "replicas is 8")],
    "Init.ranges": [make_case(count, f"ranges is {count}") for count in (8, 100, 2**17)],
    "GetRing.with_load": "both values are valid",
    "ListHotKeys.limit": [make_case(101, "limit is 101")],
    "Locate.key": KEY_CASES,
    "RemoveNode.node": [*NODE_CASES, make_case(OWN_ADDRESS, "last member", "FAILED_PRECONDITION")],
    "AcceptLoss.nodes": [*NODE_CASES, make_case([], "nodes"),
                         make_case(OWN_ADDRESS, "dead", "FAILED_PRECONDITION")],
    "SafeToStop.node": [*NODE_CASES, make_case("n" * (4 << 20), "request has")],
    "Check.first_range": [make_case(16, "first_range is 16"), make_case(2**32 - 1, "first_range")],
    "SetNode.node": NODE_CASES,
    "SetNode.weight": make_weight_cases(0),
    "PlanChange.add.zone": [make_case("z" * 65, "zone has 65 bytes")],
    "PlanChange.add.weight": make_weight_cases(),
    "PlanChange.set.node": NODE_CASES,
    "PlanChange.set.weight": make_weight_cases(0),
    "PlanChange.remove": NODE_CASES,
    "SetThrottle.bytes_per_second": "0 means no limit, and any other number is a valid limit",
    "CreateKeyspace.keyspace.name": [*NAME_CASES, make_case("", "name of a keyspace")],
    "CreateKeyspace.keyspace.default_ttl": make_ttl_cases("default_ttl"),
    "SetKeyspace.keyspace.name": [*KEYSPACE_CASES, make_case("", "name of a keyspace")],
    "SetKeyspace.keyspace.default_ttl": make_ttl_cases("default_ttl"),
    "DropKeyspace.name": [*KEYSPACE_CASES, make_case("", "default keyspace")],
    "CreateToken.token.name": [*NAME_CASES, make_case("", "name of a token")],
    "CreateToken.token.grants": [
        make_case([], "grants"), make_case(["read"] * 101, "1 to 100 grants"),
        make_case("own", "grant 'own'"), make_case("read:", "grant 'read:'")],
    "RevokeToken.name": [make_case("nobody", "no token", "NOT_FOUND")],
}

# The fields of a valid request for each method. A case overrides them.
VALID_FIELDS = {
    **dict.fromkeys(["Get", "Put", "Delete", "Increment", "Touch", "Query", "Locate"],
                    {"key": b"counter"}),
    "Transact": {"conditions.key": b"counter", "conditions.exists": True},
    "SetNode": {"node": OWN_ADDRESS, "weight": 2},
    "PlanChange": {"set.node": OWN_ADDRESS, "set.weight": 2},
    "CreateKeyspace": {"keyspace.name": "new"},
    "SetKeyspace": {"keyspace.name": "default"},
    "CreateToken": {"token.name": "new", "token.grants": "read"},
}


def list_leaf_fields(descriptor, prefix):
    for field in descriptor.fields:
        path = f"{prefix}.{field.name}"
        message_type = field.message_type
        if path in CASES_BY_FIELD or message_type is None or message_type.file.package != "gyre.v1":
            yield path
        else:
            yield from list_leaf_fields(message_type, path)


def test_every_field_has_bad_values_or_a_reason():
    fields = {path for name, method in METHODS.items()
              for path in list_leaf_fields(method.input_type, name)}
    assert fields == {path for path, cases in CASES_BY_FIELD.items() if cases}


@pytest.fixture(scope="module")
def tls_setup(module_cluster):
    """One node that stores a counter. It uses TLS, which tokens require."""
    authority = CertificateAuthority(module_cluster.directory / "certs")
    node = module_cluster.create_node(*authority.get_tls_flags("localhost")).start()
    node.run_cli("init", "--ranges", 16, *authority.get_tls_flags("admin"))
    with open_secure_channel(node, authority.ca_path, authority.get_key_pair("admin")) as channel:
        kv_stub, admin_stub = kv_grpc.KeyValueStub(channel), admin_grpc.AdminStub(channel)
        wait_until(lambda: kv_stub.Put(kv.PutRequest(key=b"counter", value=b"1"),
                                       timeout=DEFAULT_TIMEOUT_SECONDS))

        def call_method(method, request):
            stub = kv_stub if hasattr(kv_stub, method) else admin_stub
            return getattr(stub, method)(request, timeout=DEFAULT_TIMEOUT_SECONDS)

        def read_state():
            status = call_method("GetStatus", admin.GetStatusRequest())
            return [status.epoch, status.rebalance,
                    [node_status.weight for node_status in status.nodes],
                    *(call_method(name, make_empty_request(name))
                      for name in ("Scan", "ListKeyspaces", "ListTokens"))]

        yield SimpleNamespace(node=node, authority=authority, channel=channel,
                              call_method=call_method, read_state=read_state)


def make_empty_request(method):
    return symbol_database.Default().GetSymbol(METHODS[method].input_type.full_name)()


def make_request(tls_setup, method, fields):
    """Sets `fields` by dotted path. A non-list value of a repeated field becomes one element."""
    request = make_empty_request(method)
    for path, value in (VALID_FIELDS.get(method, {}) | fields).items():
        *parents, name = path.split(".")
        message = request
        for parent in parents:
            message = getattr(message, parent)
            if hasattr(message, "extend"):
                message = message[0] if message else message.add()
        value = tls_setup.node.address if value is OWN_ADDRESS else value
        field = message.DESCRIPTOR.fields_by_name[name]
        if field.label == field.LABEL_REPEATED and not isinstance(value, list):
            value = [value]
        message.MergeFrom(type(message)(**{name: value}))
    return request


def collect_rejections(tls_setup, method, request):
    """Yields (code, message, not_applied) for the unary call and, if the method is also an
    operation, for Batch and Pipeline."""
    error = expect_rpc_error(tls_setup.call_method, method, request)
    yield error.code().value[0], error.details(), has_not_applied_trailer(error)
    if method.lower() in kv.Operation.DESCRIPTOR.fields_by_name:
        operations = [kv.Operation(**{method.lower(): request})]
        for response in (tls_setup.call_method("Batch", kv.BatchRequest(operations=operations)),
                         *tls_setup.call_method("Pipeline",
                                                iter([kv.PipelineRequest(operations=operations)]))):
            error = response.results[0].error
            yield error.code, error.message, error.not_applied


def check_rejected(tls_setup, method, request, code, expected_message):
    for actual_code, message, not_applied in collect_rejections(tls_setup, method, request):
        assert (actual_code, not_applied) == (grpc.StatusCode[code].value[0], True), message
        assert expected_message in message


@pytest.mark.parametrize("path", [path for path in CASES_BY_FIELD
                                  if isinstance(CASES_BY_FIELD[path], list)])
def test_a_bad_field_is_named_and_changes_nothing(tls_setup, path):
    method, _, field = path.partition(".")
    initial_state = tls_setup.read_state()
    for case in CASES_BY_FIELD[path]:
        request = make_request(tls_setup, method, {field: case.value, **case.other_fields})
        check_rejected(tls_setup, method, request, case.code, case.expected_message)
    assert tls_setup.read_state() == initial_state


@pytest.mark.parametrize("path", [*sorted(set(METHODS) - {"Batch", "Pipeline"}),
                                  "CreateKeyspace.keyspace", "PlanChange.set", "Put.ttl",
                                  "Put.expire_time", "Increment.ttl"])
def test_a_field_from_a_later_version_is_not_ignored(tls_setup, path):
    method, _, field = path.partition(".")
    request = make_request(tls_setup, method, {})
    message = getattr(request, field) if field else request
    (message[0] if hasattr(message, "extend") else message).MergeFromString(b"\x98\x06\x01")
    check_rejected(tls_setup, method, request, "INVALID_ARGUMENT", "field 99")


# Field 31, a varint.
UNKNOWN_FIELD = b"\xf8\x01\x01"


def test_an_unknown_field_of_a_batch_is_rejected(tls_setup):
    request = kv.BatchRequest(operations=[make_put_operation(b"unknown", b"v")])
    request.MergeFromString(UNKNOWN_FIELD)
    initial_state = tls_setup.read_state()
    check_rejected(tls_setup, "Batch", request, "INVALID_ARGUMENT", "field 31")
    assert tls_setup.read_state() == initial_state


def test_an_unknown_field_of_an_operation_is_rejected(tls_setup):
    operations = [make_put_operation(b"unknown", b"v"), kv.Operation(), kv.Operation(probe={}),
                  kv.Operation(probe={})]
    for message in *operations[:3], operations[3].probe:
        message.MergeFromString(UNKNOWN_FIELD)
    initial_state = tls_setup.read_state()
    responses = [tls_setup.call_method("Batch", kv.BatchRequest(operations=operations)),
                 *tls_setup.call_method("Pipeline",
                                        iter([kv.PipelineRequest(operations=operations)]))]
    errors = [result.error for response in responses for result in response.results]
    assert len(errors) == 2 * len(operations)
    for error in errors:
        assert error.code == grpc.StatusCode.INVALID_ARGUMENT.value[0] and error.not_applied
        assert "field 31" in error.message
    assert tls_setup.read_state() == initial_state


def encode_pipeline_put(key, keyspace=""):
    put = kv.PutRequest(key=key, value=b"v", keyspace=keyspace)
    return kv.PipelineRequest(operations=[kv.Operation(put=put)]).SerializeToString()


@pytest.mark.parametrize("message, expected_message", [
    (encode_pipeline_put(b"second", "default").replace(b"default", b"\xff" * 7), "not UTF-8"),
    (encode_pipeline_put(b"second")[:-1], "malformed"),
    (encode_pipeline_put(b"second") + UNKNOWN_FIELD, "field 31"),
], ids=["not UTF-8", "truncated", "unknown field"])
def test_a_bad_message_ends_its_stream_as_not_applied(tls_setup, message, expected_message):
    stream = tls_setup.channel.stream_stream("/gyre.v1.KeyValue/Pipeline")(
        iter([encode_pipeline_put(b"first"), message, encode_pipeline_put(b"third")]),
        timeout=DEFAULT_TIMEOUT_SECONDS)
    assert kv.PipelineResponse.FromString(next(stream)).results[0].put.applied
    error = expect_rpc_error(next, stream)
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT and has_not_applied_trailer(error)
    assert expected_message in error.details()
    assert not any(tls_setup.call_method("Get", kv.GetRequest(key=key)).found
                   for key in (b"second", b"third"))


@pytest.mark.parametrize("method", METHODS)
def test_a_malformed_request_is_rejected_as_not_applied(tls_setup, method):
    path = f"/{METHODS[method].containing_service.full_name}/{method}"
    error = expect_rpc_error(list, tls_setup.channel.stream_stream(path)(
        iter([b"\xff"]), timeout=DEFAULT_TIMEOUT_SECONDS))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT and has_not_applied_trailer(error)
    assert "malformed" in error.details()


def list_numeric_flags(*command):
    """Yields (command, flag) for each flag that takes a number, a size or a duration."""
    text = run_gyre(*command, "--help").stdout.decode()
    options, _, subcommands = text.partition("Examples:")[0].partition("\nSubcommands:\n")
    for tokens in map(str.split, options.splitlines()):
        if tokens[1:] and tokens[0][0] == "-" and tokens[1] in ("N", "N,...", "SIZE", "DURATION"):
            yield command, tokens[0]
    for line in subcommands.partition("\n\n")[0].splitlines():
        if line[2] != " ":
            yield from list_numeric_flags(*command, line.split()[0])


def test_every_numeric_flag_rejects_invalid_numbers(tmp_path):
    # --timeout, which the commands share, is tested once.
    flags = {flag if flag == "--timeout" else (command, flag): (command, flag)
             for command, flag in list_numeric_flags()}
    assert (("node", "set"), "--weight") in flags
    for command, flag in flags.values():
        is_signed = flag in ("--min", "--max")
        for value in "", "-" + "9" * 30 if is_signed else "-1", "nan", "9" * 30:
            result = run_gyre(*command, f"{flag}={value}", exit_code=2, cwd=tmp_path)
            assert f"{flag}: '{value}' is not".encode() in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments, expected_message", [
    (["backup", ""], "DIR: '' is not a path"),
    (["backup", "verify", ""], "BACKUP: '' is not a path"),
    (["backup", "verify"], "gyre backup verify DIR"),
    (["backup", "a", "b"], "gyre backup verify DIR"),
    (["backup", "verify", b"[\xff]"], r"at [\xff]/backup.gyre"),
    (["restore", ""], "DIR: '' is not a path"),
    (["certs", ""], "DIR: '' is not a path"),
    (["certs", "new", "--client", ""], "--client"),
    (["demo", "--data", ""], "--data"),
    (["import", ""], "FILE"),
    (["plan", "--nodes", 3, "--svg", ""], "--svg"),
    (["plan", "--nodes", 3, "--keys-file", ""], "--keys-file"),
    (["init", "--nodes", 4097], "--nodes"),
    (["get", "k", "--addr", "127.0.0.1:65536"], "--addr: '127.0.0.1:65536'"),
    (["get", "k", "--keyspace", b"\xff"], r"--keyspace: '\xff' is not UTF-8"),
    (["get", "k", "--json=maybe"], "--json"),
    (["get", "k", "--token", "a b"], "token"),
    (["scan", "--cursor", "abc"], "--cursor"),
    (["node", "add", "--dry-run", "--zone", b"\xff"], "--zone"),
    (["token", "create", "t", "--grant", b"\xff"], "--grant"),
    (["serve", "--config", ""], "--config"),
    (["serve", "--data", ""], "--data"),
    *((["serve", "--data", "new", flag, value], flag) for flag, value in [
        ("--listen", "7400"), ("--advertise", "127.0.0.1:0"), ("--http", "[::1"),
        ("--join", "127.0.0.1"), ("--zone", "z" * 65), ("--replace", "abc"),
        ("--log-format", "xml")]),
], ids=str)
def test_a_bad_argument_is_named_and_leaves_no_file(tls_setup, tmp_path, arguments,
                                                    expected_message):
    result = run_gyre(*arguments, exit_code=2, cwd=tmp_path,
                      env=os.environ | {"GYRE_ADDR": tls_setup.node.address})
    assert expected_message in result.stderr.decode() and not result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name, value", [
    ("GYRE_ADDR", "nonsense"), ("GYRE_ADDR", "\udcff"), ("GYRE_TLS_CA", "none.crt")])
def test_a_bad_variable_of_a_client_is_named(tls_setup, name, value):
    env = os.environ | {"GYRE_ADDR": tls_setup.node.address, name: value}
    assert f"(see {name})".encode() in run_gyre("get", "k", exit_code=2, env=env).stderr
    flag = name.replace("GYRE_", "--").replace("_", "-").lower()
    assert name.encode() not in run_gyre("get", "k", flag, value, exit_code=2, env=env).stderr


@pytest.mark.parametrize("flag", ["--tls-ca", "--tls-cert", "--tls-key"])
def test_a_corrupt_tls_file_of_a_client_is_named(tls_setup, tmp_path, flag):
    flags = tls_setup.authority.get_tls_flags("admin")
    path_index = flags.index(flag) + 1
    contents, flags[path_index] = flags[path_index].read_bytes(), tmp_path / "damaged"
    for text in contents[:100], tls_setup.authority.get_key_pair("localhost")[1].read_bytes():
        flags[path_index].write_bytes(text)
        assert (bytes(flags[path_index])
                in tls_setup.node.run_cli("status", *flags, exit_code=2).stderr)
    flags[path_index] = "/dev/stdin"
    tls_setup.node.run_cli("status", *flags, stdin=contents)


def test_an_unusable_data_directory_is_named_and_not_modified(cluster):
    # Root bypasses permissions, so run as another user, who may lack access to the build directory
    # and therefore gets a copy of the program.
    directory = cluster.directory
    directory.chmod(0o755)
    user_prefix = ["setpriv", "--pdeathsig", "KILL"]
    if os.geteuid() == 0:
        user_prefix += ["--reuid", "65534", "--regid", "65534", "--clear-groups"]
    program = shutil.copy(GYRE, directory)
    shutil.copytree(os.path.join(os.path.dirname(GYRE), "lib"), directory / "lib")
    read_only, regular_file, newer_format = (directory / "locked", directory / "file",
                                             directory / "newer")
    read_only.mkdir(0o555)
    regular_file.touch()
    newer_format.mkdir()
    newer_format.chmod(0o777)
    (newer_format / "FORMAT").write_text("999\n")
    (newer_format / "FORMAT").chmod(0o644)
    address = cluster.create_node().address
    serve_arguments, demo_arguments = (["serve", "--listen", address],
                                       ["demo", "--port", address.partition(":")[2]])
    for command, data_directory, exit_code, expected_message in [
            (serve_arguments, read_only, 3,
             f"cannot write in the data directory {read_only}: Permission denied"),
            (serve_arguments, read_only / "new", 3,
             f"cannot create {read_only}/new: Permission denied"),
            (serve_arguments, regular_file, 3, f"{regular_file}: Not a directory"),
            (serve_arguments, newer_format, 3, f"{newer_format} has format 999"),
            (demo_arguments, read_only, 2, f"cannot write in {read_only}: Permission denied")]:
        result = subprocess.run([*user_prefix, program, *command, "--data", data_directory],
                                capture_output=True, text=True, timeout=DEFAULT_TIMEOUT_SECONDS)
        assert result.returncode == exit_code and expected_message in result.stderr, result.stderr
    assert not list(read_only.iterdir()) and read_only.stat().st_mode & 0o222 == 0
    assert {path.name for path in newer_format.iterdir()} <= {"FORMAT", "LOCK"}
