#pragma once

// The requests of the service layer, independent of any wire protocol.

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "src/replication/coordinator/scan_coordinator.h"
#include "src/replication/operation.h"

namespace gyre::service {

using replication::ConsistencyLevel;
using replication::ItemOperation;
using replication::ItemResult;
using replication::MakeError;
using replication::Result;

// An operation on one item, or a probe. The views must stay valid until it has started.
struct OperationRequest {
  // A probe has no kind. It tests whether the node can serve, and returns an empty result.
  std::optional<ItemOperation::Kind> kind = {};
  ConsistencyLevel level = ConsistencyLevel::kQuorum;
  std::string_view keyspace = {};  // Empty means the default keyspace.
  std::string_view key = {};
  std::string_view sort_key = {};
  std::string value = {};
  // At most one of these two. With neither, the keyspace's default TTL applies.
  std::optional<Duration> ttl = {};
  std::optional<uint64_t> expiry_micros = {};
  // The version that the item must have. An empty one requires that the item is absent.
  std::optional<std::string_view> if_version = {};
  int64_t delta = 1;
  std::optional<int64_t> min_value = {};
  std::optional<int64_t> max_value = {};
  bool should_return_previous = false;
  std::string_view request_id = {};
  // An error that the front end found in the message. It is returned if the caller is authorized.
  absl::Status decode_status = {};
};

// The items of one key whose sort keys have `prefix` and lie in [start, end).
struct QueryBounds {
  std::string key;
  std::string prefix = {};
  std::string start = {};
  std::string end = {};  // Empty means no bound.
  bool reverse = false;
};

// The items of one segment of the ring whose keys have `prefix`.
struct ScanBounds {
  std::string prefix = {};
  uint32_t segment = 0;
  uint32_t segment_count = 1;
};

struct PageRequest {
  std::variant<QueryBounds, ScanBounds> bounds;
  ConsistencyLevel level = ConsistencyLevel::kQuorum;
  std::string keyspace = {};
  std::string cursor = {};  // From the previous page, or empty for the first.
  size_t items_max = SIZE_MAX;
  size_t bytes_max = size_t{1} << 20;
  bool is_keys_only = false;
  absl::Status decode_status = {};  // As in OperationRequest.
};

struct Page : replication::ScanResultPage {
  std::string cursor;  // Empty after the last page.
};

// These validate a request, and translate it for the coordinator. INVALID_ARGUMENT names the field
// and its limit, and NOT_FOUND the keyspace. The first requires a kind, and moves the value.
absl::StatusOr<ItemOperation> ResolveOperation(OperationRequest& request,
                                               const membership::Ring& ring);
// Returns an error unless the cluster's protocol has `feature`, which came with request ids.
absl::Status CheckProtocol(const membership::Ring& ring, std::string_view feature);
// Continues `hash` with all that determines the effect and the result of `operation`, which was
// resolved from `request`. A change of the keyspace's default TTL does not change it.
uint64_t HashOperation(const OperationRequest& request, const ItemOperation& operation,
                       uint64_t hash);
// Sets `version` from one that a client gave. An empty one becomes the zero timestamp.
absl::Status ParseVersion(std::string_view field, std::string_view bytes,
                          replication::Timestamp& version);
// Ignores the cursor.
absl::StatusOr<replication::ScanSpec> ResolveScan(const PageRequest& request,
                                                  const membership::Ring& ring);

}  // namespace gyre::service
