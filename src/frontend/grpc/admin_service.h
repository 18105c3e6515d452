#pragma once

#include <atomic>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "src/frontend/grpc/server_call.h"
#include "src/service/admin/admin_handlers.h"

namespace gyre::frontend {

// Adapts the Admin service to service::ExecuteAdminCall. Calls arrive on any loop, and their
// handlers run on the node's first loop. Destroy it only after the loops have stopped.
class AdminService {
 public:
  static constexpr std::string_view kPathPrefix = "/gyre.v1.Admin/";

  explicit AdminService(node::Node& node) : node_(node) {}

  // Queues the response. `method` is the rest of the path.
  Task<service::Result<void>> HandleCall(std::string_view method, ServerCall& call);

 private:
  using Handler = absl::FunctionRef<Task<service::AdminResult>(RequestContext)>;

  template <typename Request, typename Response>
  Task<service::Result<void>> HandleMethod(ServerCall& call);
  Task<service::Result<void>> RunOnFirstLoop(ServerCall& call, Handler handler);

  node::Node& node_;
  std::atomic<int> call_count_ = 0;
  TaskScope tasks_;
};

}  // namespace gyre::frontend
