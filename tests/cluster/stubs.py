"""Stock gRPC stubs, generated on import from the .proto files alone."""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROTO_DIRECTORY = Path(__file__).resolve().parents[2] / "proto"


def write_stubs(output_directory, proto_root, *files):
    plugin = shutil.which("grpc_python_plugin")
    assert plugin, "grpc_python_plugin is missing: install protobuf-compiler-grpc"
    subprocess.run(["protoc", f"-I{proto_root}", f"--python_out={output_directory}",
                    f"--grpc_out={output_directory}", f"--plugin=protoc-gen-grpc={plugin}", *files],
                   check=True)


def _generate_modules(proto_root, *files):
    """Returns the messages module and the services module of each file."""
    with tempfile.TemporaryDirectory() as output_directory:
        write_stubs(output_directory, proto_root, *files)
        sys.path.insert(0, output_directory)
        stems = [file.removesuffix(".proto").replace("/", ".") for file in files]
        modules = [importlib.import_module(stem + suffix)
                   for stem in stems for suffix in ("_pb2", "_pb2_grpc")]
        sys.path.remove(output_directory)
    return modules


kv, kv_grpc, admin, admin_grpc = _generate_modules(PROTO_DIRECTORY, "gyre/v1/kv.proto",
                                                   "gyre/v1/admin.proto")
# Under their full paths, these modules would clash with the grpc package.
health, health_grpc = _generate_modules(PROTO_DIRECTORY / "grpc/health/v1", "health.proto")
reflection, reflection_grpc = _generate_modules(PROTO_DIRECTORY / "grpc/reflection/v1alpha",
                                                "reflection.proto")
