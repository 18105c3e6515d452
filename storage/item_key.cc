#include "storage/item_key.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>

#include "src/api/request_id.h"

namespace gyre::storage {
namespace {

void AppendBigEndian(std::string& out, uint64_t value, int byte_count) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(std::byteswap(value));
  out.append(bytes.data() + bytes.size() - byte_count, byte_count);
}

}  // namespace

uint64_t ComputeHash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string MakeItemKey(uint32_t keyspace, std::string_view key, std::string_view sort_key) {
  const uint64_t token = ComputeToken(key);
  std::string item_key;
  item_key.reserve(kItemKeyHeaderBytes + key.size() + sort_key.size());
  AppendBigEndian(item_key, token >> 48, 2);
  AppendBigEndian(item_key, keyspace, 4);
  AppendBigEndian(item_key, token, 6);
  AppendBigEndian(item_key, key.size(), 2);
  item_key.append(key).append(sort_key);
  return item_key;
}

std::string_view ExtractPartitionKey(std::string_view item_key) {
  const size_t size = static_cast<uint8_t>(item_key[kItemKeyHeaderBytes - 2]) << 8 |
                      static_cast<uint8_t>(item_key[kItemKeyHeaderBytes - 1]);
  return item_key.substr(kItemKeyHeaderBytes, size);
}

std::string_view ExtractSortKey(std::string_view item_key) {
  return item_key.substr(kItemKeyHeaderBytes + ExtractPartitionKey(item_key).size());
}

uint32_t ExtractKeyspaceId(std::string_view item_key) {
  uint32_t keyspace = 0;
  for (const char byte : item_key.substr(2, 4))
    keyspace = keyspace << 8 | static_cast<uint8_t>(byte);
  return keyspace;
}

std::string MakeResultKey(std::string_view item_key, std::string_view request_id) {
  const std::string_view random_bytes = request_id.substr(kIssueTimeBytes);
  std::string result_key;
  result_key.reserve(kItemKeyHeaderBytes + random_bytes.size() + sizeof(uint64_t));
  result_key.append(item_key.substr(0, 2));
  AppendBigEndian(result_key, kResultKeyspace, 4);
  result_key.append(request_id.substr(0, kIssueTimeBytes));
  AppendBigEndian(result_key, random_bytes.size() + sizeof(uint64_t), 2);
  result_key.append(random_bytes);
  AppendBigEndian(result_key, ComputeHash(item_key), sizeof(uint64_t));
  return result_key;
}

uint64_t ExtractResultIssueMicros(std::string_view result_key) {
  return ExtractIssueMicros(result_key.substr(6));
}

KeyRange MakeTokenKeyRange(uint32_t range_id, uint32_t range_count) {
  const uint32_t prefixes_per_range = kTokenPrefixCount / range_count;
  KeyRange key_range;
  AppendBigEndian(key_range.begin, range_id * prefixes_per_range, 2);
  AppendBigEndian(key_range.end, (range_id + 1) * prefixes_per_range - 1, 2);
  AppendBigEndian(key_range.end, kKeyspaceLimit, 4);
  return key_range;
}

KeyRange MakeKeyspaceKeyRange(uint32_t prefix, uint32_t keyspace) {
  KeyRange key_range;
  AppendBigEndian(key_range.begin, uint64_t{prefix} << 32 | keyspace, 6);
  AppendBigEndian(key_range.end, uint64_t{prefix} << 32 | (keyspace + 1), 6);
  return key_range;
}

KeyRange MakePrefixRange(std::string item_key) {
  // The partition key's length is below 0xff00, so there is always a byte to increment.
  std::string end = item_key.substr(0, item_key.find_last_not_of('\xff') + 1);
  ++end.back();
  return {std::move(item_key), std::move(end)};
}

}  // namespace gyre::storage
