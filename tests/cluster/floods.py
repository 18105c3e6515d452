"""Clients that try to exhaust a node's memory."""

import contextlib
import resource
import socket
import struct

import grpc

from harness import DEFAULT_TIMEOUT_SECONDS
from stubs import kv_grpc

VALUE_BYTES_MAX = 2 * 2**20
# The connection preface and an empty SETTINGS frame, so that a server keeps the connection.
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"
DATA_FRAME, HEADERS_FRAME, RST_STREAM_FRAME = 0, 1, 3
END_STREAM_FLAG, END_HEADERS_FLAG = 1, 4


@contextlib.contextmanager
def open_clients(node, client_count, *options):
    """Yields stubs with one connection each. Exiting the block cancels their calls."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0), *options]
    with contextlib.ExitStack() as stack:
        channels = [grpc.insecure_channel(node.address, options) for _ in range(client_count)]
        yield [kv_grpc.KeyValueStub(stack.enter_context(channel)) for channel in channels]


@contextlib.contextmanager
def open_raw_connections(node, connection_count, frames=b""):
    """Sends `frames` on each connection, and never reads."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    host, _, port = node.address.partition(":")
    with contextlib.ExitStack() as stack:
        for _ in range(connection_count):
            connection = stack.enter_context(
                socket.create_connection((host, port), DEFAULT_TIMEOUT_SECONDS))
            with contextlib.suppress(ConnectionError):
                connection.sendall(HTTP2_PREFACE + frames)
        yield


def encode_frame(frame_type, flags, stream_id, payload):
    return len(payload).to_bytes(3) + struct.pack(">BBI", frame_type, flags, stream_id) + payload


def encode_headers(method, content_type=b"application/grpc"):
    """In HPACK: the indexed fields ":method: POST" and ":scheme: http", and two literal ones."""
    path = b"/gyre.v1.KeyValue/" + method
    return b"\x83\x86\x04%c%s\x0f\x10%c%s" % (len(path), path, len(content_type), content_type)


def encode_partial_calls(method, call_count, message_bytes, sent_bytes):
    """Returns the frames of calls that each send only `sent_bytes` of a message."""
    data = struct.pack(">BI", 0, message_bytes) + bytes(sent_bytes)
    return b"".join(
        encode_frame(HEADERS_FRAME, END_HEADERS_FLAG, stream_id, encode_headers(method))
        + b"".join(encode_frame(DATA_FRAME, 0, stream_id, data[offset:offset + 16384])
                   for offset in range(0, len(data), 16384))
        for stream_id in range(1, 2 * call_count, 2))


def check_other_client_is_served(node, iteration_count=30):
    """Any rejection fails the test."""
    for i in range(iteration_count):
        node.put(b"other_client_key", b"%d" % i)
        assert node.get(b"other_client_key") == b"%d" % i
