#pragma once

// Internal to the library.

#include <google/protobuf/arena.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gyre/v1/kv.grpc.pb.h"
#include "src/client/internal/channel.h"

namespace gyre::client {

// The type that tags on the client's completion queue point to. The argument is gRPC's `ok`.
using CompletionHandler = std::function<void(bool)>;

// A connection to a node, with one Pipeline stream and any number of unary calls, which are
// cancelled when the stream ends. The thread that polls `queue` drives it by invoking the handlers.
// Destroy it only after HasEnded() is true. Not thread-safe.
class GrpcConnection {
 public:
  GrpcConnection(const Dialer& dialer, const std::string& address, grpc::CompletionQueue& queue,
                 std::function<void(v1::PipelineResponse&)> on_response)
      : dialer_(dialer),
        queue_(queue),
        on_response_(std::move(on_response)),
        channel_(dialer.MakeChannel(address)) {
    dialer.AddAuthorization(context_);
    stream_ = v1::KeyValue::Stub(channel_).PrepareAsyncPipeline(&context_, &queue);
    stream_->StartCall(&on_start_);
  }

  bool IsOpen() const { return is_started_ && !is_closing_; }
  bool IsWritable() const { return IsOpen() && !is_writing_; }
  bool HasUnaryCalls() const { return running_call_count_ > 0; }
  bool HasEnded() const { return is_finished_ && !is_writing_ && !HasUnaryCalls(); }

  // Requires IsWritable(). Serializes `request` before returning.
  void WriteRequest(const v1::PipelineRequest& request) {
    is_writing_ = true;
    stream_->Write(request, &on_write_);
  }

  // Requires IsOpen(). `method` is a stub's Async method, and `done` takes a status, a response and
  // the call's context.
  template <typename Stub, typename Request, typename Response, typename Done>
  void StartUnaryCall(std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*method)(
                          grpc::ClientContext*, const Request&, grpc::CompletionQueue*),
                      const Request& request, Done done) {
    calls_.remove_if([](const PendingUnaryCall& call) { return call.is_finished; });
    PendingUnaryCall& call = calls_.emplace_back();
    const auto response = std::make_shared<Response>();
    call.on_finish = [this, &call, response, done](bool) {
      Response owned_response = std::move(*response);
      done(call.status, owned_response, call.context);
      call.is_finished = true;
      --running_call_count_;
    };
    ++running_call_count_;
    dialer_.AddAuthorization(call.context);
    (Stub(channel_).*method)(&call.context, request, &queue_)
        ->Finish(response.get(), &call.status, &call.on_finish);
  }

  // Cancels the stream and the unary calls, so that the connection ends even if the node hangs.
  void Cancel() {
    context_.TryCancel();
    BeginClose();
  }

  // These require HasEnded(). They return the stream's final status, and whether the node
  // guarantees that the operations without a result had no effect.
  const grpc::Status& GetStatus() const { return status_; }
  bool IsRemainderNotApplied() const { return HasNotAppliedTrailer(context_); }

 private:
  static constexpr size_t kArenaBytes = size_t{256} << 10;

  struct PendingUnaryCall {
    grpc::ClientContext context;
    grpc::Status status;
    CompletionHandler on_finish;
    bool is_finished = false;
  };

  void ReadOrFinish(bool ok) {
    if (ok) {
      arena_.Reset();
      response_ = v1::PipelineResponse::default_instance().New(&arena_);
      stream_->Read(response_, &on_read_);
    } else {
      BeginClose();
      stream_->Finish(&status_, &on_finish_);
    }
  }

  void BeginClose() {
    is_closing_ = true;
    for (PendingUnaryCall& call : calls_) call.context.TryCancel();
  }

  CompletionHandler on_start_ = [this](bool ok) {
    is_started_ = ok;
    ReadOrFinish(ok);
  };
  CompletionHandler on_read_ = [this](bool ok) {
    if (ok) on_response_(*response_);
    ReadOrFinish(ok);
  };
  CompletionHandler on_write_ = [this](bool ok) {
    is_writing_ = false;
    is_closing_ |= !ok;
  };
  CompletionHandler on_finish_ = [this](bool) { is_finished_ = true; };

  const Dialer& dialer_;
  grpc::CompletionQueue& queue_;
  std::function<void(v1::PipelineResponse&)> on_response_;
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::PipelineRequest, v1::PipelineResponse>> stream_;
  std::vector<char> arena_block_ = std::vector<char>(kArenaBytes);
  google::protobuf::Arena arena_{arena_block_.data(), arena_block_.size()};
  v1::PipelineResponse* response_ = nullptr;  // Allocated in `arena_`.
  grpc::Status status_;
  std::list<PendingUnaryCall> calls_;
  size_t running_call_count_ = 0;
  bool is_started_ = false;
  bool is_writing_ = false;
  bool is_closing_ = false;
  bool is_finished_ = false;
};

}  // namespace gyre::client
