#include "src/frontend/http/http_server.h"

#include <httplib.h>

#include <atomic>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/blocking.h"
#include "runtime/descriptors.h"
#include "runtime/format.h"
#include "src/frontend/http/connection.h"
#include "src/transport/listener.h"

namespace gyre::http {
namespace {

constexpr size_t kConnectionsMax = 256;
// Above this total of unsent responses, only probes are served.
constexpr size_t kUnsentBytesMax = size_t{8} << 20;
constexpr std::string_view kBusyResponse =
    "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

// httplib processes headers before any handler can reject them. A long Range header overflows the
// stack in its regular expression, and Accept-Encoding makes it run Brotli at the slowest level.
std::string StripUnusedHeaders(const std::string& head) {
  std::string stripped_head;
  for (const absl::string_view line : absl::StrSplit(head, '\n')) {
    if (stripped_head.empty() || absl::StartsWithIgnoreCase(line, "Host:") ||
        absl::StartsWithIgnoreCase(line, "Authorization:")) {
      absl::StrAppend(&stripped_head, line, "\n");
    }
  }
  return stripped_head + "\r\n";
}

// Reads a request from memory, and appends the response to a string.
class RequestStream : public httplib::Stream {
 public:
  RequestStream(const std::string& request, std::string& response)
      : request_(request), response_(response) {}

  ssize_t read(char* buffer, size_t size) override { return request_.read(buffer, size).gcount(); }
  ssize_t write(const char* bytes, size_t size) override {
    response_.append(bytes, size);
    return size;
  }
  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  // httplib rejects a descriptor that is too high for select(), as most are on a busy node.
  socket_t socket() const override { return INVALID_SOCKET; }

 private:
  std::istringstream request_;
  std::string& response_;
};

// Uses httplib only to parse requests and write responses. Its connection handling is bypassed,
// because that limits neither the connection queue, nor the header size, nor a connection's
// duration.
class HttplibServer : public HttpServer, private httplib::Server {
 public:
  HttplibServer(const transport::NodeCredentials& credentials, std::vector<std::string> probe_paths,
                RequestHandler handler)
      : credentials_(credentials),
        probe_paths_(std::move(probe_paths)),
        handler_(std::move(handler)) {
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      HandleRequest(request, response);
      return HandlerResponse::Handled;
    });
  }

  ~HttplibServer() override {
    listener_.reset();
    loop_.Stop();
    executor_.Stop();
  }

  absl::Status Listen(const transport::Address& address) {
    if (absl::Status status = loop_.GetStatus(); !status.ok()) return status;
    auto listener =
        transport::TcpListener::Open(address, std::min(kConnectionsMax, GetDescriptorLimit() / 8));
    if (!listener.ok()) return listener.status();
    listener_ = *std::move(listener);
    loop_.Start();
    listener_->Start([this](int descriptor) {
      auto socket =
          credentials_.WrapSocket(descriptor, transport::NodeCredentials::SocketRole::kHttpServer);
      if (!socket) return;
      loop_.Post([this, socket = *std::move(socket)]() mutable {
        tasks_.Spawn(ServeConnection(std::move(socket)));
      });
    });
    return absl::OkStatus();
  }

 private:
  Task<> ServeConnection(transport::Socket socket) {
    HttpConnection connection(loop_, std::move(socket));
    const std::optional<std::string> head = co_await connection.ReadRequestHead();
    if (!head) co_return;
    transport::PeerIdentity peer(credentials_, connection.GetSocket());
    const auto build_response =
        [&](const std::stop_token& /*stop_token*/) -> absl::StatusOr<std::string> {
      if (!IsProbe(*head) && unsent_bytes_ > kUnsentBytesMax) return std::string(kBusyResponse);
      std::string response;
      RequestStream stream(StripUnusedHeaders(*head), response);
      current_peer_ = &peer;
      bool closed = false;
      process_request(stream, /*close_connection=*/true, closed, nullptr);
      current_peer_ = nullptr;
      return response;
    };
    absl::StatusOr<std::string> result;
    if (IsProbe(*head)) {
      result = build_response({});
    } else {
      result = co_await RunBlocking(loop_, WorkClass::kHttpRequest, {}, build_response);
    }
    const std::string_view response = result.ok() ? *result : kBusyResponse;
    unsent_bytes_ += response.size();
    co_await connection.WriteResponse(response);
    unsent_bytes_ -= response.size();
  }

  bool IsProbe(std::string_view head) const {
    const std::string_view target = head.substr(head.find(' ') + 1);
    return std::ranges::contains(probe_paths_, target.substr(0, target.find_first_of(" ?")));
  }

  void HandleRequest(const httplib::Request& request, httplib::Response& response) const {
    const http::HttpResponse handler_response =
        handler_({.method = request.method,
                  .path = request.path,
                  .query = request.params,
                  .host = request.get_header_value("Host"),
                  .authorization = request.get_header_value("Authorization"),
                  .peer = *current_peer_});
    response.status = handler_response.status;
    response.headers.insert(handler_response.headers.begin(), handler_response.headers.end());
    response.set_content(handler_response.body, handler_response.content_type);
  }

  // Thread-local, because httplib cannot pass the connection to a handler.
  static inline thread_local transport::PeerIdentity* current_peer_ = nullptr;

  const transport::NodeCredentials& credentials_;
  const std::vector<std::string> probe_paths_;
  const RequestHandler handler_;
  std::atomic<size_t> unsent_bytes_ = 0;
  transport::Executor executor_{WorkClass::kHttpRequest};
  transport::EventLoop loop_{executor_};
  std::unique_ptr<transport::TcpListener> listener_;
  TaskScope tasks_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const transport::Address& address, const transport::NodeCredentials& credentials,
    std::vector<std::string> probe_paths, RequestHandler handler) {
  auto server =
      std::make_unique<HttplibServer>(credentials, std::move(probe_paths), std::move(handler));
  const absl::Status status = server->Listen(address);
  if (status.ok()) return server;
  return absl::UnavailableError(
      FormatText("cannot listen on port {} of {}: {}", address.port, address.host, status));
}

}  // namespace gyre::http
