#include "src/transport/http2/grpc_framing.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/format.h"

namespace gyre::transport {

void AppendMessage(const google::protobuf::MessageLite& message, std::string& output) {
  const size_t start = output.size();
  const size_t size = message.ByteSizeLong();
  const size_t end = start + kMessagePrefixBytes + size;
  output.resize_and_overwrite(end, [&](char* bytes, size_t /*capacity*/) {
    auto* prefix = reinterpret_cast<uint8_t*>(bytes + start);
    // The first byte of a size below 4 GiB is 0, which is also the flag.
    for (size_t i = 0; i < kMessagePrefixBytes; ++i)
      prefix[i] = size >> 8 * (kMessagePrefixBytes - 1 - i);
    message.SerializeWithCachedSizesToArray(prefix + kMessagePrefixBytes);
    return end;
  });
}

void MessageDecoder::AppendBytes(std::string_view bytes) {
  FillMessage(bytes);
  backlog_.append(bytes);
}

std::optional<size_t> MessageDecoder::GetMessageSize() const {
  if (prefix_size_ < prefix_.size()) return std::nullopt;
  return size_t{prefix_[1]} << 24 | prefix_[2] << 16 | prefix_[3] << 8 | prefix_[4];
}

std::string MessageDecoder::TakeMessage() {
  std::string message = std::exchange(message_, {});
  prefix_size_ = 0;
  std::string_view backlog = std::string_view(backlog_).substr(backlog_offset_);
  FillMessage(backlog);
  backlog_offset_ = backlog_.size() - backlog.size();
  if (backlog_offset_ > backlog.size()) {
    std::string(backlog).swap(backlog_);
    backlog_offset_ = 0;
  }
  return message;
}

void MessageDecoder::FillMessage(std::string_view& bytes) {
  for (; prefix_size_ < prefix_.size() && !bytes.empty(); bytes.remove_prefix(1))
    prefix_[prefix_size_++] = bytes.front();
  const size_t size = std::min(CountMissingBytes(), bytes.size());
  message_.append(bytes.substr(0, size));
  bytes.remove_prefix(size);
}

std::optional<Duration> ParseTimeout(std::string_view text) {
  // The specification allows 8 digits, but gRPC's own parser accepts more.
  uint32_t count = 0;
  const auto [unit, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || unit + 1 != text.end()) return std::nullopt;
  constexpr Duration kTimeoutMax = std::chrono::years(100);
  switch (*unit) {
    case 'H':
      return std::min<Duration>(std::chrono::hours(std::min(count, 1U << 20)), kTimeoutMax);
    case 'M':
      return std::min<Duration>(std::chrono::minutes(count), kTimeoutMax);
    case 'S':
      return std::min<Duration>(std::chrono::seconds(count), kTimeoutMax);
    case 'm':
      return std::chrono::milliseconds(count);
    case 'u':
      return std::chrono::microseconds(count);
    case 'n':
      return std::chrono::ceil<Duration>(std::chrono::nanoseconds(count));
    default:
      return std::nullopt;
  }
}

std::string EncodeStatusMessage(std::string message) {
  const auto is_literal = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '%'; };
  absl::StripAsciiWhitespace(&message);  // HTTP/2 forbids it at either end of a value.
  if (std::ranges::all_of(message, is_literal)) return message;
  std::string encoded;
  for (const char byte : message)
    encoded +=
        is_literal(byte) ? std::string(1, byte) : FormatText("%{:02X}", static_cast<uint8_t>(byte));
  return encoded;
}

}  // namespace gyre::transport
