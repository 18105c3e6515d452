#pragma once

// The item key: the stored encoding of an item's keyspace, partition key and sort key. All numbers
// are big-endian:
//
//   2 bytes  token prefix: the top 16 bits of the token
//   4 bytes  keyspace id
//   6 bytes  the rest of the token
//   2 bytes  length of the partition key
//   ...      partition key, then sort key
//
// So a token range is contiguous, a keyspace is contiguous within each token prefix, and the items
// of one partition key are contiguous and ordered by sort key.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace gyre::storage {

inline constexpr uint32_t kDefaultKeyspace = 0;
// Exclusive upper bound of keyspace ids.
inline constexpr uint32_t kKeyspaceLimit = 0xffffffff;
// The system keyspaces, since format 3.
inline constexpr uint32_t kTransactionKeyspace = kKeyspaceLimit - 2;
inline constexpr uint32_t kResultKeyspace = kKeyspaceLimit - 1;
inline constexpr size_t kItemKeyHeaderBytes = 14;
inline constexpr uint32_t kTokenPrefixCount = 65536;

// 64-bit XXH3.
uint64_t ComputeHash(std::string_view bytes, uint64_t seed = 0);

inline uint64_t ComputeToken(std::string_view key) { return ComputeHash(key); }

std::string MakeItemKey(uint32_t keyspace, std::string_view key, std::string_view sort_key);
// Extract the components of an item key.
std::string_view ExtractPartitionKey(std::string_view item_key);
std::string_view ExtractSortKey(std::string_view item_key);
uint32_t ExtractKeyspaceId(std::string_view item_key);

inline bool IsInKeyspace(std::string_view item_key, uint32_t keyspace) {
  return ExtractKeyspaceId(item_key) == keyspace;
}
inline bool IsSystemKey(std::string_view item_key) {
  return ExtractKeyspaceId(item_key) >= kTransactionKeyspace;
}

// Returns the key of the result row for a request of an item. It has the item's token prefix, and
// the id's issue time in place of the rest of the token, so the rows of a prefix are in time order.
std::string MakeResultKey(std::string_view item_key, std::string_view request_id);
uint64_t ExtractResultIssueMicros(std::string_view result_key);

// Returns the token range that contains `item_key`, in a ring of `range_count` ranges.
inline uint32_t GetRangeId(std::string_view item_key, uint32_t range_count) {
  const uint64_t prefix =
      static_cast<uint8_t>(item_key[0]) << 8 | static_cast<uint8_t>(item_key[1]);
  return prefix * range_count >> 16;
}

// The half-open interval of keys [begin, end).
struct KeyRange {
  std::string begin;
  std::string end;

  bool operator==(const KeyRange&) const = default;
  bool IsEmpty() const { return begin >= end; }
  bool Contains(std::string_view key) const { return key >= begin && key < end; }
  KeyRange Intersect(const KeyRange& other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

// Returns the item keys of token range `range_id`, in a ring of `range_count` ranges.
KeyRange MakeTokenKeyRange(uint32_t range_id, uint32_t range_count);
KeyRange MakeKeyspaceKeyRange(uint32_t prefix, uint32_t keyspace);
// Returns the range of all keys that have `item_key` as a prefix, including itself.
KeyRange MakePrefixRange(std::string item_key);

}  // namespace gyre::storage
