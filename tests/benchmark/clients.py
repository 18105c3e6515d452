"""Stock Python gRPC clients, for the calls that `gyre bench` does not make."""

import sys
from pathlib import Path
from typing import Any

import grpc

from servers import Server

sys.path.append(str(Path(__file__).resolve().parents[1] / "cluster"))
from stubs import kv, kv_grpc  # noqa: E402, F401


def open_stub(server: Server) -> Any:
    """Returns a KeyValue stub with a connection of its own."""
    return kv_grpc.KeyValueStub(grpc.insecure_channel(server.address, [
        ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]))


def run_batches(stub: Any, operations: list[Any], batch_size: int = 1000) -> None:
    """Exits if any operation fails."""
    for start in range(0, len(operations), batch_size):
        response = stub.Batch(kv.BatchRequest(operations=operations[start:start + batch_size]))
        for result in response.results:
            if result.HasField("error"):
                sys.exit(result.error.message)
