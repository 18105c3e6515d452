#pragma once

#include <openssl/ssl.h>

#include "absl/status/statusor.h"
#include "src/security/tls/pem.h"
#include "src/security/tls/tls_files.h"

namespace gyre::security {

using SslContext = OpenSslPtr<SSL_CTX, SSL_CTX_free>;
using SslSession = OpenSslPtr<SSL, SSL_free>;

// Creates a context, for either side of a connection, that presents the certificate of `material`
// and verifies the peer's against its authorities. A client may present none. INVALID_ARGUMENT has
// OpenSSL's reason.
absl::StatusOr<SslContext> CreateSslContext(const TlsMaterial& material);

// Runs an in-memory mutual TLS handshake between two nodes that both use `material`.
// INVALID_ARGUMENT has OpenSSL's reason.
absl::Status RunTrialHandshake(const TlsMaterial& material);

// Returns the reason for an SSL_ERROR_SSL of `session`, and clears this thread's error queue.
std::string TakeSessionError(const SSL& session);

}  // namespace gyre::security
