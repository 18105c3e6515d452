#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "storage/item_key.h"

namespace gyre::storage {

enum class ColumnFamily : uint8_t {
  kRecords,  // Item key to encoded record.
  // Item key to encoded ballot, followed by the item's request log if it has one. Separate, so that
  // a blind write overwrites neither.
  kPromises,
  // Other state that must share the durability of the data: both survive, or neither.
  kMeta,
};
inline constexpr size_t kColumnFamilyCount = 3;

// Mutations that are committed atomically and in order. Not thread-safe, except that one thread may
// call FindValue while another reads the mutations.
class WriteBatch {
 public:
  enum class MutationKind : uint8_t { kPut, kDelete, kDeleteRange };
  struct Mutation {
    MutationKind kind;
    ColumnFamily column_family;
    std::string_view key;
    std::string_view value;  // For kDeleteRange, the end of the key range.
  };

  // `value` must not be empty: throughout storage, empty means absent.
  void Put(ColumnFamily column_family, std::string_view key, std::string_view value) {
    AddMutation(MutationKind::kPut, column_family, key, value);
  }
  void Delete(ColumnFamily column_family, std::string_view key) {
    AddMutation(MutationKind::kDelete, column_family, key, {});
  }
  void DeleteRange(ColumnFamily column_family, const KeyRange& key_range) {
    AddMutation(MutationKind::kDeleteRange, column_family, key_range.begin, key_range.end);
  }
  // Once committed, Store::GetClock() is at least `hlc`.
  void AdvanceClock(uint64_t hlc) { clock_ = std::max(clock_, hlc); }

  // Returns the value of the last Put of `key`, an empty one if a Delete was last, or nullopt if
  // there was neither. The view is valid until the next mutation.
  std::optional<std::string_view> FindValue(ColumnFamily column_family, std::string_view key);

  bool IsEmpty() const { return entries_.empty() && clock_ == 0; }
  size_t GetMutationCount() const { return entries_.size(); }
  size_t GetByteSize() const { return bytes_.size(); }
  uint64_t GetClock() const { return clock_; }
  Mutation operator[](size_t index) const {
    const MutationEntry& entry = entries_[index];
    const char* key = bytes_.data() + entry.offset;
    return {entry.kind,
            entry.column_family,
            {key, entry.key_size},
            {key + entry.key_size, entry.value_size}};
  }

 private:
  struct MutationEntry {
    size_t offset;
    uint32_t key_size;
    uint32_t value_size;
    MutationKind kind;
    ColumnFamily column_family;
  };

  void AddMutation(MutationKind kind, ColumnFamily column_family, std::string_view key,
                   std::string_view value);

  std::string bytes_;
  std::vector<MutationEntry> entries_;
  uint64_t clock_ = 0;
  // Key hash to the index of the latest entry. FindValue builds it lazily, so a batch of blind
  // writes avoids the cost.
  absl::flat_hash_map<uint64_t, size_t> index_;
  size_t indexed_count_ = 0;
};

}  // namespace gyre::storage
