#pragma once

// Checks request fields against src/api/limits.h. Every error is INVALID_ARGUMENT, and its message
// names `field`.

#include <chrono>
#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "src/api/limits.h"

namespace gyre {

absl::Status ValidateSize(std::string_view field, size_t bytes, size_t bytes_max);
// Checks the size of `bytes` against kKeyBytesMax. `bytes` may be empty.
absl::Status ValidateKeyLength(std::string_view field, std::string_view bytes);
// Requires 1 to kKeyBytesMax bytes.
absl::Status ValidateKey(std::string_view key);
// Returns the error of the first invalid argument.
absl::Status ValidateItem(std::string_view key, std::string_view sort_key, std::string_view value);
absl::Status ValidateRequestSize(size_t bytes, size_t bytes_max = kMessageBytesMax);
// Rejects a `ttl` that is negative, or whose whole seconds exceed kTtlSecondsMax.
absl::Status ValidateTtl(std::string_view field, std::chrono::microseconds ttl);

}  // namespace gyre
