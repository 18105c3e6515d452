#include "src/security/tls/tls_files.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <utility>

#include "runtime/format.h"
#include "runtime/log.h"
#include "src/security/access.h"
#include "src/security/tls/chain.h"
#include "src/security/tls/pem.h"
#include "src/security/tls/ssl_context.h"

namespace gyre::security {
namespace {

// Skips the trial handshake if the files' contents equal `validated`, which may be null.
absl::StatusOr<TlsMaterial> ReadTlsMaterial(const TlsPaths& paths, const TlsMaterial* validated) {
  const auto authorities = ReadCertificates(paths.authorities);
  if (!authorities.ok()) return authorities.status();
  const auto chain_and_key = ReadChainAndKey(paths.certificate, paths.key);
  if (!chain_and_key.ok()) return chain_and_key.status();
  const auto& [chain, key] = *chain_and_key;

  absl::StatusOr<SystemTime> expiry = VerifyChain(chain, *authorities, X509_PURPOSE_SSL_SERVER);
  if (expiry.ok()) expiry = VerifyChain(chain, *authorities, X509_PURPOSE_SSL_CLIENT);
  ERR_clear_error();
  if (!std::ranges::contains(GetAlternativeNames(*chain.front()), kNodeName)) {
    return absl::InvalidArgumentError(FormatText(
        "{} is not a node's certificate: it lacks the DNS name {}", paths.certificate, kNodeName));
  }
  if (!expiry.ok()) {
    return absl::InvalidArgumentError(
        FormatText("{} fails verification against {} for server or client use: {}",
                   paths.certificate, paths.authorities, expiry.status()));
  }

  TlsMaterial material{.key = FormatPem(*key), .expiry = *expiry};
  for (const Certificate& certificate : *authorities)
    material.authorities += FormatPem(*certificate);
  for (const Certificate& certificate : chain) material.chain += FormatPem(*certificate);
  if (validated != nullptr && material == *validated) return material;
  if (const absl::Status status = RunTrialHandshake(material); !status.ok()) {
    return absl::InvalidArgumentError(FormatText("a TLS handshake with {} and {} fails: {}",
                                                 paths.certificate, paths.authorities, status));
  }
  return material;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TlsFiles>> TlsFiles::Open(TlsPaths paths) {
  const absl::StatusOr<TlsMaterial> initial_material = ReadTlsMaterial(paths, nullptr);
  if (!initial_material.ok()) return initial_material.status();
  return std::unique_ptr<TlsFiles>(new TlsFiles(std::move(paths), *initial_material));
}

bool TlsFiles::Reload() {
  const absl::StatusOr<TlsMaterial> loaded = ReadTlsMaterial(paths_, GetMaterial().get());
  // Require two identical reads: a partly written bundle is valid PEM after any of its
  // certificates.
  if (std::exchange(last_read_, loaded) != loaded) return false;

  const std::lock_guard lock(mutex_);
  if (std::exchange(last_error_, loaded.status()) != loaded.status() && !loaded.ok()) {
    LogWarning("keeping the previous TLS files: {}", loaded.status());
  }
  if (!loaded.ok() || *loaded == *material_) return false;
  material_ = std::make_shared<TlsMaterial>(*loaded);
  LogInfo("reloaded the TLS files");
  return true;
}

std::shared_ptr<const TlsMaterial> TlsFiles::GetMaterial() const {
  const std::lock_guard lock(mutex_);
  return material_;
}

bool TlsFiles::AreFilesValid() const {
  const std::lock_guard lock(mutex_);
  return last_error_.ok();
}

}  // namespace gyre::security
