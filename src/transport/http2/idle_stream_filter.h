#pragma once

#include <nghttp2/nghttp2.h>
#include <algorithm>
#include <cstdint>
#include <span>

namespace gyre::transport {

// gRPC's C++ and Python clients reset a cancelled stream even if they never sent its headers.
// nghttp2 would end the whole connection for that, so this filter gives such frames a type that it
// ignores.
class IdleStreamFilter {
 public:
  static constexpr size_t kFrameHeaderBytes = 9;

  // Filters the next `bytes` from a client in place, and returns how many it has consumed. The rest
  // are an incomplete frame header, with which the next call's `bytes` must begin.
  size_t FilterFrames(std::span<char> bytes) {
    size_t offset = 0;
    while (true) {
      const size_t skipped_bytes = std::min(payload_bytes_, bytes.size() - offset);
      payload_bytes_ -= skipped_bytes;
      offset += skipped_bytes;
      if (bytes.size() - offset < kFrameHeaderBytes) return offset;
      auto* header = reinterpret_cast<uint8_t*>(&bytes[offset]);
      offset += kFrameHeaderBytes;
      payload_bytes_ = header[0] << 16 | header[1] << 8 | header[2];
      uint8_t& type = header[3];
      const int32_t id = (header[5] & 0x7f) << 24 | header[6] << 16 | header[7] << 8 | header[8];
      if (id <= last_stream_id_) continue;
      if (type == NGHTTP2_HEADERS) last_stream_id_ = id;
      if (type == NGHTTP2_RST_STREAM || type == NGHTTP2_WINDOW_UPDATE) type = kUnassignedType;
    }
  }

 private:
  static constexpr uint8_t kUnassignedType = 0xfa;

  size_t payload_bytes_ = NGHTTP2_CLIENT_MAGIC_LEN;  // The bytes before the next frame header.
  int32_t last_stream_id_ = 0;
};

}  // namespace gyre::transport
