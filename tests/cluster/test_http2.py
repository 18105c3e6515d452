"""The gRPC port as a raw HTTP/2 client sees it, and reflection."""

import contextlib
import random
import socket
import struct

from google.protobuf import descriptor_pb2

from floods import (DATA_FRAME, END_HEADERS_FLAG, END_STREAM_FLAG, HEADERS_FRAME, HTTP2_PREFACE,
                    RST_STREAM_FRAME, encode_frame, encode_headers, encode_partial_calls)
from harness import DEFAULT_TIMEOUT_SECONDS, expect_rpc_error, has_not_applied_trailer, wait_until
from stubs import kv, reflection, reflection_grpc
from web import scrape_metrics


def test_node_serves_after_mutated_frames(cluster):
    cluster.http_enabled = True
    node, = cluster.bootstrap(1)
    rng = random.Random(1)
    seeds = [encode_partial_calls(method, 3, message_bytes, sent_bytes)
             for method in (b"Put", b"Pipeline", b"Batch")
             for message_bytes, sent_bytes in ((0, 0), (0, 20), (1 << 20, 20))]
    for _ in range(1000):
        frames = bytearray(rng.choice(seeds))
        for _ in range(rng.randrange(3)):
            frames[rng.randrange(len(frames))] = rng.randrange(256)
        for _ in range(rng.randrange(4)):
            frames += encode_frame(rng.randrange(10), rng.randrange(8), rng.choice([0, 1, 3, 7]),
                                   rng.randbytes(rng.choice([0, 4, 5, 8])))
        with socket.create_connection(node.address.split(":"), DEFAULT_TIMEOUT_SECONDS) as client:
            with contextlib.suppress(OSError):
                client.sendall(HTTP2_PREFACE + frames)
                client.shutdown(socket.SHUT_WR)
                while client.recv(65536):
                    pass
    assert node.put(b"key", b"value").applied
    wait_until(lambda: scrape_metrics(node)["gyre_in_flight_bytes"] == 0)


def encode_put(stream_id, key, **header_fields):
    message = kv.PutRequest(key=key, value=b"value").SerializeToString()
    return (encode_frame(HEADERS_FRAME, END_HEADERS_FLAG, stream_id,
                         encode_headers(b"Put", **header_fields))
            + encode_frame(DATA_FRAME, END_STREAM_FLAG, stream_id,
                           struct.pack(">BI", 0, len(message)) + message))


def test_a_reset_before_headers_and_a_wrong_content_type_affect_only_their_calls(shared_nodes):
    node = shared_nodes[0]
    frames = (encode_frame(RST_STREAM_FRAME, 0, 1, struct.pack(">I", 8))
              + encode_put(3, b"from_web_page", content_type=b"text/plain")
              + encode_put(5, b"from_grpc"))
    with socket.create_connection(node.address.split(":"), DEFAULT_TIMEOUT_SECONDS) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in HTTP2_PREFACE + frames:
            client.sendall(bytes([byte]))
        wait_until(lambda: node.get(b"from_grpc"))
    assert node.get(b"from_web_page") is None


def test_oversized_metadata_is_rejected(shared_nodes):
    error = expect_rpc_error(shared_nodes[0].kv.Put, kv.PutRequest(key=b"key"),
                             metadata=[("padding", "x" * 20_000)], timeout=DEFAULT_TIMEOUT_SECONDS)
    assert "limit of 16384 bytes" in error.details() and has_not_applied_trailer(error)


def test_reflection_describes_the_public_services(shared_nodes):
    requests = [reflection.ServerReflectionRequest(**fields) for fields in (
        {"list_services": ""}, {"file_containing_symbol": "gyre.v1.KeyValue.Put"},
        {"file_by_filename": "missing.proto"})]
    stub = reflection_grpc.ServerReflectionStub(shared_nodes[0].channel)
    services, files, missing = stub.ServerReflectionInfo(iter(requests), DEFAULT_TIMEOUT_SECONDS)
    assert {service.name for service in services.list_services_response.service} >= {
        "gyre.v1.KeyValue", "gyre.v1.Admin", "grpc.health.v1.Health"}
    descriptors = [descriptor_pb2.FileDescriptorProto.FromString(encoded)
                   for encoded in files.file_descriptor_response.file_descriptor_proto]
    assert descriptors[0].name == "gyre/v1/kv.proto"
    assert set(descriptors[0].dependency) == {descriptor.name for descriptor in descriptors[1:]}
    assert missing.error_response.error_code == 5
