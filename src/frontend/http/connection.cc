#include "src/frontend/http/connection.h"

#include <algorithm>
#include <array>
#include <utility>

namespace gyre::http {
namespace {

// Both are measured from accept, so a client cannot extend them by transferring one byte at a time.
constexpr Duration kReadTimeout = 3s;
constexpr Duration kTotalTimeout = 15s;
constexpr size_t kRequestBytesMax = size_t{32} << 10;
constexpr std::string_view kHeadTerminator = "\r\n\r\n";

}  // namespace

HttpConnection::HttpConnection(transport::EventLoop& loop, transport::Socket socket)
    : IoHandler(loop),
      socket_(std::move(socket)),
      accept_time_(loop.GetTime()),
      socket_ready_(loop) {}

Task<std::optional<std::string>> HttpConnection::ReadRequestHead() {
  std::string head;
  std::array<char, 4096> chunk{};
  for (bool can_read = WatchDescriptor(socket_.GetDescriptor()); can_read;) {
    const transport::Socket::IoResult result = socket_.ReadBytes(chunk);
    const size_t search_offset = head.size() - std::min(head.size(), kHeadTerminator.size());
    const size_t end =
        head.append(chunk.data(), result.byte_count).find(kHeadTerminator, search_offset);
    if (end != std::string::npos) co_return head.substr(0, end + kHeadTerminator.size());
    if (!result.status.ok() || head.size() >= kRequestBytesMax) break;
    if (result.byte_count == 0)
      can_read = co_await socket_ready_.Wait({accept_time_ + kReadTimeout});
  }
  co_return std::nullopt;
}

Task<> HttpConnection::WriteResponse(std::string_view bytes) {
  for (bool can_write = true; can_write && !bytes.empty();) {
    const transport::Socket::IoResult result = socket_.WriteBytes(bytes);
    if (!result.status.ok()) break;
    bytes.remove_prefix(result.byte_count);
    if (!bytes.empty()) can_write = co_await socket_ready_.Wait({accept_time_ + kTotalTimeout});
  }
}

}  // namespace gyre::http
