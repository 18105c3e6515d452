#include "src/client/admin.h"

#include <algorithm>
#include <utility>

#include "gyre/v1/admin.grpc.pb.h"
#include "src/api/admin_trailers.h"
#include "src/client/internal/channel.h"

namespace gyre::client {
namespace {

using Stub = v1::Admin::Stub;

enum class CallKind { kReadOnly, kMutating };

}  // namespace

struct Admin::FailoverCaller {
  template <typename Request, typename Response>
  absl::StatusOr<Response> CallWithFailover(grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                         const Request&, Response*),
                                            const Request& request, CallKind kind) {
    // Reconnect first: a change sent on an undetected dead connection has an unknown outcome.
    if (kind == CallKind::kMutating) channel = nullptr;
    absl::Status last_error = dialer.MakeUnreachableError(addresses);
    for (size_t attempt_count = 0; attempt_count < addresses.size(); ++attempt_count) {
      if (!channel) channel = dialer.ConnectChannel(addresses[address_index]);
      if (channel) {
        grpc::ClientContext context;
        context.set_deadline(std::chrono::system_clock::now() + timeout);
        dialer.AddAuthorization(context);
        Response response;
        const grpc::Status status = (Stub(channel).*method)(&context, request, &response);
        if (status.ok()) return response;
        last_error = MakeErrorStatus(status.error_code(), status.error_message(),
                                     kind == CallKind::kMutating && !HasNotAppliedTrailer(context));
        const bool is_member = !context.GetServerTrailingMetadata().contains(kMembershipTrailer);
        if (is_member && !ShouldFailOver(last_error.raw_code())) break;
      }
      channel = nullptr;
      address_index = (address_index + 1) % addresses.size();
    }
    return last_error;
  }

  Dialer dialer;
  std::vector<std::string> addresses;
  std::chrono::milliseconds timeout;
  size_t address_index = 0;
  // Null, or connected to addresses[address_index].
  std::shared_ptr<grpc::Channel> channel;
};

absl::StatusOr<std::unique_ptr<Admin>> Admin::Create(std::vector<std::string> addresses,
                                                     std::chrono::milliseconds timeout,
                                                     const Credentials& credentials) {
  absl::StatusOr<Dialer> dialer = Dialer::Create(credentials, addresses);
  if (!dialer.ok()) return dialer.status();
  if (timeout.count() <= 0) return absl::InvalidArgumentError("the timeout must be above 0");
  return std::unique_ptr<Admin>(new Admin(std::make_unique<FailoverCaller>(
      FailoverCaller{*std::move(dialer), std::move(addresses), timeout})));
}

Admin::Admin(std::unique_ptr<FailoverCaller> caller) : caller_(std::move(caller)) {}

Admin::~Admin() = default;

void Admin::LearnAddresses(const v1::GetStatusResponse& status) {
  std::vector<std::string>& addresses = caller_->addresses;
  for (const v1::Node& node : status.nodes()) {
    if (node.state() == "alive" && caller_->dialer.ValidateAddress(node.address()).ok() &&
        !std::ranges::contains(addresses, node.address())) {
      addresses.push_back(node.address());
    }
  }
}

absl::StatusOr<v1::GetStatusResponse> Admin::GetStatus() {
  return caller_->CallWithFailover(&Stub::GetStatus, {}, CallKind::kReadOnly);
}

absl::StatusOr<v1::GetRingResponse> Admin::GetRing() {
  v1::GetRingRequest request;
  request.set_with_load(true);
  return caller_->CallWithFailover(&Stub::GetRing, request, CallKind::kReadOnly);
}

absl::StatusOr<v1::ListHotKeysResponse> Admin::ListHotKeys(const v1::ListHotKeysRequest& request) {
  return caller_->CallWithFailover(&Stub::ListHotKeys, request, CallKind::kReadOnly);
}

absl::StatusOr<v1::LocateResponse> Admin::Locate(const v1::LocateRequest& request) {
  return caller_->CallWithFailover(&Stub::Locate, request, CallKind::kReadOnly);
}

