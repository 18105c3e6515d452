#include "src/frontend/grpc/health_service.h"

#include "absl/cleanup/cleanup.h"
#include "runtime/format.h"

namespace gyre::frontend {
namespace {

constexpr size_t kRequestBytesMax = 4096;
constexpr int kIncompleteRequestsMax = 64;
constexpr int kWatchersMax = 64;
constexpr Duration kWatchPollInterval = 50ms;

}  // namespace

Task<absl::StatusOr<std::string>> HealthService::ReadServiceName(ServerCall& call) {
  const absl::Cleanup decrement_reader_count = [this] { --reader_count_; };
  if (++reader_count_ > kIncompleteRequestsMax && !call.GetStream().HasCompleteMessage())
    co_return absl::ResourceExhaustedError("too many health requests are incomplete");
  grpc::health::v1::HealthCheckRequest request;
  const absl::Status status = co_await call.ParseRequest(request, kRequestBytesMax);
  if (!status.ok()) co_return status;
  call.GetStream().FailInput(absl::CancelledError("the call has only one request"));
  co_return request.service();
}

Task<absl::Status> HealthService::HandleCheck(ServerCall& call) {
  const absl::StatusOr<std::string> service = co_await ReadServiceName(call);
  if (!service.ok()) co_return service.status();
  Response response;
  response.set_status(GetServingStatus(*service));
  if (response.status() == Response::SERVICE_UNKNOWN)
    co_return absl::NotFoundError("no such service");
  call.GetStream().SendMessage(response);
  co_return absl::OkStatus();
}

Task<absl::Status> HealthService::HandleWatch(ServerCall& call) {
  const absl::StatusOr<std::string> service = co_await ReadServiceName(call);
  if (!service.ok()) co_return service.status();
  const absl::Cleanup decrement_watcher_count = [this] { --watcher_count_; };
  if (++watcher_count_ > kWatchersMax) {
    co_return absl::ResourceExhaustedError(
        FormatText("the limit of {} concurrent Watch calls is reached; use Check", kWatchersMax));
  }
  for (Response response; !call.GetSession().GetContext().IsCancelled();) {
    if (const Response::ServingStatus status = GetServingStatus(*service);
        status != response.status()) {
      response.set_status(status);
      call.GetStream().SendMessage(response);
      co_await call.WaitUntilSent();
    }
    co_await Sleep(call.GetSession().GetLoop(), kWatchPollInterval);
  }
  co_return absl::CancelledError("the call was cancelled");
}

HealthService::Response::ServingStatus HealthService::GetServingStatus(
    const std::string& service) const {
  if (!service.empty() && service != "gyre.v1.KeyValue" && service != "gyre.v1.Admin") {
    return Response::SERVICE_UNKNOWN;
  }
  return is_serving_ ? Response::SERVING : Response::NOT_SERVING;
}

}  // namespace gyre::frontend
