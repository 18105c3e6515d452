#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace gyre::security {

struct TlsPaths {
  std::string authorities;
  std::string certificate;
  std::string key;
};

// PEM texts that have been validated together.
struct TlsMaterial {
  std::string authorities;
  std::string chain;
  std::string key;
  // The earliest expiry in the path from the certificate to its authority.
  std::chrono::system_clock::time_point expiry;

  bool operator==(const TlsMaterial&) const = default;
};

// The most recent valid contents of a node's TLS files. Valid means that the key matches the
// certificate, the certificate is a node's, is within its validity period and chains to one of the
// authorities, and a trial handshake succeeds.
class TlsFiles {
 public:
  // Returns INVALID_ARGUMENT naming the invalid file and the reason.
  static absl::StatusOr<std::unique_ptr<TlsFiles>> Open(TlsPaths paths);

  // Rereads the files, and logs whether a change was accepted. Returns true if GetMaterial() has
  // changed. Call it from one thread, about once a second.
  bool Reload();

  // GetMaterial and AreFilesValid are thread-safe.
  std::shared_ptr<const TlsMaterial> GetMaterial() const;
  // Returns false while the files on disk are invalid and the previous material remains in use.
  bool AreFilesValid() const;

 private:
  TlsFiles(TlsPaths paths, const TlsMaterial& initial_material)
      : paths_(std::move(paths)),
        last_read_(initial_material),
        material_(std::make_shared<TlsMaterial>(initial_material)) {}

  const TlsPaths paths_;
  absl::StatusOr<TlsMaterial> last_read_;
  mutable std::mutex mutex_;  // Guards the next two members.
  std::shared_ptr<const TlsMaterial> material_;
  absl::Status last_error_;
};

}  // namespace gyre::security
