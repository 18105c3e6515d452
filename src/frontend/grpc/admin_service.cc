#include "src/frontend/grpc/admin_service.h"

#include <stop_token>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/format.h"
#include "src/api/admin_trailers.h"
#include "src/transport/event_loop.h"

namespace gyre::frontend {
namespace {

using service::MakeError;
using service::Result;

constexpr int kConcurrentCallsMax = 128;

}  // namespace

template <typename Request, typename Response>
Task<Result<void>> AdminService::HandleMethod(ServerCall& call) {
  Request request;
  absl::Status status = co_await call.ParseRequest(request);
  if (status.ok()) status = RejectUnknownFieldsRecursively(request);
  if (!status.ok()) co_return MakeError(status);
  call.GetSession().SetReservedBytes(request.SpaceUsedLong());
  Response response;
  const auto handler = [&](RequestContext context) {
    return service::ExecuteAdminCall(node_, call.GetSession().GetPrincipal(), context, request,
                                     response);
  };
  Result<void> result = co_await RunOnFirstLoop(call, handler);
  if (result) call.GetStream().SendMessage(response);
  co_return result;
}

Task<Result<void>> AdminService::HandleCall(std::string_view method, ServerCall& call) {
#define GYRE_DISPATCH_METHOD(Method) \
  if (method == #Method) return HandleMethod<v1::Method##Request, v1::Method##Response>(call);
  GYRE_FOR_EACH_ADMIN_METHOD(GYRE_DISPATCH_METHOD)
#undef GYRE_DISPATCH_METHOD
  return RejectUnknownMethod();
}

Task<Result<void>> AdminService::RunOnFirstLoop(ServerCall& call, Handler handler) {
  const absl::Cleanup decrement_call_count = [this] { --call_count_; };
  if (++call_count_ > kConcurrentCallsMax) {
    co_return MakeError(absl::ResourceExhaustedError(
        FormatText("the limit of {} concurrent Admin calls is reached", kConcurrentCallsMax)));
  }
  Loop& call_loop = call.GetSession().GetLoop();
  Loop& first_loop = node_.GetShard(0).GetLoop();
  const RequestContext& context = call.GetSession().GetContext();
  const std::stop_source cancellation;
  const std::stop_callback forward_cancellation(context.cancellation->get_token(), [&] {
    // The copy shares its state with `cancellation`, and may outlive it.
    first_loop.Post([copy = std::stop_source(cancellation)]() mutable { copy.request_stop(); });
  });
  service::AdminResult result;
  co_await Suspend([&](Callback resume) {
    transport::PostTask(
        first_loop, tasks_, [&] { return handler({context.deadline, &cancellation}); },
        [&, resume = std::move(resume)](service::AdminResult handler_result) mutable {
          result = std::move(handler_result);
          call_loop.Post(std::move(resume));
        });
  });
  if (result.is_non_member) call.AddTrailer(kMembershipTrailer, kNotAMember);
  co_return result.status.ok() ? Result<void>() : MakeError(result.status, result.may_have_applied);
}

}  // namespace gyre::frontend
