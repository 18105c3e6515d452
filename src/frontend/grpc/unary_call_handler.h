#pragma once

#include <string_view>

#include "src/frontend/grpc/server_call.h"

namespace gyre::frontend {

using CallHandler = Task<service::Result<void>> (*)(ServerCall&);

// Returns the handler of the KeyValue service's unary method at `path`, or null if there is none.
// It adapts the call to its Session, and queues the response.
CallHandler FindUnaryCallHandler(std::string_view path);

}  // namespace gyre::frontend
