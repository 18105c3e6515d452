#pragma once

// X.509 path validation. A chain is a leaf certificate followed by its intermediates.

#include <chrono>
#include <span>

#include "absl/status/statusor.h"
#include "src/security/tls/pem.h"

namespace gyre::security {

using SystemTime = std::chrono::system_clock::time_point;

// Verifies `chain` against `authorities` for `purpose`, an X509_PURPOSE_* value, at the security
// level of a TLS handshake. Returns the path's expiry, or INVALID_ARGUMENT with OpenSSL's reason.
absl::StatusOr<SystemTime> VerifyChain(std::span<const Certificate> chain,
                                       std::span<const Certificate> authorities, int purpose);

// Returns the expiry of the path from `chain` towards `authorities`, even if the path is invalid or
// incomplete. For a chain that a handshake has verified earlier.
SystemTime ComputeChainExpiry(std::span<const Certificate> chain,
                              std::span<const Certificate> authorities);

}  // namespace gyre::security
