#include "storage/rocksdb/file_watcher.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <fstream>
#include <utility>
#include <vector>
#include "runtime/format.h"

namespace gyre::storage {
namespace {

namespace fs = std::filesystem;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// Modification times are compared in seconds, so a change may follow a check without changing the
// directory's time. This many checks span more than a second.
constexpr int kChecksAfterChange = 4;

// Other errors, such as ENOMEM, do not imply that the file is missing.
bool IsMissingFileError(int error) {
  return error == ENOENT || error == ENOTDIR || error == ESTALE;
}

}  // namespace

// A failed append may have written some of its bytes, as on a full disk. RocksDB truncates those
// when it closes the file.
class FileWatcher::WritableFile : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  WritableFile(std::unique_ptr<FSWritableFile> file, FileWatcher& watcher, std::string name)
      : FSWritableFileOwnerWrapper(std::move(file)), watcher_(watcher), name_(std::move(name)) {}

  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  IODebugContext* debug) override {
    return RecordResult(target()->Append(data, options, debug));
  }
  IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                  const rocksdb::DataVerificationInfo& verification,
                  IODebugContext* debug) override {
    return RecordResult(target()->Append(data, options, verification, debug));
  }
  // RocksDB would allocate a whole memtable's size for each new file, however little is free.
  void SetPreallocationBlockSize(size_t size) override {
    target()->SetPreallocationBlockSize(std::min(size, size_t{2} << 20));
  }
  // RocksDB's wrapper does not forward this.
  void SetIOPriority(rocksdb::Env::IOPriority priority) override {
    FSWritableFileOwnerWrapper::SetIOPriority(priority);
    target()->SetIOPriority(priority);
  }

 private:
  IOStatus RecordResult(IOStatus status) {
    if (!status.ok()) watcher_.AllowShrinking(name_);
    return status;
  }

  FileWatcher& watcher_;
  const std::string name_;
};

FileWatcher::FileWatcher(const std::shared_ptr<FileSystem>& base, const fs::path& directory)
    : FileSystemWrapper(base), directory_((directory / "").lexically_normal()) {}

std::optional<FileWatcher::FileState> FileWatcher::ReadFileState(const fs::path& path) {
  struct statx attributes = {};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME | STATX_MTIME | STATX_SIZE,
            &attributes) != 0) {
    return std::nullopt;
  }
  FileState state;
  state.identity = {uint64_t{attributes.stx_ino}, int64_t{attributes.stx_btime.tv_sec},
                    uint32_t{attributes.stx_btime.tv_nsec}};
  state.modification_seconds = attributes.stx_mtime.tv_sec;
  state.size = attributes.stx_size;
  if (path.filename() == "CURRENT") {
    std::ifstream file(path);
    if (!file) return std::nullopt;
    std::getline(file, state.contents);
  }
  return state;
}

bool FileWatcher::ShouldWatch(const fs::path& path) const {
  const std::string name = path.filename();
  return (name == "CURRENT" || name.starts_with("MANIFEST-") || name.ends_with(".log") ||
          name.ends_with(".sst")) &&
         path.lexically_normal() == directory_ / name;
}

void FileWatcher::WatchFile(const fs::path& path) {
  if (!ShouldWatch(path)) return;
  if (std::optional<FileState> state = ReadFileState(path)) {
    const std::lock_guard lock(mutex_);
    files_[path.filename()] = *std::move(state);
  }
}

void FileWatcher::AllowShrinking(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = files_.find(name); entry != files_.end()) entry->second.may_shrink = true;
}

rocksdb::Status FileWatcher::WatchExistingFiles() {
  std::vector<std::string> names;
  const IOStatus status = target()->GetChildren(directory_, {}, &names, nullptr);
  for (const std::string& name : names) WatchFile(directory_ / name);
  return status.IsNotFound() ? IOStatus::OK() : status;
}

bool FileWatcher::IsFileLost(const std::string& name) {
  // The lock prevents the store from starting to change this file during the check.
  const std::lock_guard lock(mutex_);
  const auto entry = files_.find(name);
  if (entry == files_.end()) return false;
  const std::optional<FileState> state = ReadFileState(directory_ / name);
  if (!state) return IsMissingFileError(errno);
  FileState& expected = entry->second;
  if (state->identity != expected.identity ||
      (state->size < expected.size && !expected.may_shrink) ||
      state->contents != expected.contents) {
    return true;
  }
  expected.size = state->size;
  return false;
}

rocksdb::Status FileWatcher::CheckFiles() {
  const std::optional<FileState> directory = ReadFileState(directory_);
  if (!directory || !directory_state_ || directory->identity != directory_state_->identity ||
      directory->modification_seconds != directory_state_->modification_seconds) {
    unchanged_check_count_ = 0;
  }
  directory_state_ = directory;
  const bool should_check_sst_files = unchanged_check_count_ < kChecksAfterChange;
  if (should_check_sst_files) ++unchanged_check_count_;

  std::vector<std::string> names;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, state] : files_) {
      if (should_check_sst_files || !name.ends_with(".sst")) names.push_back(name);
    }
  }
  for (const std::string& name : names) {
    if (!IsFileLost(name)) continue;
    has_lost_file_ = true;
    return rocksdb::Status::Corruption(FormatText(
        "{} was deleted or replaced while the store was open", (directory_ / name).string()));
  }
  return rocksdb::Status::OK();
}

template <typename Operation>
IOStatus FileWatcher::ChangeFile(const fs::path& path, const Operation& operation) {
  if (has_lost_file_) {
    return IOStatus::IOError("a file of the store was deleted or replaced; not changing",
                             path.string());
  }
  if (ShouldWatch(path)) {
    const std::lock_guard lock(mutex_);
    files_.erase(path.filename());
  }
  IOStatus status = operation();
  if (status.ok()) WatchFile(path);
  return status;
}

IOStatus FileWatcher::NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                      std::unique_ptr<rocksdb::FSWritableFile>* file,
                                      IODebugContext* debug) {
  IOStatus status =
      ChangeFile(path, [&] { return target()->NewWritableFile(path, options, file, debug); });
  if (status.ok() && ShouldWatch(path)) {
    *file = std::make_unique<WritableFile>(std::move(*file), *this, fs::path(path).filename());
  }
  return status;
}

IOStatus FileWatcher::LinkFile(const std::string& from, const std::string& to,
                               const IOOptions& options, IODebugContext* debug) {
  return ChangeFile(to, [&] { return target()->LinkFile(from, to, options, debug); });
}

IOStatus FileWatcher::RenameFile(const std::string& from, const std::string& to,
                                 const IOOptions& options, IODebugContext* debug) {
  return ChangeFile(from, [&] {
    return ChangeFile(to, [&] { return target()->RenameFile(from, to, options, debug); });
  });
}

IOStatus FileWatcher::DeleteFile(const std::string& path, const IOOptions& options,
                                 IODebugContext* debug) {
  return ChangeFile(path, [&] { return target()->DeleteFile(path, options, debug); });
}

}  // namespace gyre::storage
