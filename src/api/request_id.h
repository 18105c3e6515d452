#pragma once

// A request id is the 16 bytes of a UUIDv7 (RFC 9562), whose first 48 bits are its issue time.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace gyre {

inline constexpr size_t kRequestIdBytes = 16;
inline constexpr size_t kIssueTimeBytes = 6;
// Accompanies the rejection of an id's issue time, as a trailer and as a payload of the status.
inline constexpr char kClusterTimeTrailer[] = "gyre-cluster-time";

// `issue_micros` is the time since the Unix epoch, and the others are random bits.
std::string EncodeRequestId(uint64_t issue_micros, uint64_t random_high, uint64_t random_low);
// `id` must have at least kIssueTimeBytes.
uint64_t ExtractIssueMicros(std::string_view id);
// Returns INVALID_ARGUMENT unless `id` is a UUIDv7.
absl::Status ValidateRequestId(std::string_view id);

absl::Status AttachClusterTime(absl::Status status, uint64_t cluster_micros);
std::optional<uint64_t> FindClusterTime(const absl::Status& status);

}  // namespace gyre
