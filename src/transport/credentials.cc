#include "src/transport/credentials.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <unistd.h>
#include <algorithm>
#include <array>

#include "runtime/log.h"
#include "src/security/tls/chain.h"

namespace gyre::transport {
namespace {

// In ALPN's wire format.
constexpr unsigned char kHttp2Protocol[] = {2, 'h', '2'};

// Only gRPC sessions have application data, so a browser that offers HTTP/2 does not get it.
int SelectProtocol(SSL* session, const unsigned char** selected, unsigned char* selected_size,
                   const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  const bool is_selected =
      SSL_get_app_data(session) != nullptr &&
      SSL_select_next_proto(const_cast<unsigned char**>(selected), selected_size, kHttp2Protocol,
                            sizeof kHttp2Protocol, offered, offered_size) == OPENSSL_NPN_NEGOTIATED;
  return is_selected ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

bool ConfigureSession(SSL* session, NodeCredentials::SocketRole role) {
  if (role != NodeCredentials::SocketRole::kGrpcClient) {
    SSL_set_accept_state(session);
    return role == NodeCredentials::SocketRole::kHttpServer ||
           SSL_set_app_data(session, session) == 1;
  }
  SSL_set_connect_state(session);
  // Any client's certificate can have the name as its common name.
  SSL_set_hostflags(session, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_WILDCARDS);
  return SSL_set1_host(session, security::kNodeName) == 1 &&
         SSL_set_tlsext_host_name(session, security::kNodeName) == 1 &&
         SSL_set_alpn_protos(session, kHttp2Protocol, sizeof kHttp2Protocol) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<NodeCredentials>> NodeCredentials::Open(
    const security::TlsPaths& paths) {
  std::unique_ptr<NodeCredentials> credentials(new NodeCredentials());
  if (paths.certificate.empty()) return credentials;
  auto files = security::TlsFiles::Open(paths);
  if (!files.ok()) return files.status();
  credentials->files_ = *std::move(files);
  if (absl::Status status = credentials->UpdateSslContext(); !status.ok()) return status;
  return credentials;
}

// TlsFiles has validated the material, so a failure is transient, and the next call retries.
absl::Status NodeCredentials::UpdateSslContext() const {
  std::shared_ptr<const security::TlsMaterial> material = files_->GetMaterial();
  if (material == material_) return absl::OkStatus();
  absl::StatusOr<security::SslContext> context = security::CreateSslContext(*material);
  if (!context.ok()) return context.status();
  SSL_CTX_set_alpn_select_cb(context->get(), SelectProtocol, nullptr);
  context_ = *std::move(context);
  material_ = std::move(material);
  return absl::OkStatus();
}

void NodeCredentials::Reload() {
  if (files_ != nullptr) files_->Reload();
}

std::optional<Socket> NodeCredentials::WrapSocket(int descriptor, SocketRole role) const {
  if (files_ == nullptr) return Socket(descriptor, nullptr);
  std::unique_lock lock(mutex_);
  if (const absl::Status status = UpdateSslContext(); !status.ok())
    LogWarning("cannot load the TLS files: {}", status);
  security::SslSession session(SSL_new(context_.get()));
  lock.unlock();
  if (session != nullptr && ConfigureSession(session.get(), role))
    return Socket(descriptor, std::move(session));
  close(descriptor);
  return std::nullopt;
}

bool NodeCredentials::IsCertificateValidFor(const std::string& host) const {
  const std::lock_guard lock(mutex_);
  return files_ != nullptr && UpdateSslContext().ok() &&
         X509_check_host(SSL_CTX_get0_certificate(context_.get()), host.data(), host.size(), 0,
                         nullptr) == 1;
}

PeerIdentity::PeerIdentity(const NodeCredentials& credentials, const Socket& socket)
    : files_(credentials.GetTlsFiles()) {
  const SSL* session = socket.GetTlsSession();
  if (session == nullptr || SSL_get0_peer_certificate(session) == nullptr) return;
  const STACK_OF(X509)* path = SSL_get0_verified_chain(session);
  // Omits the authority at the end of the path, which a reload may renew.
  for (int i = 0; i < std::max(sk_X509_num(path) - 1, 1); ++i) {
    X509_up_ref(sk_X509_value(path, i));
    chain_.emplace_back(sk_X509_value(path, i));
  }
  names_ = security::GetAlternativeNames(*chain_[0]);
  std::array<char, 256> subject{};
  X509_NAME_oneline(X509_get_subject_name(chain_[0].get()), subject.data(), subject.size());
  subject_ = subject.data();
}

security::Principal PeerIdentity::MakePrincipal(std::string_view authorization) {
  if (files_ == nullptr) return security::Principal::MakeUnrestricted();
  if (chain_.empty()) return {std::nullopt, authorization};
  if (auto material = files_->GetMaterial(); material != material_) {
    expiry_ =
        security::ComputeChainExpiry(chain_, security::ParseCertificates(material->authorities));
    material_ = std::move(material);
    ERR_clear_error();
  }
  return {names_, authorization, expiry_};
}

}  // namespace gyre::transport
