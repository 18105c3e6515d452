#include "src/frontend/http/http_endpoints.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "runtime/format.h"
#include "runtime/log.h"
#include "src/frontend/http/metrics.h"
#include "src/frontend/http/page.h"
#include "src/security/access.h"

namespace gyre::http {
namespace {

constexpr Duration kReadinessTtl = 5s;
constexpr char kLivenessPath[] = "/healthz";
constexpr char kReadinessPath[] = "/readyz";
constexpr char kBasicPrefix[] = "Basic ";

HttpResponse AddSecurityHeaders(HttpResponse response) {
  response.headers.insert(
      {{"Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"},
       {"Cache-Control", "no-store"},
       {"Cross-Origin-Resource-Policy", "same-origin"},
       {"X-Content-Type-Options", "nosniff"}});
  return response;
}

HttpResponse MakeErrorResponse(const absl::Status& status) {
  HttpResponse response{absl::IsInvalidArgument(status)    ? 400
                        : absl::IsUnauthenticated(status)  ? 401
                        : absl::IsPermissionDenied(status) ? 403
                        : absl::IsNotFound(status)         ? 404
                                                           : 503,
                        GetStatusMessage(status) + "\n"};
  if (response.status == 401) {
    response.headers["WWW-Authenticate"] = R"(Basic realm="Gyre: the password is a token")";
  }
  return response;
}

template <typename Message>
HttpResponse MakeJsonResponse(const absl::StatusOr<Message>& message) {
  if (!message.ok()) return MakeErrorResponse(message.status());
  HttpResponse response{.content_type = "application/json"};
  if (google::protobuf::util::MessageToJsonString(*message, &response.body).ok()) return response;
  return {500, "cannot serialize the response as JSON\n"};
}

HttpResponse MakeFileResponse(const std::string& path) {
  const auto file = GetPageFiles().find(path);
  if (file == GetPageFiles().end())
    return MakeErrorResponse(absl::NotFoundError("there is no such page"));
  return {200, std::string(file->second),
          path.ends_with(".js")    ? "text/javascript; charset=utf-8"
          : path.ends_with(".css") ? "text/css; charset=utf-8"
          : path.ends_with(".svg") ? "image/svg+xml"
                                   : "text/html; charset=utf-8"};
}

// A browser prompts only for a user name and a password, so the password carries the token.
std::string ConvertBasicToBearer(const std::string& authorization) {
  std::string user_and_password;
  if (!absl::StartsWithIgnoreCase(authorization, kBasicPrefix) ||
      !absl::Base64Unescape(authorization.substr(sizeof kBasicPrefix - 1), &user_and_password)) {
    return authorization;
  }
  return "Bearer " + user_and_password.substr(user_and_password.find(':') + 1);
}

}  // namespace

HttpEndpoints::HttpEndpoints(const transport::NodeCredentials& credentials)
    : credentials_(credentials) {}

HttpEndpoints::~HttpEndpoints() = default;

absl::StatusOr<std::unique_ptr<HttpEndpoints>> HttpEndpoints::Open(
    const std::string& address, const std::vector<std::string>& own_addresses,
    const transport::NodeCredentials& credentials) {
  const absl::StatusOr<transport::Address> parsed = transport::ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  std::unique_ptr<HttpEndpoints> endpoints(new HttpEndpoints(credentials));
  endpoints->hosts_.push_back(parsed->host);
  for (const std::string& text : own_addresses) {
    if (const auto own = transport::ParseAddress(text); own.ok())
      endpoints->hosts_.push_back(own->host);
  }
  auto server = HttpServer::Start(*parsed, credentials, {kLivenessPath, kReadinessPath},
                                  [&self = *endpoints](const HttpRequest& request) {
                                    return AddSecurityHeaders(self.HandleRequest(request));
                                  });
  if (!server.ok()) return server.status();
  endpoints->server_ = *std::move(server);
  return endpoints;
}

void HttpEndpoints::AttachNode(StatusProvider& provider) {
  const std::lock_guard lock(mutex_);
  provider_ = &provider;
}

void HttpEndpoints::DetachNode() {
  std::unique_lock lock(mutex_);
  provider_ = nullptr;
  requests_finished_.wait(lock, [this] { return active_request_count_ == 0; });
}

void HttpEndpoints::SetReady(bool is_ready) {
  ready_until_ = is_ready ? Clock::now() + kReadinessTtl : Clock::time_point::min();
}

HttpResponse HttpEndpoints::HandleRequest(const HttpRequest& request) {
  if (request.method != "GET" && request.method != "HEAD") {
    return {.status = 405,
            .body = "only GET and HEAD are allowed\n",
            .headers = {{"Allow", "GET, HEAD"}}};
  }
  if (request.path == kLivenessPath) return {200, "ok\n"};
  if (request.path == kReadinessPath)
    return IsReady() ? HttpResponse{200, "ok\n"} : HttpResponse{503, "not ready\n"};

  if (!IsOwnHost(request.host)) {
    return {421, "the Host header does not match this node; use its IP address or host name\n"};
  }
  std::unique_lock lock(mutex_);
  if (provider_ == nullptr)
    return MakeErrorResponse(absl::UnavailableError("this node is not running"));
  StatusProvider& provider = *provider_;
  ++active_request_count_;
  lock.unlock();
  const absl::Cleanup release = [&] {
    lock.lock();
    if (--active_request_count_ == 0) requests_finished_.notify_all();
  };
  const absl::Status authorization_status = AuthorizeRequest(request, provider);
  return authorization_status.ok() ? RouteRequest(request, provider)
                                   : MakeErrorResponse(authorization_status);
}

// Prevents DNS rebinding, in which another site points its own name at this address so that a
// visitor's browser reads these pages for it. An IP address cannot be rebound.
bool HttpEndpoints::IsOwnHost(const std::string& header) const {
  absl::StatusOr<transport::Address> address = transport::ParseAddress(header);
  if (!address.ok()) address = transport::ParseAddress(header + ":80");
  if (!address.ok()) return false;
  const std::string& host = address->host;
  const auto matches_host = [&](const std::string& own) {
    return absl::EqualsIgnoreCase(own, host);
  };
  return !address->IsDnsName() || std::ranges::any_of(hosts_, matches_host) ||
         credentials_.IsCertificateValidFor(host);
}

// Any grant suffices: no endpoint reveals more about the cluster's data than Admin.GetStatus.
absl::Status HttpEndpoints::AuthorizeRequest(const HttpRequest& request,
                                             StatusProvider& provider) const {
  const membership::RingPtr ring = provider.GetLatestRing();
  return request.peer.MakePrincipal(ConvertBasicToBearer(request.authorization))
      .CheckPermission(security::RequiredPermission::RequireAnyGrant(),
                       ring == nullptr ? nullptr : &ring->GetState());
}

HttpResponse HttpEndpoints::RouteRequest(const HttpRequest& request,
                                         StatusProvider& provider) const {
  if (request.path == "/metrics") {
    return {200,
            FormatMetrics(provider.GetMetricsSnapshot(), IsReady(), credentials_.GetTlsFiles()),
            kMetricsContentType};
  }
  if (request.path == "/api/status") return MakeJsonResponse(provider.GetStatus());
  if (request.path == "/api/ring") return MakeJsonResponse(provider.GetRing());
  if (request.path == "/api/locate") {
    const auto key = request.query.find("key");
    return MakeJsonResponse(provider.LocateKey(key == request.query.end() ? "" : key->second));
  }
  return MakeFileResponse(request.path == "/" ? "/index.html" : request.path);
}

}  // namespace gyre::http
