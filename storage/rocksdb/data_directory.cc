#include "storage/rocksdb/data_directory.h"

#include <rocksdb/env.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/numbers.h"
#include "runtime/format.h"
#include "runtime/log.h"
#include "storage/item_key.h"
#include "storage/rocksdb/durable_files.h"
#include "storage/rocksdb/rocks_status.h"

namespace gyre::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kFormatFile[] = "FORMAT";
constexpr char kLockFile[] = "LOCK";
constexpr char kCopySuffix[] = ".copy";
constexpr size_t kChecksumBytes = 16;
constexpr uintmax_t kReopenHeadroomBytes = uintmax_t{8} << 20;

rocksdb::Env* GetDefaultEnv() { return rocksdb::Env::Default(); }

std::string ComputeChecksum(std::string_view bytes) {
  return FormatText("{:016x}", ComputeHash(bytes));
}

bool HasValidChecksum(std::string_view stored) {
  return stored.starts_with(
      ComputeChecksum(stored.substr(std::min(stored.size(), kChecksumBytes))));
}

// Returns 0 if `text` is not a format version.
int ParseFormatVersion(std::string_view text) {
  int version = 0;
  return absl::SimpleAtoi(std::string(text), &version) ? std::max(version, 0) : 0;
}

// Returns NOT_FOUND if `path` is missing, and DATA_LOSS if it is unreadable or fails `is_valid`.
absl::StatusOr<std::string> ReadValidFile(const fs::path& path,
                                          bool (*is_valid)(std::string_view)) {
  if (GetDefaultEnv()->FileExists(path).IsNotFound()) return absl::NotFoundError(path.string());
  // A failure to open the file, such as EACCES or EMFILE, is not corruption.
  std::unique_ptr<rocksdb::SequentialFile> file;
  if (const rocksdb::Status open_status = GetDefaultEnv()->NewSequentialFile(path, &file, {});
      !open_status.ok()) {
    return ConvertRocksStatus(open_status);
  }
  file.reset();
  std::string bytes;
  if (rocksdb::ReadFileToString(GetDefaultEnv(), path, &bytes).ok() && is_valid(bytes))
    return bytes;
  return absl::DataLossError(FormatText("{} is corrupt", path.string()));
}

struct FileCopies {
  std::string bytes;  // Empty if both are missing.
  bool are_equal = false;
};

// SaveFile succeeds only after it has written both copies, so either valid copy may be used.
absl::StatusOr<FileCopies> ReadCopies(const fs::path& path, bool (*is_valid)(std::string_view)) {
  const absl::StatusOr<std::string> first = ReadValidFile(path, is_valid);
  const absl::StatusOr<std::string> second = ReadValidFile(path.string() + kCopySuffix, is_valid);
  if (first.ok()) {
    // A missing or outdated copy is normal after an upgrade, or a crash between the two writes.
    if (!second.ok() && !absl::IsNotFound(second.status())) {
      LogWarning("{}{} is corrupt or unreadable; using the original", path.string(), kCopySuffix);
    }
    return FileCopies{*first, first == second};
  }
  const bool is_missing = absl::IsNotFound(first.status());
  if (!is_missing && !absl::IsDataLoss(first.status())) return first.status();
  if (second.ok()) {
    LogWarning("{} is {}; using its copy", path.string(), is_missing ? "missing" : "corrupt");
    return FileCopies{*second};
  }
  if (!absl::IsNotFound(second.status())) return second.status();
  return is_missing ? absl::StatusOr<FileCopies>(FileCopies()) : first.status();
}

// Returns nullopt if stat fails.
std::optional<std::pair<dev_t, ino_t>> FindInode(const fs::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return std::pair(info.st_dev, info.st_ino);
}

absl::Status ConvertErrorCode(const std::error_code& error, const char* action,
                              const fs::path& path) {
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError(
      FormatText("cannot {} {}: {}", action, path.string(), error.message()));
}

