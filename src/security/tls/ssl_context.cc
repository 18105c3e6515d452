#include "src/security/tls/ssl_context.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <vector>

#include "runtime/format.h"
#include "src/security/access.h"

namespace gyre::security {
namespace {

// Consumes this thread's OpenSSL error queue. The earliest entry is the cause of the others.
absl::Status TakeSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(reason != nullptr ? reason : "OpenSSL reports no reason");
}

}  // namespace

absl::StatusOr<SslContext> CreateSslContext(const TlsMaterial& material) {
  const std::vector<Certificate> chain = ParseCertificates(material.chain);
  const std::vector<Certificate> authorities = ParseCertificates(material.authorities);
  const PrivateKey key(
      PEM_read_bio_PrivateKey(MakeMemoryReader(material.key).get(), nullptr, nullptr, nullptr));
  ERR_clear_error();

  SslContext context(SSL_CTX_new(TLS_method()));
  if (context == nullptr || chain.empty()) return TakeSslError();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  // A resumed session would skip the verification of certificates.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  // For TLS 1.2, only the ciphers that HTTP/2 allows.
  bool ok = SSL_CTX_set_cipher_list(context.get(), "ECDHE+AESGCM:ECDHE+CHACHA20") == 1 &&
            SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1 &&
            SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i)
    ok = ok && SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  for (const Certificate& authority : authorities) {
    // Listing the accepted CAs stops a browser from offering its user's unrelated certificates.
    ok = ok && X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), authority.get()) == 1 &&
         SSL_CTX_add_client_CA(context.get(), authority.get()) == 1;
  }
  if (!ok) return TakeSslError();
  return context;
}

absl::Status RunTrialHandshake(const TlsMaterial& material) {
  const absl::StatusOr<SslContext> context = CreateSslContext(material);
  if (!context.ok()) return context.status();
  const SslSession client(SSL_new(context->get()));
  const SslSession server(SSL_new(context->get()));
  BIO* client_bio = nullptr;
  BIO* server_bio = nullptr;
  if (client == nullptr || server == nullptr ||
      BIO_new_bio_pair(&client_bio, 0, &server_bio, 0) != 1) {
    return TakeSslError();
  }
  SSL_set_bio(client.get(), client_bio, client_bio);
  SSL_set_bio(server.get(), server_bio, server_bio);
  SSL_set_connect_state(client.get());
  SSL_set_accept_state(server.get());
  // A client that cannot sign with its key would otherwise continue without a certificate.
  SSL_set_verify(server.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);

  // The server finishes last, and has then verified the client's certificate.
  while (SSL_is_init_finished(server.get()) != 1) {
    for (SSL* session : {client.get(), server.get()}) {
      const int error = SSL_get_error(session, SSL_do_handshake(session));
      if (error != SSL_ERROR_NONE && error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
        return TakeSslError();
    }
  }
  return absl::OkStatus();
}

std::string TakeSessionError(const SSL& session) {
  const absl::Status error = TakeSslError();
  const long verify_result = SSL_get_verify_result(&session);
  if (verify_result == X509_V_OK) return std::string(error.message());
  if (verify_result == X509_V_ERR_HOSTNAME_MISMATCH)
    return FormatText("the peer's certificate lacks the DNS name {}", kNodeName);
  return FormatText("the peer's certificate is invalid: {}",
                    X509_verify_cert_error_string(verify_result));
}

}  // namespace gyre::security
