#pragma once

// The Admin service, independent of gRPC. Everything here runs on the node's first loop.

#include <type_traits>

#include "gyre/v1/admin.pb.h"
#include "src/node/node.h"
#include "src/security/access.h"
#include "src/service/shard_service.h"

namespace gyre::service {

// clang-format off
#define GYRE_FOR_EACH_ADMIN_METHOD(X) \
  X(Init) X(GetStatus) X(GetRing) X(Locate) X(ListHotKeys) X(RemoveNode) X(AcceptLoss) \
  X(SafeToStop) X(Check) X(SetNode) X(PlanChange) X(CancelRebalance) X(SetThrottle) \
  X(CreateKeyspace) X(SetKeyspace) X(DropKeyspace) X(ListKeyspaces) X(CreateToken) \
  X(RevokeToken) X(ListTokens) X(FinalizeUpgrade)
// clang-format on

// One handler for each method. All but that of Init require a ring.
#define GYRE_DECLARE_HANDLER(Method)                                                              \
  Task<absl::Status> HandleRequest(node::ClusterAdmin& admin, const v1::Method##Request& request, \
                                   v1::Method##Response& response);
GYRE_FOR_EACH_ADMIN_METHOD(GYRE_DECLARE_HANDLER)
#undef GYRE_DECLARE_HANDLER

template <typename T, typename... Types>
inline constexpr bool kIsOneOf = (std::is_same_v<T, Types> || ...);

// Any request type not listed here requires the cluster admin permission.
template <typename Request>
security::RequiredPermission GetRequiredPermission(const Request& request) {
  using security::RequiredPermission;
  if constexpr (kIsOneOf<Request, v1::GetStatusRequest, v1::GetRingRequest, v1::LocateRequest,
                         v1::SafeToStopRequest, v1::ListKeyspacesRequest>) {
    return RequiredPermission::RequireAnyGrant();
  } else if constexpr (kIsOneOf<Request, v1::CreateKeyspaceRequest, v1::SetKeyspaceRequest>) {
    return RequiredPermission::RequireKeyspaceRole(request.keyspace().name(),
                                                   security::Role::kAdmin);
  } else if constexpr (kIsOneOf<Request, v1::DropKeyspaceRequest>) {
    return RequiredPermission::RequireKeyspaceRole(request.name(), security::Role::kAdmin);
  } else {
    return RequiredPermission::RequireClusterAdmin();
  }
}

struct AdminResult {
  absl::Status status;
  bool may_have_applied = false;
  bool is_non_member = false;  // The call failed because the node belongs to no cluster.
};

// Authorizes and handles one Admin call. The reference arguments must outlive the task.
template <typename Request, typename Response>
Task<AdminResult> ExecuteAdminCall(node::Node& node, const security::Principal& principal,
                                   RequestContext context, const Request& request,
                                   Response& response) {
  const membership::RingPtr ring = node.GetClusterView().GetRing();
  absl::Status status = principal.CheckPermission(GetRequiredPermission(request),
                                                  ring == nullptr ? nullptr : &ring->GetState());
  if (!status.ok()) co_return AdminResult{status};
  if (ring == nullptr && !std::is_same_v<Request, v1::InitRequest>) {
    co_return AdminResult{.status = absl::FailedPreconditionError(kNoClusterMessage),
                          .is_non_member = true};
  }
  // Without TLS no token is checked, and one created now would grant access once TLS is enabled.
  if (std::is_same_v<Request, v1::CreateTokenRequest> && principal.IsUnrestricted()) {
    co_return AdminResult{absl::FailedPreconditionError(
        "tokens need TLS; start the nodes with --tls-ca, --tls-cert and --tls-key")};
  }
  node::ClusterAdmin admin = node.OpenAdmin(context);
  status = co_await HandleRequest(admin, request, response);
  const bool is_dry_run = std::is_same_v<Request, v1::PlanChangeRequest>;
  co_return AdminResult{.status = status,
                        .may_have_applied = absl::IsDeadlineExceeded(status) && !is_dry_run};
}

}  // namespace gyre::service
