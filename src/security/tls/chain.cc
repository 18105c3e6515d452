#include "src/security/tls/chain.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <ctime>

namespace gyre::security {
namespace {

void FreeStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

SystemTime GetCertificateExpiry(const X509* certificate) {
  std::tm time{};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &time);
  // Some authorities encode "never expires" as a year that overflows SystemTime.
  const std::time_t time_max = std::chrono::system_clock::to_time_t(SystemTime::max()) - 1;
  return std::chrono::system_clock::from_time_t(std::min(timegm(&time), time_max));
}

// OpenSSL's build options and configuration file determine the level.
int GetTlsSecurityLevel() {
  static const int kLevel = SSL_CTX_get_security_level(
      OpenSslPtr<SSL_CTX, SSL_CTX_free>(SSL_CTX_new(TLS_method())).get());
  return kLevel;
}

// Returns the earliest notAfter in `path`.
SystemTime ComputePathExpiry(const STACK_OF(X509) * path) {
  SystemTime expiry = SystemTime::max();
  for (int i = 0; i < sk_X509_num(path); ++i)
    expiry = std::min(expiry, GetCertificateExpiry(sk_X509_value(path, i)));
  return expiry;
}

// Builds and verifies the path, with the parameters that `configure` sets.
absl::StatusOr<SystemTime> BuildPath(std::span<const Certificate> chain,
                                     std::span<const Certificate> authorities,
                                     const auto& configure) {
  const OpenSslPtr<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  for (const Certificate& certificate : authorities)
    X509_STORE_add_cert(store.get(), certificate.get());
  const OpenSslPtr<STACK_OF(X509), FreeStack> untrusted(sk_X509_new_null());
  for (const Certificate& certificate : chain) sk_X509_push(untrusted.get(), certificate.get());

  const OpenSslPtr<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  X509_STORE_CTX_init(context.get(), store.get(), chain[0].get(), untrusted.get());
  configure(context.get());
  const bool is_valid = X509_verify_cert(context.get()) == 1;
  ERR_clear_error();
  if (is_valid) return ComputePathExpiry(X509_STORE_CTX_get0_chain(context.get()));
  return absl::InvalidArgumentError(
      X509_verify_cert_error_string(X509_STORE_CTX_get_error(context.get())));
}

}  // namespace

absl::StatusOr<SystemTime> VerifyChain(std::span<const Certificate> chain,
                                       std::span<const Certificate> authorities, int purpose) {
  return BuildPath(chain, authorities, [purpose](X509_STORE_CTX* context) {
    X509_STORE_CTX_set_purpose(context, purpose);
    X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(context), GetTlsSecurityLevel());
  });
}

SystemTime ComputeChainExpiry(std::span<const Certificate> chain,
                              std::span<const Certificate> authorities) {
  const auto ignore_errors = [](X509_STORE_CTX* context) {
    X509_STORE_CTX_set_verify_cb(context, [](int, X509_STORE_CTX*) { return 1; });
  };
  return BuildPath(chain, authorities, ignore_errors).value_or(SystemTime::min());
}

}  // namespace gyre::security
