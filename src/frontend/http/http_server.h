#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "src/api/address.h"
#include "src/transport/credentials.h"

namespace gyre::http {

struct HttpRequest {
  std::string method;
  std::string path;
  std::multimap<std::string, std::string> query;
  // The Host and Authorization headers. Empty if absent.
  std::string host;
  std::string authorization;
  transport::PeerIdentity& peer;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
  std::map<std::string, std::string> headers = {};
};

// Serves one request per connection, and never reads a request body. One event loop does all the
// I/O, so a slow client occupies no thread. Above a limit, the most idle connections are closed.
class HttpServer {
 public:
  // Called concurrently on several threads.
  using RequestHandler = std::function<HttpResponse(const HttpRequest&)>;

  // Requests for `probe_paths` never wait for other requests, and `handler` must not block on them.
  // Returns UNAVAILABLE if it cannot listen, for example because the port is in use.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const transport::Address& address, const transport::NodeCredentials& credentials,
      std::vector<std::string> probe_paths, RequestHandler handler);
  // Waits for the running handlers, but not for any client.
  virtual ~HttpServer() = default;
};

}  // namespace gyre::http
