#pragma once

#include <string>

#include "gyre/v1/kv.pb.h"
#include "src/service/session.h"

namespace gyre::frontend {

// Parses and runs a TransactRequest, of which `bytes` is the encoding.
Task<service::Result<v1::TransactResponse>> ExecuteTransact(service::Session& session,
                                                            std::string bytes);

}  // namespace gyre::frontend
