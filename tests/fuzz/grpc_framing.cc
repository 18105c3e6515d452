// Fuzzes gRPC's message framing and timeout header. The first byte selects the parser, and the size
// of the pieces in which the rest arrives.

#include "src/transport/http2/grpc_framing.h"

#include <ranges>

#include "google/protobuf/wrappers.pb.h"
#include "tests/fuzz/target.h"

namespace gyre::fuzz {
namespace {

// Returns whether `bytes` consists of whole messages.
bool TestFraming(std::string_view bytes, size_t piece_size) {
  transport::MessageDecoder decoder;
  size_t offset = 0;
  const auto take_messages = [&] {
    while (decoder.CountMissingBytes() == 0) {
      const size_t size = *decoder.GetMessageSize();
      GYRE_CHECK(decoder.IsCompressed() == (bytes[offset] != 0));
      GYRE_CHECK(decoder.TakeMessage() ==
                 bytes.substr(offset + transport::kMessagePrefixBytes, size));
      offset += transport::kMessagePrefixBytes + size;
    }
  };
  for (const auto [index, piece] : bytes | std::views::chunk(piece_size) | std::views::enumerate) {
    decoder.AppendBytes(std::string_view(piece));
    // A declared size alone commits no memory.
    GYRE_CHECK(decoder.CountAllocatedBytes() <= 4 * bytes.size() + 64);
    if (index % 3 == 0) take_messages();
  }
  take_messages();
  GYRE_CHECK(decoder.IsEmpty() == (offset == bytes.size()));
  return decoder.IsEmpty();
}

}  // namespace

std::vector<std::string> MakeSeedInputs() {
  std::string messages;
  for (const size_t size : {0, 3, 100, 0, 20}) {
    google::protobuf::BytesValue message;
    message.set_value(std::string(size, 'x'));
    transport::AppendMessage(message, messages);
  }
  return {'\1' + messages, '\7' + messages, '\100' + messages, std::string(1, '\0') + "99999999H",
          std::string(1, '\0') + "1500m"};
}

bool TestInput(std::string_view bytes) {
  if (const unsigned piece_size = ConsumeByte(bytes); piece_size != 0)
    return TestFraming(bytes, piece_size);
  const std::optional<Duration> timeout = transport::ParseTimeout(bytes);
  GYRE_CHECK(!timeout || (*timeout >= 0us && *timeout <= std::chrono::years(100)));
  for (const char byte : transport::EncodeStatusMessage(std::string(bytes)))
    GYRE_CHECK(byte >= ' ' && byte <= '~');
  return timeout.has_value();
}

}  // namespace gyre::fuzz
