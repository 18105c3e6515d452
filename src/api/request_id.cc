#include "src/api/request_id.h"

#include <array>
#include <bit>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "runtime/format.h"

namespace gyre {
namespace {

constexpr size_t kVersionIndex = 6;
constexpr size_t kVariantIndex = 8;
constexpr uint8_t kVersion = 7;
constexpr uint8_t kVariant = 2;

}  // namespace

std::string EncodeRequestId(uint64_t issue_micros, uint64_t random_high, uint64_t random_low) {
  const std::array words{
      std::byteswap(issue_micros / 1000 << 16 | uint64_t{kVersion} << 12 | (random_high & 0xfff)),
      std::byteswap(uint64_t{kVariant} << 62 | random_low >> 2)};
  return {reinterpret_cast<const char*>(words.data()), kRequestIdBytes};
}

uint64_t ExtractIssueMicros(std::string_view id) {
  uint64_t millis = 0;
  for (const char byte : id.substr(0, kIssueTimeBytes))
    millis = millis << 8 | static_cast<uint8_t>(byte);
  return millis * 1000;
}

absl::Status ValidateRequestId(std::string_view id) {
  if (id.size() != kRequestIdBytes) {
    return absl::InvalidArgumentError(FormatText(
        "request_id has {} bytes; expected the {} bytes of a UUIDv7", id.size(), kRequestIdBytes));
  }
  if (static_cast<uint8_t>(id[kVersionIndex]) >> 4 == kVersion &&
      static_cast<uint8_t>(id[kVariantIndex]) >> 6 == kVariant)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "request_id is not a UUIDv7: its version or variant bits differ");
}

absl::Status AttachClusterTime(absl::Status status, uint64_t cluster_micros) {
  status.SetPayload(kClusterTimeTrailer, absl::Cord(std::to_string(cluster_micros)));
  return status;
}

std::optional<uint64_t> FindClusterTime(const absl::Status& status) {
  const auto payload = status.GetPayload(kClusterTimeTrailer);
  uint64_t cluster_micros = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &cluster_micros)) return std::nullopt;
  return cluster_micros;
}

}  // namespace gyre
