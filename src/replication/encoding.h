#pragma once

// Helpers for the binary encodings of this directory. Each Consume function advances `encoded`, and
// returns false if it is too short.

#include <google/protobuf/io/coded_stream.h>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "storage/record.h"

namespace gyre::replication {

inline constexpr size_t kVarintBytesMax = 10;

template <typename... Numbers>
void AppendVarints(std::string& encoded, Numbers... numbers) {
  std::array<uint8_t, kVarintBytesMax * sizeof...(numbers)> buffer;
  uint8_t* end = buffer.data();
  ((end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
        static_cast<uint64_t>(numbers), end)),
   ...);
  encoded.append(reinterpret_cast<const char*>(buffer.data()), end - buffer.data());
}

template <typename... Numbers>
bool ConsumeVarints(std::string_view& encoded, Numbers&... numbers) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(encoded.data()),
                                               encoded.size());
  if (!(input.ReadVarint64(&numbers) && ...)) return false;
  encoded.remove_prefix(input.CurrentPosition());
  return true;
}

inline bool ConsumeBytes(std::string_view& encoded, uint64_t size, std::string_view& bytes) {
  if (size > encoded.size()) return false;
  bytes = encoded.substr(0, size);
  encoded.remove_prefix(size);
  return true;
}

// A section is a varint length, followed by that many bytes.
inline void AppendSection(std::string& encoded, std::string_view section) {
  AppendVarints(encoded, section.size());
  encoded.append(section);
}

inline bool ConsumeSection(std::string_view& encoded, std::string_view& section) {
  uint64_t size = 0;
  return ConsumeVarints(encoded, size) && ConsumeBytes(encoded, size, section);
}

inline bool ConsumeTimestamp(std::string_view& encoded, storage::Timestamp& timestamp) {
  std::string_view bytes;
  if (!ConsumeBytes(encoded, sizeof timestamp, bytes)) return false;
  timestamp = *storage::DecodeTimestamp(bytes);
  return true;
}

}  // namespace gyre::replication
