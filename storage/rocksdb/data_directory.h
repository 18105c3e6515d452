#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "storage/metadata_files.h"

namespace rocksdb {
class FileLock;
}

namespace gyre::storage {

// A node's data directory, locked for the lifetime of this object:
//
//   FORMAT       the format version, as text
//   *.doc        metadata files, each prefixed with a checksum
//   *.copy       a second copy of each of those, used if the first is corrupt or missing
//   db/          the store
//   db.damaged/  a quarantined store, kept until the node has been rebuilt
//   db.kept.N/   a quarantined store, retained because an operator accepted data loss meanwhile
class DataDirectory : public MetadataFiles {
 public:
  // Creates the directory if it is missing, with owner-only permissions. Returns an actionable
  // error if the directory is in use, is not writable, has a newer format, or contains files that
  // are not Gyre's.
  static absl::StatusOr<std::unique_ptr<DataDirectory>> Open(const std::filesystem::path& path);
  ~DataDirectory() override;

  absl::StatusOr<std::string> LoadFile(const std::string& name) override;
  absl::Status SaveFile(const std::string& name, const std::string& bytes) override;
  absl::Status RaiseFormat(int version) override;

  std::filesystem::path GetStorePath() const { return path_ / "db"; }
  // Returns DATA_LOSS if the directory has been deleted, moved or replaced since it was opened.
  absl::Status VerifyNotReplaced() const;
  // Whether there is enough free disk space to reopen the store, which flushes its WAL to SST
  // files.
  bool HasDiskSpaceToReopen() const;

  // These two require the store to be closed.
  absl::Status QuarantineStore();
  absl::Status DeleteStore();

  absl::Status DeleteQuarantinedStore();
  // Renames the quarantined store to db.kept.N, which is never deleted automatically. Returns the
  // new path, or an empty path if no store is quarantined.
  absl::StatusOr<std::filesystem::path> RetainQuarantinedStore();

 private:
  explicit DataDirectory(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path GetQuarantinePath() const { return path_ / "db.damaged"; }
  absl::Status LoadFormat();
  // Writes both copies.
  absl::Status ReplaceFile(const std::string& file, const std::string& bytes);

  const std::filesystem::path path_;
  int format_version_ = 0;
  rocksdb::FileLock* lock_ = nullptr;
  std::optional<std::pair<dev_t, ino_t>> lock_inode_;
  std::mutex metadata_mutex_;  // LoadFile may repair a copy, so it locks too.
};

}  // namespace gyre::storage
