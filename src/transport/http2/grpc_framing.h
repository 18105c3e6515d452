#pragma once

// gRPC's encodings of messages, timeouts and status messages in HTTP/2.

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "google/protobuf/message_lite.h"
#include "runtime/timer.h"

namespace gyre::transport {

// A message is preceded by a compression flag, and by its size as 4 big-endian bytes.
inline constexpr size_t kMessagePrefixBytes = 5;

void AppendMessage(const google::protobuf::MessageLite& message, std::string& output);

// Splits the bytes of a stream into messages. It allocates memory only for the bytes that it has
// received, unless ReserveMessage is called.
class MessageDecoder {
 public:
  void AppendBytes(std::string_view bytes);

  // Returns nullopt until the prefix of the current message is complete.
  std::optional<size_t> GetMessageSize() const;
  // These two require a complete prefix.
  bool IsCompressed() const { return prefix_[0] != 0; }
  void ReserveMessage() { message_.reserve(*GetMessageSize()); }

  // The bytes that the prefix lacks, or else those that the current message lacks.
  size_t CountMissingBytes() const {
    return GetMessageSize() ? *GetMessageSize() - message_.size() : prefix_.size() - prefix_size_;
  }
  // Requires that no bytes are missing. The next message becomes the current one.
  std::string TakeMessage();

  bool IsEmpty() const { return prefix_size_ == 0; }
  // The bytes after the current message.
  size_t CountBacklogBytes() const { return backlog_.size() - backlog_offset_; }
  size_t CountAllocatedBytes() const { return message_.capacity() + backlog_.capacity(); }

 private:
  // Moves the missing bytes from the front of `bytes` to the current message.
  void FillMessage(std::string_view& bytes);

  std::array<uint8_t, kMessagePrefixBytes> prefix_{};
  size_t prefix_size_ = 0;
  std::string message_;
  std::string backlog_;
  size_t backlog_offset_ = 0;
};

// Parses a grpc-timeout header. Returns nullopt if it is malformed.
std::optional<Duration> ParseTimeout(std::string_view text);

// Percent-encodes `message` for the grpc-message trailer.
std::string EncodeStatusMessage(std::string message);

}  // namespace gyre::transport
