"""Unary, batch, pipeline and CLI operations with one signature, and pagination helpers."""

import base64
import json
import time
import uuid

import grpc

from harness import DEFAULT_TIMEOUT_SECONDS, run_gyre
from stubs import admin, kv

REQUEST_TYPES = {"get": kv.GetRequest, "put": kv.PutRequest, "delete": kv.DeleteRequest,
                 "increment": kv.IncrementRequest}


class NotAppliedError(Exception):
    """An operation failed, and is known not to have been applied."""


def make_unique_key(prefix="k"):
    """Returns a random name that no other test uses."""
    return prefix + uuid.uuid4().hex[:12]


def make_request_id(offset_seconds=0):
    """Returns a UUIDv7, whose time is `offset_seconds` from now."""
    milliseconds = int((time.time() + offset_seconds) * 1000)
    random_bytes = uuid.uuid4().bytes
    return milliseconds.to_bytes(6, "big") + bytes([0x70 | random_bytes[6] & 15]) + random_bytes[7:]


def call_transaction(node, **fields):
    return node.kv.Transact(kv.TransactRequest(**fields), timeout=DEFAULT_TIMEOUT_SECONDS)


def create_keyspace(node, **fields):
    keyspace = admin.Keyspace(name=make_unique_key(), **fields)
    node.admin.CreateKeyspace(admin.CreateKeyspaceRequest(keyspace=keyspace),
                              timeout=DEFAULT_TIMEOUT_SECONDS)
    return keyspace.name


def make_operation(kind, **fields):
    return kv.Operation(**{kind: REQUEST_TYPES[kind](**fields)})


def put_items(node, puts):
    """Each of `puts` is the fields of a PutRequest."""
    results = node.run_pipeline([make_operation("put", **fields) for fields in puts])
    assert [result for result in results if not result.put.applied][:3] == []


def call_unary(node, kind, **fields):
    try:
        return getattr(node.kv, kind.capitalize())(REQUEST_TYPES[kind](**fields),
                                                   timeout=DEFAULT_TIMEOUT_SECONDS)
    except grpc.RpcError as error:
        assert kind == "get" or ("gyre-outcome", "not-applied") in error.trailing_metadata()
        raise NotAppliedError(error.details())


def _unwrap_result(result, kind):
    if result.HasField("error"):
        assert result.error.not_applied
        raise NotAppliedError(result.error.message)
    return getattr(result, kind)


def call_batch(node, kind, **fields):
    request = kv.BatchRequest(operations=[make_operation(kind, **fields)])
    return _unwrap_result(node.kv.Batch(request, timeout=DEFAULT_TIMEOUT_SECONDS).results[0], kind)


def call_pipeline(node, kind, **fields):
    return _unwrap_result(node.run_pipeline([make_operation(kind, **fields)])[0], kind)


def extract_bytes(json_object, name):
    """Returns the bytes of the field `name`, or of `name`_base64, in the program's JSON."""
    if name + "_base64" in json_object:
        return base64.b64decode(json_object[name + "_base64"])
    return json_object.get(name, "").encode()


def _parse_item(json_object):
    item = kv.GetResponse(found=json_object["found"], value=extract_bytes(json_object, "value"),
                          version=bytes.fromhex(json_object["version"]))
    if "expire_time" in json_object:
        item.expire_time.FromJsonString(json_object["expire_time"])
    return item


def call_cli(node, kind, key, value=b"", delta=None, **fields):
    """Runs the operation through the CLI, and therefore through the C++ client."""
    arguments = ["incr" if kind == "increment" else kind, key, *([] if delta is None else [delta])]
    for name, field_value in fields.items():
        arguments.append("--" + name.replace("_", "-"))
        if name == "ttl":
            arguments.append(field_value.get("seconds", 0) + field_value.get("nanos", 0) / 1e9)
        elif name != "if_absent":
            arguments.append(field_value.hex() if name == "if_version" else field_value)
    result = run_gyre(*arguments, "--json", "--addr", node.address, stdin=value, exit_code=None)
    if result.returncode == 2:
        raise NotAppliedError(result.stderr.decode())
    assert result.stdout, result.stderr
    json_object = json.loads(result.stdout)
    assert result.returncode == (0 if json_object.get("applied", json_object.get("found", True))
                                 else 1)
    if kind == "get":
        return _parse_item(json_object)
    if kind == "increment":
        return kv.IncrementResponse(value=json_object["value"])
    current = None if json_object["applied"] else _parse_item(json_object)
    if kind == "delete":
        return kv.DeleteResponse(applied=json_object["applied"], current=current)
    return kv.PutResponse(applied=json_object["applied"],
                          version=bytes.fromhex(json_object["version"]), current=current)


def read_page(node, request):
    """Reads one page of a query or a scan, and advances `request.cursor`."""
    call = node.kv.Query if isinstance(request, kv.QueryRequest) else node.kv.Scan
    page = call(request, timeout=DEFAULT_TIMEOUT_SECONDS)
    assert not request.limit or len(page.items) <= request.limit
    request.cursor = page.cursor
    return list(page.items)


def read_pages(nodes, request):
    """Reads the remaining pages, using `nodes` in round-robin order."""
    items = read_page(nodes[0], request)
    while request.cursor:
        nodes = nodes[1:] + nodes[:1]
        items += read_page(nodes[0], request)
    return items


def read_cli_items(node, *arguments):
    """Returns the parsed JSON lines of a query, a scan or an export."""
    return [json.loads(line) for line in node.run_cli(*arguments, "--json").stdout.splitlines()]
