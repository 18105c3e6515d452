#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <random>
#include <sstream>
#include <thread>

#include "runtime/check.h"
#include "storage/record.h"
#include "storage/rocksdb/rocks_store.h"

namespace gyre::storage {

namespace fs = std::filesystem;

using KeyValueMap = std::map<std::string, std::string>;

// Creates a unique directory, and deletes it on destruction.
class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string name = testing::TempDir() + "gyre-storage-XXXXXX";
    GYRE_CHECK(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  ~TemporaryDirectory() { fs::remove_all(path_); }

  const fs::path& GetPath() const { return path_; }

 private:
  fs::path path_;
};

inline std::string ReadFile(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

inline void WriteFile(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline void FlipByte(const fs::path& path, size_t offset) {
  std::string bytes = ReadFile(path);
  bytes.at(offset) ^= 0x55;
  WriteFile(path, bytes);
}

// The contents of the files in `directory`, by name.
inline KeyValueMap ReadFiles(const fs::path& directory) {
  KeyValueMap files;
  for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
    if (file.is_regular_file()) files[file.path().filename()] = ReadFile(file);
  }
  return files;
}

inline void RestoreFiles(const fs::path& directory, const KeyValueMap& files) {
  // An open store may be deleting an obsolete file at the same time.
  std::error_code error;
  do {
    fs::remove_all(directory, error);
  } while (error == std::errc::no_such_file_or_directory && fs::exists(directory));
  fs::create_directory(directory);
  for (const auto& [name, bytes] : files) WriteFile(directory / name, bytes);
}

// Polls `condition` until it is true. Returns false after a timeout of 60 s.
inline bool WaitUntil(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  for (; !condition(); std::this_thread::sleep_for(1ms)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

inline std::string MakeNumberedItemKey(uint64_t number) {
  return MakeItemKey(kDefaultKeyspace, std::to_string(number), "");
}

inline std::string MakeValueRecord(uint64_t hlc, std::string_view value) {
  const Timestamp timestamp{hlc, 1};
  return EncodeRecord({.timestamp = timestamp,
                       .version = timestamp,
                       .base_version = timestamp,
                       .has_value = true,
                       .value = value});
}

// The result is incompressible.
inline std::string MakeRandomBytes(std::mt19937_64& random, size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// A RocksDB store in a temporary directory.
class StoreTest : public testing::Test {
 protected:
  absl::Status TryOpenStore() {
    store_.reset();
    auto store = OpenRocksStore(options_);
    if (!store.ok()) return store.status();
    store_ = *std::move(store);
    options_.create_if_missing = false;
    return absl::OkStatus();
  }

  // Opening also flushes the WAL's contents to an SST file.
  void OpenStore() {
    const absl::Status status = TryOpenStore();
    EXPECT_EQ(status, absl::OkStatus());
    GYRE_CHECK(status.ok());
  }

  // Returns whether `batch` was acknowledged. If not, the store has become read-only.
  bool CommitBatch(WriteBatch batch) {
    const auto pending_commit = std::make_shared<std::pair<WriteBatch, std::promise<void>>>();
    pending_commit->first = std::move(batch);
    const std::future<void> committed = pending_commit->second.get_future();
    store_->CommitBatch(pending_commit->first,
                        [pending_commit] { pending_commit->second.set_value(); });
    while (committed.wait_for(1ms) != std::future_status::ready) {
      if (!store_->IsWritable()) return false;
    }
    return true;
  }

  bool PutRecords(const KeyValueMap& records) {
    WriteBatch batch;
    for (const auto& [key, record] : records) {
      batch.Put(ColumnFamily::kRecords, key, record);
      batch.AdvanceClock(DecodeTrustedRecord(record).timestamp.hlc);
    }
    return CommitBatch(std::move(batch));
  }

  std::string ReadValue(const std::string& key,
                        ColumnFamily column_family = ColumnFamily::kRecords) {
    std::string value = "stale";
    EXPECT_EQ(store_->ReadValue(column_family, key, value), absl::OkStatus());
    return value;
  }

  static KeyValueMap ScanForward(Iterator& iterator,
                                 const KeyRange& key_range = MakeTokenKeyRange(0, 1)) {
    KeyValueMap entries;
    for (iterator.Seek(key_range); iterator.IsValid(); iterator.Next()) {
      EXPECT_TRUE(entries.empty() || entries.rbegin()->first < iterator.GetKey());
      entries.emplace(iterator.GetKey(), iterator.GetValue());
    }
    return entries;
  }

  KeyValueMap ReadAllRecords(uint64_t newer_than_hlc = 0) {
    const auto iterator = store_->MakeIterator(ColumnFamily::kRecords, newer_than_hlc);
    KeyValueMap entries = ScanForward(*iterator);
    EXPECT_EQ(iterator->GetStatus(), absl::OkStatus());
    return entries;
  }

  // Returns the store's files with `extension`, oldest first.
  std::vector<fs::path> ListFiles(const std::string& extension) const {
    std::vector<fs::path> files;
    for (const fs::directory_entry& file : fs::directory_iterator(options_.path)) {
      if (file.path().extension() == extension) files.push_back(file);
    }
    std::ranges::sort(files);
    return files;
  }

  fs::path GetManifestPath() const {
    const std::string line = ReadFile(options_.path / "CURRENT");
    return options_.path / line.substr(0, line.find('\n'));
  }

  TemporaryDirectory directory_;
  StoreOptions options_{.path = directory_.GetPath() / "db"};
  std::unique_ptr<Store> store_;
};

}  // namespace gyre::storage
