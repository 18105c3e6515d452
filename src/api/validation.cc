#include "src/api/validation.h"

#include "runtime/format.h"
#include "src/api/limits.h"

namespace gyre {
namespace {

// Not inlined, so that the success path of each caller is only a comparison.
[[gnu::cold, gnu::noinline]] absl::Status MakeSizeError(std::string_view field, size_t bytes,
                                                        size_t bytes_max) {
  return absl::InvalidArgumentError(
      FormatText("the {} has {} bytes, and the limit is {}", field, bytes, bytes_max));
}

}  // namespace

absl::Status ValidateSize(std::string_view field, size_t bytes, size_t bytes_max) {
  return bytes <= bytes_max ? absl::OkStatus() : MakeSizeError(field, bytes, bytes_max);
}

absl::Status ValidateKeyLength(std::string_view field, std::string_view bytes) {
  return ValidateSize(field, bytes.size(), kKeyBytesMax);
}

absl::Status ValidateKey(std::string_view key) {
  if (!key.empty()) return ValidateKeyLength("key", key);
  return absl::InvalidArgumentError(
      FormatText("the key is empty, and must have 1 to {} bytes", kKeyBytesMax));
}

absl::Status ValidateItem(std::string_view key, std::string_view sort_key, std::string_view value) {
  if (absl::Status status = ValidateKey(key); !status.ok()) return status;
  if (absl::Status status = ValidateKeyLength("sort key", sort_key); !status.ok()) return status;
  return ValidateSize("value", value.size(), kValueBytesMax);
}

absl::Status ValidateRequestSize(size_t bytes, size_t bytes_max) {
  return ValidateSize("request", bytes, bytes_max);
}

absl::Status ValidateTtl(std::string_view field, std::chrono::microseconds ttl) {
  if (ttl.count() < 0) return absl::InvalidArgumentError(FormatText("{} is negative", field));
  if (std::chrono::floor<std::chrono::seconds>(ttl).count() <= kTtlSecondsMax) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      FormatText("{} is malformed, or over the limit of 100 years", field));
}

}  // namespace gyre