absl::StatusOr<v1::SafeToStopResponse> Admin::SafeToStop(const v1::SafeToStopRequest& request) {
  return caller_->CallWithFailover(&Stub::SafeToStop, request, CallKind::kReadOnly);
}

absl::StatusOr<v1::CheckResponse> Admin::Check(const v1::CheckRequest& request) {
  return caller_->CallWithFailover(&Stub::Check, request, CallKind::kReadOnly);
}

absl::StatusOr<v1::InitResponse> Admin::Init(const v1::InitRequest& request) {
  return caller_->CallWithFailover(&Stub::Init, request, CallKind::kMutating);
}

absl::StatusOr<v1::RemoveNodeResponse> Admin::RemoveNode(const v1::RemoveNodeRequest& request) {
  return caller_->CallWithFailover(&Stub::RemoveNode, request, CallKind::kMutating);
}

absl::StatusOr<v1::PlanChangeResponse> Admin::PlanChange(const v1::PlanChangeRequest& request) {
  return caller_->CallWithFailover(&Stub::PlanChange, request, CallKind::kReadOnly);
}

absl::StatusOr<v1::AcceptLossResponse> Admin::AcceptLoss(const v1::AcceptLossRequest& request) {
  return caller_->CallWithFailover(&Stub::AcceptLoss, request, CallKind::kMutating);
}

absl::StatusOr<v1::SetNodeResponse> Admin::SetNode(const v1::SetNodeRequest& request) {
  return caller_->CallWithFailover(&Stub::SetNode, request, CallKind::kMutating);
}

absl::StatusOr<v1::CancelRebalanceResponse> Admin::CancelRebalance() {
  return caller_->CallWithFailover(&Stub::CancelRebalance, {}, CallKind::kMutating);
}

absl::StatusOr<v1::FinalizeUpgradeResponse> Admin::FinalizeUpgrade() {
  return caller_->CallWithFailover(&Stub::FinalizeUpgrade, {}, CallKind::kMutating);
}

absl::StatusOr<v1::SetThrottleResponse> Admin::SetThrottle(const v1::SetThrottleRequest& request) {
  return caller_->CallWithFailover(&Stub::SetThrottle, request, CallKind::kMutating);
}

absl::StatusOr<v1::ListKeyspacesResponse> Admin::ListKeyspaces() {
  return caller_->CallWithFailover(&Stub::ListKeyspaces, {}, CallKind::kReadOnly);
}

absl::StatusOr<v1::CreateKeyspaceResponse> Admin::CreateKeyspace(
    const v1::CreateKeyspaceRequest& request) {
  return caller_->CallWithFailover(&Stub::CreateKeyspace, request, CallKind::kMutating);
}

absl::StatusOr<v1::SetKeyspaceResponse> Admin::SetKeyspace(const v1::SetKeyspaceRequest& request) {
  return caller_->CallWithFailover(&Stub::SetKeyspace, request, CallKind::kMutating);
}

absl::StatusOr<v1::DropKeyspaceResponse> Admin::DropKeyspace(
    const v1::DropKeyspaceRequest& request) {
  return caller_->CallWithFailover(&Stub::DropKeyspace, request, CallKind::kMutating);
}

absl::StatusOr<v1::CreateTokenResponse> Admin::CreateToken(const v1::CreateTokenRequest& request) {
  return caller_->CallWithFailover(&Stub::CreateToken, request, CallKind::kMutating);
}

absl::StatusOr<v1::RevokeTokenResponse> Admin::RevokeToken(const v1::RevokeTokenRequest& request) {
  return caller_->CallWithFailover(&Stub::RevokeToken, request, CallKind::kMutating);
}

absl::StatusOr<v1::ListTokensResponse> Admin::ListTokens() {
  return caller_->CallWithFailover(&Stub::ListTokens, {}, CallKind::kReadOnly);
}

}  // namespace gyre::client
