#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "src/security/access.h"
#include "src/security/tls/tls_files.h"
#include "src/transport/socket.h"

namespace gyre::transport {

// A node's transport security: either TLS with reloadable files, or plaintext. After a reload, new
// connections use the new files, and existing ones stay open. Thread-safe, except for Reload.
class NodeCredentials {
 public:
  // The protocol and the side of a connection. A server accepts a client without a certificate,
  // since it may send a token. A client accepts only a node certificate, whatever its address.
  enum class SocketRole { kGrpcServer, kGrpcClient, kHttpServer };

  // Empty `paths` disable TLS. Returns INVALID_ARGUMENT naming the invalid file and the reason.
  static absl::StatusOr<std::unique_ptr<NodeCredentials>> Open(const security::TlsPaths& paths);

  // Returns null without TLS.
  const security::TlsFiles* GetTlsFiles() const { return files_.get(); }
  // Calls TlsFiles::Reload, and uses any new material from then on.
  void Reload();

  // Takes ownership of `descriptor`. Returns nullopt if OpenSSL cannot create a session.
  std::optional<Socket> WrapSocket(int descriptor, SocketRole role) const;
  // Returns true if the node has a certificate that covers the DNS name `host`.
  bool IsCertificateValidFor(const std::string& host) const;

 private:
  NodeCredentials() = default;
  // Makes `context_` that of the latest material. Requires `mutex_`.
  absl::Status UpdateSslContext() const;

  std::unique_ptr<security::TlsFiles> files_;

  mutable std::mutex mutex_;  // Guards the next two members.
  mutable std::shared_ptr<const security::TlsMaterial> material_;
  mutable security::SslContext context_;
};

// The authenticated identity of the other end of one connection. Not thread-safe.
class PeerIdentity {
 public:
  // `socket` must have completed its handshake.
  PeerIdentity(const NodeCredentials& credentials, const Socket& socket);

  // `authorization` is the value of that header in a request.
  security::Principal MakePrincipal(std::string_view authorization = {});
  // Returns the subject of the certificate, or an empty string if there is none.
  const std::string& GetSubject() const { return subject_; }

 private:
  const security::TlsFiles* const files_;
  std::vector<security::Certificate> chain_;
  std::string subject_;
  std::optional<std::vector<std::string>> names_;
  std::shared_ptr<const security::TlsMaterial> material_;  // The input of `expiry_`.
  security::Principal::Clock::time_point expiry_;
};

}  // namespace gyre::transport
