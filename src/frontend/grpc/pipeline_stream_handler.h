#pragma once

#include <deque>
#include <optional>
#include <string>

#include "src/frontend/grpc/server_call.h"
#include "src/service/operation_stream.h"

namespace gyre::frontend {

// Adapts one client's Pipeline stream to an OperationStream.
class PipelineStreamHandler {
 public:
  explicit PipelineStreamHandler(ServerCall& call);

  // Returns the status of the call, once its operations have finished and their results are sent.
  Task<service::Result<void>> ServeStream();
  // Ends the stream once the results of the in-flight operations have been sent.
  void Drain() { operations_.Close(service::ShardService::MakeStoppingError()); }

 private:
  struct QueuedResponse {
    v1::PipelineResponse response;
    size_t bytes = 0;
  };

  // Always returns true.
  Task<bool> ReadRequests();
  // Returns false if the client has missed a result.
  Task<bool> WriteResponses();
  // Returns nullopt after the last message.
  Task<absl::StatusOr<std::optional<std::string>>> ReadMessage();
  Task<absl::Status> WaitForMemory(size_t bytes);
  Task<absl::Status> StartOperations(std::string message);
  void EnqueueResult(uint64_t id, std::optional<service::ItemOperation::Kind> kind,
                     service::Result<service::ItemResult>& result);

  ServerCall& call_;
  std::deque<QueuedResponse> response_queue_;
  v1::PipelineRequest request_;  // Reused, to save allocations.
  service::OperationStream operations_;
};

}  // namespace gyre::frontend