// Syncs the parent of each new directory. Otherwise a power failure could lose the directory and
// all its contents.
absl::Status CreateDirectoryDurably(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return absl::OkStatus();
  if (fs::exists(path, error)) {
    return ConvertErrorCode(std::make_error_code(std::errc::not_a_directory), "keep data in", path);
  }
  if (absl::Status status = CreateDirectoryDurably(path.parent_path()); !status.ok()) return status;
  fs::create_directory(path, error);
  return error ? ConvertErrorCode(error, "create", path) : SyncDirectory(path.parent_path());
}

absl::Status DeleteDirectory(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return ConvertErrorCode(error, "delete", path);
}

absl::Status ValidateWritable(const fs::path& path) {
  if (eaccess(path.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return ConvertErrorCode({errno, std::system_category()}, "write in the data directory", path);
}

// Prevents a mistyped --data from creating files in an unrelated directory.
absl::Status ValidateEmptyOrInitialized(const fs::path& path) {
  std::error_code error;
  const fs::path format_copy = path / (std::string(kFormatFile) + kCopySuffix);
  if (fs::exists(path / kFormatFile, error) || fs::exists(format_copy, error)) {
    return absl::OkStatus();
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const std::string name = entry.path().filename();
    if (name == "lost+found" || name == kLockFile || name == "FORMAT.new") continue;
    return absl::FailedPreconditionError(
        FormatText("{} is neither empty nor a Gyre data directory; give --data a new or empty one",
                   path.string()));
  }
  if (error) return ConvertErrorCode(error, "read", path);
  // Ignores errors: a mounted volume may have another owner, and then keeps its permissions.
  fs::permissions(path, fs::perms::owner_all, error);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataDirectory>> DataDirectory::Open(const fs::path& path) {
  std::error_code error;
  std::unique_ptr<DataDirectory> directory(new DataDirectory(fs::absolute(path, error)));
  absl::Status status = ConvertErrorCode(error, "find", path);
  if (status.ok()) status = CreateDirectoryDurably(directory->path_);
  if (status.ok()) status = ValidateWritable(directory->path_);
  if (status.ok()) status = ValidateEmptyOrInitialized(directory->path_);
  if (!status.ok()) return status;

  const rocksdb::Status lock_status =
      GetDefaultEnv()->LockFile(directory->path_ / kLockFile, &directory->lock_);
  if (!lock_status.ok()) {
    return absl::FailedPreconditionError(FormatText(
        "the data directory {} is in use by another node, or cannot be locked; each node needs one "
        "of its own ({})",
        path.string(), lock_status.ToString()));
  }
  directory->lock_inode_ = FindInode(directory->path_ / kLockFile);
  if (status = directory->LoadFormat(); !status.ok()) return status;
  return directory;
}

DataDirectory::~DataDirectory() {
  if (lock_ != nullptr) GetDefaultEnv()->UnlockFile(lock_).PermitUncheckedError();
}

absl::Status DataDirectory::LoadFormat() {
  // A newer format's directory is left untouched.
  const auto is_version = [](std::string_view text) { return ParseFormatVersion(text) > 0; };
  const absl::StatusOr<FileCopies> copies = ReadCopies(path_ / kFormatFile, is_version);
  if (absl::IsDataLoss(copies.status())) {
    return absl::DataLossError(FormatText(
        "{0} does not hold a format version. If this version of Gyre or an older one wrote the "
        "directory, run: echo {1} > {0}",
        (path_ / kFormatFile).string(), kFormatVersion));
  }
  if (!copies.ok()) return copies.status();
  const int version = ParseFormatVersion(copies->bytes);
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(
        FormatText("{} has format {}, but this Gyre reads formats up to {}; run a newer Gyre",
                   path_.string(), version, kFormatVersion));
  }
  if (!copies->are_equal) return RaiseFormat(std::max(version, 1));
  format_version_ = version;
  return absl::OkStatus();
}

absl::Status DataDirectory::RaiseFormat(int version) {
  const std::lock_guard lock(metadata_mutex_);
  if (version <= format_version_) return absl::OkStatus();
  absl::Status status = ReplaceFile(kFormatFile, FormatText("{}\n", version));
  if (status.ok()) format_version_ = version;
  return status;
}

absl::StatusOr<std::string> DataDirectory::LoadFile(const std::string& name) {
  const std::lock_guard lock(metadata_mutex_);
  const std::string file = name + ".doc";
  const absl::StatusOr<FileCopies> copies = ReadCopies(path_ / file, HasValidChecksum);
  if (!copies.ok()) return copies.status();
  if (copies->bytes.empty()) return std::string();
  if (!copies->are_equal) {
    if (absl::Status status = ReplaceFile(file, copies->bytes); !status.ok()) return status;
  }
  return copies->bytes.substr(kChecksumBytes);
}

absl::Status DataDirectory::SaveFile(const std::string& name, const std::string& bytes) {
  const std::lock_guard lock(metadata_mutex_);
  // Metadata files in an emptied directory would prevent a new node from using it.
  if (absl::Status status = VerifyNotReplaced(); !status.ok()) return status;
  return ReplaceFile(name + ".doc", ComputeChecksum(bytes) + bytes);
}

absl::Status DataDirectory::ReplaceFile(const std::string& file, const std::string& bytes) {
  return ReplaceFilesDurably(*GetDefaultEnv(), path_, {file, file + kCopySuffix}, bytes);
}

absl::Status DataDirectory::VerifyNotReplaced() const {
  // The open descriptor keeps the inode from being reused.
  if (FindInode(path_ / kLockFile) == lock_inode_) return absl::OkStatus();
  return absl::DataLossError(FormatText(
      "the data directory {} was deleted, moved or replaced while the node ran", path_.string()));
}

bool DataDirectory::HasDiskSpaceToReopen() const {
  std::error_code error;
  uintmax_t required_bytes = kReopenHeadroomBytes;
  for (const fs::directory_entry& entry : fs::directory_iterator(GetStorePath(), error)) {
    if (entry.path().extension() != ".log") continue;
    if (const uintmax_t size = entry.file_size(error); !error) required_bytes += size;
  }
  const fs::space_info space = fs::space(path_, error);
  return !error && space.available >= required_bytes;
}

absl::Status DataDirectory::QuarantineStore() {
  std::error_code error;
  if (!fs::exists(GetStorePath(), error)) return ConvertErrorCode(error, "read", GetStorePath());
  // Keeps an already quarantined store: it has more data than the partially rebuilt current one.
  if (fs::exists(GetQuarantinePath(), error)) return DeleteStore();
  fs::rename(GetStorePath(), GetQuarantinePath(), error);
  return error ? ConvertErrorCode(error, "rename", GetStorePath()) : SyncDirectory(path_);
}

absl::Status DataDirectory::DeleteStore() {
  const absl::Status status = DeleteDirectory(GetStorePath());
  return status.ok() ? SyncDirectory(path_) : status;
}

absl::Status DataDirectory::DeleteQuarantinedStore() {
  return DeleteDirectory(GetQuarantinePath());
}

absl::StatusOr<fs::path> DataDirectory::RetainQuarantinedStore() {
  std::error_code error;
  if (!fs::exists(GetQuarantinePath(), error)) return fs::path();
  fs::path retained_path;
  for (int number = 1; retained_path.empty() || fs::exists(retained_path, error); ++number) {
    retained_path = path_ / FormatText("db.kept.{}", number);
  }
  fs::rename(GetQuarantinePath(), retained_path, error);
  absl::Status status =
      error ? ConvertErrorCode(error, "rename", GetQuarantinePath()) : SyncDirectory(path_);
  if (!status.ok()) return status;
  return retained_path;
}

}  // namespace gyre::storage
