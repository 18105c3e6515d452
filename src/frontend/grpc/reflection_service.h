#pragma once

#include <string_view>

#include "src/frontend/grpc/server_call.h"

namespace gyre::frontend {

// Whether `path` is that of gRPC's reflection service, in version v1 or v1alpha.
bool IsReflectionPath(std::string_view path);

// Describes the public services to tools such as grpcurl, until the client ends the call.
Task<absl::Status> HandleReflectionCall(ServerCall& call);

}  // namespace gyre::frontend
