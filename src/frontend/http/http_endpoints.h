#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "src/frontend/http/http_server.h"
#include "src/frontend/http/status_provider.h"
#include "src/security/tls/tls_files.h"

namespace gyre::http {

// A node's HTTP port: the health probes, the metrics and the dashboard, and their access control.
// It stays open when the node is reopened, and serves only the probes while no node is attached.
// Thread-safe.
class HttpEndpoints {
 public:
  // Listens on `address`, with authentication if it has TLS. The Host header of a request must be
  // an IP address, localhost, a name in the certificate, or the host of `address` or of one of
  // `own_addresses`. Returns UNAVAILABLE if it cannot listen.
  static absl::StatusOr<std::unique_ptr<HttpEndpoints>> Open(
      const std::string& address, const std::vector<std::string>& own_addresses,
      const transport::NodeCredentials& credentials);
  ~HttpEndpoints();

  // Serves data from `provider` until DetachNode, which blocks until no request uses it.
  void AttachNode(StatusProvider& provider);
  void DetachNode();
  // Readiness expires unless this is called every few seconds, so a hung node becomes unready.
  void SetReady(bool is_ready);

 private:
  using Clock = std::chrono::steady_clock;

  explicit HttpEndpoints(const transport::NodeCredentials& credentials);

  bool IsReady() const { return Clock::now() < ready_until_.load(); }
  HttpResponse HandleRequest(const HttpRequest& request);
  bool IsOwnHost(const std::string& header) const;
  absl::Status AuthorizeRequest(const HttpRequest& request, StatusProvider& provider) const;
  HttpResponse RouteRequest(const HttpRequest& request, StatusProvider& provider) const;

  const transport::NodeCredentials& credentials_;
  std::vector<std::string> hosts_ = {"localhost"};
  std::atomic<Clock::time_point> ready_until_ = Clock::time_point::min();
  std::mutex mutex_;  // Guards the next two members.
  StatusProvider* provider_ = nullptr;
  int active_request_count_ = 0;
  std::condition_variable requests_finished_;
  std::unique_ptr<HttpServer> server_;  // Declared last, so that it stops first.
};

}  // namespace gyre::http
