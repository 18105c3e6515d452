// A bare gRPC server that acknowledges every unary call as a put: echo_server ADDRESS. It shows
// which limits under overload are gRPC's own, so it uses gRPC's defenses: a memory quota, a limit
// on concurrent streams, and dropping calls that would miss their deadline.

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <utility>

#include "gyre/v1/kv.grpc.pb.h"

namespace {

constexpr size_t kQuotaBytes = size_t{64} << 20;
constexpr int kConcurrentStreamsMax = 4096;
constexpr int kPendingCallCount = 64;
constexpr std::chrono::milliseconds kRemainingTimeMin{1000};

struct Call {
  grpc::ServerContext context;
  gyre::v1::PutRequest request;
  grpc::ServerAsyncResponseWriter<gyre::v1::PutResponse> writer{&context};
  bool is_finished = false;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  gyre::v1::KeyValue::WithAsyncMethod_Put<gyre::v1::KeyValue::Service> service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(argv[1], grpc::InsecureServerCredentials()).RegisterService(&service);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kQuotaBytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kConcurrentStreamsMax);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  const auto request_call = [&] {
    auto* call = new Call;
    service.RequestPut(&call->context, &call->request, &call->writer, queue.get(), queue.get(),
                       call);
  };
  for (int i = 0; i < kPendingCallCount; ++i) request_call();

  gyre::v1::PutResponse response;
  response.set_applied(true);
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
    auto* call = static_cast<Call*>(tag);
    if (!call->is_finished) request_call();
    if (std::exchange(call->is_finished, true) || !ok) {
      delete call;
    } else if (call->context.deadline() < std::chrono::system_clock::now() + kRemainingTimeMin) {
      call->writer.FinishWithError({grpc::RESOURCE_EXHAUSTED, "overloaded"}, call);
    } else {
      call->writer.Finish(response, grpc::Status::OK, call);
    }
  }
}
