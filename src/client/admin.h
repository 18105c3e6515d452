#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gyre/v1/admin.pb.h"
#include "options.h"
#include "outcome.h"

namespace gyre::client {

// Blocking calls to the Admin service, which admin.proto documents. A call goes to the node that
// last responded, and fails over to each other address in turn if that node cannot serve it. A
// change that may have taken effect is not retried, and fails with a status for which
// IsOutcomeUnknown is true. Not thread-safe.
class Admin {
 public:
  // `timeout` limits the wait for each node's response. Connects on first use. Fails only with
  // INVALID_ARGUMENT.
  static absl::StatusOr<std::unique_ptr<Admin>> Create(std::vector<std::string> addresses,
                                                       std::chrono::milliseconds timeout,
                                                       const Credentials& credentials = {});
  ~Admin();

  // Adds the live nodes of `status` to the address list, so that calls still succeed after the
  // initial nodes stop.
  void LearnAddresses(const v1::GetStatusResponse& status);

  absl::StatusOr<v1::GetStatusResponse> GetStatus();
  absl::StatusOr<v1::GetRingResponse> GetRing();  // Includes each node's load.
  absl::StatusOr<v1::ListHotKeysResponse> ListHotKeys(const v1::ListHotKeysRequest& request);
  absl::StatusOr<v1::LocateResponse> Locate(const v1::LocateRequest& request);
  absl::StatusOr<v1::SafeToStopResponse> SafeToStop(const v1::SafeToStopRequest& request);
  absl::StatusOr<v1::PlanChangeResponse> PlanChange(const v1::PlanChangeRequest& request);
  absl::StatusOr<v1::CheckResponse> Check(const v1::CheckRequest& request);
  absl::StatusOr<v1::ListKeyspacesResponse> ListKeyspaces();
  absl::StatusOr<v1::ListTokensResponse> ListTokens();

  absl::StatusOr<v1::InitResponse> Init(const v1::InitRequest& request);
  absl::StatusOr<v1::RemoveNodeResponse> RemoveNode(const v1::RemoveNodeRequest& request);
  absl::StatusOr<v1::AcceptLossResponse> AcceptLoss(const v1::AcceptLossRequest& request);
  absl::StatusOr<v1::SetNodeResponse> SetNode(const v1::SetNodeRequest& request);
  absl::StatusOr<v1::CancelRebalanceResponse> CancelRebalance();
  absl::StatusOr<v1::FinalizeUpgradeResponse> FinalizeUpgrade();
  absl::StatusOr<v1::SetThrottleResponse> SetThrottle(const v1::SetThrottleRequest& request);
  absl::StatusOr<v1::CreateKeyspaceResponse> CreateKeyspace(
      const v1::CreateKeyspaceRequest& request);
  absl::StatusOr<v1::SetKeyspaceResponse> SetKeyspace(const v1::SetKeyspaceRequest& request);
  absl::StatusOr<v1::DropKeyspaceResponse> DropKeyspace(const v1::DropKeyspaceRequest& request);
  absl::StatusOr<v1::CreateTokenResponse> CreateToken(const v1::CreateTokenRequest& request);
  absl::StatusOr<v1::RevokeTokenResponse> RevokeToken(const v1::RevokeTokenRequest& request);

 private:
  struct FailoverCaller;

  explicit Admin(std::unique_ptr<FailoverCaller> caller);

  std::unique_ptr<FailoverCaller> caller_;
};

}  // namespace gyre::client
