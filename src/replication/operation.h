#pragma once

#include <cstdint>
#include <expected>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "runtime/loop.h"
#include "runtime/request_context.h"
#include "src/replication/wire.h"

namespace gyre::replication {

enum class ConsistencyLevel : uint8_t { kOne, kQuorum, kAll };

// When a written item expires. If both fields are 0, it never expires.
struct ExpirySpec {
  Duration ttl{0};
  uint64_t expiry_micros = 0;
};

// Identifies a write that must apply at most once. `id` is empty if the client gave none.
struct RequestIdentity {
  std::string id = {};
  uint64_t hash = 0;  // Of everything that determines the write's effect and its result.
};

// Accounts for a request's memory whose size is known only once its items have been read.
class MemoryReserver {
 public:
  // Raises the total to `bytes`. After an error, the request must stop and change nothing.
  virtual absl::Status ReserveBytes(size_t bytes) = 0;

 protected:
  ~MemoryReserver() = default;
};

// A client operation on one item.
struct ItemOperation {
  enum class Kind : uint8_t { kGet, kPut, kDelete, kIncrement, kTouch };

  Kind kind = Kind::kGet;
  ConsistencyLevel level = ConsistencyLevel::kQuorum;
  std::string key;  // An encoded item key.
  std::string value = {};
  ExpirySpec expiry = {};
  // The version that the item must have. The zero timestamp requires that the item is absent.
  std::optional<Timestamp> if_version = {};
  int64_t delta = 0;
  // An expiry time that has passed according to the wall clocks of the item's replicas.
  uint64_t confirmed_expiry_micros = 0;
  // The inclusive bounds of an increment's result.
  int64_t min_value = INT64_MIN;
  int64_t max_value = INT64_MAX;
  bool should_return_previous = false;
  RequestIdentity request = {};
  MemoryReserver* memory_reserver = nullptr;  // May be null.

  // Whether the operation needs a CASPaxos round. Not allowed at ConsistencyLevel::kOne.
  bool IsReadModifyWrite() const {
    return kind >= Kind::kIncrement || if_version.has_value() || should_return_previous ||
           !request.id.empty();
  }
  bool CanStoreValue() const { return kind != Kind::kGet && kind != Kind::kDelete; }
  bool CanReturnValue() const {
    return kind == Kind::kGet || kind == Kind::kTouch || if_version.has_value() ||
           should_return_previous;
  }
  size_t GetSizeBytes() const { return key.size() + value.size(); }
};

struct OperationError {
  absl::Status status;
  bool may_have_applied = false;  // True if the operation may still take effect.
};

template <typename T>
using Result = std::expected<T, OperationError>;

inline std::unexpected<OperationError> MakeError(absl::Status status,
                                                 bool may_have_applied = false) {
  return std::unexpected(OperationError{std::move(status), may_have_applied});
}

template <typename T>
absl::Status GetStatus(const Result<T>& result) {
  return result ? absl::OkStatus() : result.error().status;
}

struct ItemResult {
  // The item's encoded record as it was read, or as the operation wrote it.
  std::string record = {};
  // True if `if_version` did not match, so nothing was written.
  bool condition_failed = false;
  // True if the value of `record` or `previous` was too large to be kept for a repeated request.
  bool is_value_omitted = false;
  // The record that was replaced, if the operation asked for it.
  std::optional<std::string> previous = {};

  size_t CountBytes() const { return record.size() + (previous ? previous->size() : 0); }
};

}  // namespace gyre::replication
