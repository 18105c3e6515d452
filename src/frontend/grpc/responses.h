#pragma once

#include <optional>

#include "gyre/v1/kv.pb.h"
#include "src/service/session.h"

namespace gyre::frontend {

// These convert results of the service layer to public messages, and move the records' bytes.
void BuildResponse(service::ItemResult& result, v1::GetResponse& response);
void BuildResponse(service::ItemResult& result, v1::PutResponse& response);
void BuildResponse(service::ItemResult& result, v1::DeleteResponse& response);
void BuildResponse(service::ItemResult& result, v1::IncrementResponse& response);
void BuildResponse(service::ItemResult& result, v1::TouchResponse& response);
void BuildResponse(service::Page& page, v1::QueryResponse& response);
void BuildResponse(service::Page& page, v1::ScanResponse& response);
// A successful `result` without a `kind` is that of a probe.
void BuildResponse(std::optional<service::ItemOperation::Kind> kind,
                   service::Result<service::ItemResult>& result, v1::Result& response);

// Returns the size of the value or the error message in `result`.
size_t GetPayloadBytes(v1::Result& result);
// Returns the item contained in `result`, or null if there is none.
v1::GetResponse* FindResultItem(v1::Result& result);

// Every result is returned. Its value or error message is omitted if it exceeds `remaining_bytes`
// or the available memory.
void TruncateResultToLimit(size_t& remaining_bytes, const service::Session& session,
                           v1::Result& result);

// An upper bound on the encoded size of a result, excluding the item's value and the error message.
inline constexpr size_t kResultOverheadBytes = 96;

}  // namespace gyre::frontend
