#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace gyre::storage {

// The format versions of a data directory. Each only extends the one before, and a directory keeps
// the lowest that describes its contents, so that an older program can still open it.
inline constexpr int kLostKeyRangesFormat = 2;
inline constexpr int kRequestLogFormat = 3;
inline constexpr int kFormatVersion = kRequestLogFormat;

// A few small named files, such as the node's identity and the cluster state. They are stored
// outside the Store so that they survive its corruption. Blocks on disk I/O. Thread-safe for
// different names.
class MetadataFiles {
 public:
  virtual ~MetadataFiles() = default;

  // Returns an empty string if `name` was never saved, and DATA_LOSS if it is irreparably corrupt.
  virtual absl::StatusOr<std::string> LoadFile(const std::string& name) = 0;
  // Atomic and durable.
  virtual absl::Status SaveFile(const std::string& name, const std::string& bytes) = 0;
  // Durably raises the directory's format to at least `version`, which older programs then reject.
  virtual absl::Status RaiseFormat(int version) = 0;
};

}  // namespace gyre::storage
