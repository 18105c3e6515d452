#pragma once

#include "gyre/v1/kv.pb.h"
#include "src/service/session.h"

namespace gyre::frontend {

// Executes a Batch call whose encoded request is `bytes`.
Task<service::Result<v1::BatchResponse>> ExecuteBatch(service::Session& session, std::string bytes);

}  // namespace gyre::frontend
