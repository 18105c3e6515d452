#include "src/node/supervisor.h"

#include <algorithm>

#include "runtime/format.h"
#include "runtime/log.h"
#include "src/node/cluster/membership_lifecycle.h"

namespace gyre::node {

using ShutdownReason = ShutdownRequest::ShutdownReason;

std::optional<Supervisor::NodeRun> Supervisor::StartRun() {
  if (IsWaiting()) return std::nullopt;
  is_disk_full_ = false;
  absl::StatusOr<std::optional<NodeRun>> run = PrepareRun();
  HandleStatus(run.status());
  return run.ok() ? *std::move(run) : std::nullopt;
}

bool Supervisor::IsWaiting() const {
  return host_.GetTime() < start_not_before_ || (is_disk_full_ && !host_.CanReopenStore());
}

absl::StatusOr<std::optional<Supervisor::NodeRun>> Supervisor::PrepareRun() {
  absl::StatusOr<PersistentState> persistent_state = LoadPersistentState(host_.GetMetadataFiles());
  if (!persistent_state.ok()) return persistent_state.status();
  pb::Identity& identity = persistent_state->identity;
  // Reported as an invalid --data, so that a service manager does not restart the node.
  if (!identity.disabled_reason().empty())
    return absl::InvalidArgumentError(MakeDisabledError(identity).message());
  if (!identity.address().empty() && identity.address() != options_.address) {
    const std::optional<pb::NodeInstance> original = host_.IdentifyPeer(identity.address());
    if (original && original->id() == identity.id()) {
      return DisableIdentity(
          identity, FormatText("this data directory is a copy of node {}, which runs at {}",
                               membership::FormatId(original->id()), original->address()));
    }
  }
  if (IsDiscardPending(identity)) {
    quarantine_may_exist_ = true;
    if (absl::Status status = host_.QuarantineStore(); !status.ok()) return status;
  }

  absl::StatusOr<std::unique_ptr<storage::Store>> store = host_.OpenStore(!identity.has_store());
  if (absl::IsDataLoss(store.status())) {
    HandleStatus(HandleCorruption(*persistent_state, store.status()));
    return std::nullopt;
  }
  if (!store.ok()) return store.status();
  absl::Status status = RecordBoot(host_.GetMetadataFiles(), *persistent_state, **store,
                                   host_.GenerateRandom(), options_.address);
  if (!status.ok()) return status;
  if (std::exchange(reopen_at_, std::nullopt)) reopened_at_ = host_.GetTime();
  return NodeRun{*std::move(persistent_state), *std::move(store)};
}

bool Supervisor::ShouldContinueRun(const storage::StoreReader& store, bool has_current_data) {
  has_run_since_salvage_ = true;
  if (has_current_data && std::exchange(quarantine_may_exist_, false))
    ReleaseQuarantinedStore().IgnoreError();
  // After corruption, the node requests a shutdown itself.
  if (store.IsWritable() || absl::IsDataLoss(store.GetHealthStatus())) return true;
  const Time now = host_.GetTime();
  if (!reopen_at_) {
    LogWarning("cannot write, and serves only reads until it can: {}", store.GetHealthStatus());
    if (now >= reopened_at_ + options_.restart_delay_max) reopen_backoff_.ResetDelay();
    reopen_at_ = now + reopen_backoff_.TakeDelay();
  }
  return now <= *reopen_at_ || !host_.CanReopenStore();
}

void Supervisor::FinishRun(const absl::StatusOr<std::optional<ShutdownRequest>>& result) {
  if (absl::IsDataLoss(result.status())) {
    HandleStatus(HandleShutdownRequest(
        {ShutdownReason::kSalvageRequired, GetStatusMessage(result.status())}));
  } else {
    HandleStatus(result.ok() && result->has_value() ? HandleShutdownRequest(**result)
                                                    : result.status());
  }
}

void Supervisor::HandleStatus(const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) {
    LogWarning("the disk is full; waiting for space: {}", status);
    is_disk_full_ = true;
    start_not_before_ = host_.GetTime() + options_.restart_delay_min;
  } else if (!status.ok()) {
    exit_status_ = status;
  }
}

absl::Status Supervisor::HandleShutdownRequest(const ShutdownRequest& request) {
  // The ring may have changed during the run.
  absl::StatusOr<PersistentState> persistent_state = LoadPersistentState(host_.GetMetadataFiles());
  if (!persistent_state.ok()) return persistent_state.status();
  switch (request.reason) {
    case ShutdownReason::kSalvageRequired:
      return HandleCorruption(*persistent_state, absl::DataLossError(request.message));
    case ShutdownReason::kRolledBack:
      return HandleRollback(*persistent_state, request.message);
    case ShutdownReason::kIdentityDisabled:
      return DisableIdentity(persistent_state->identity, request.message);
    case ShutdownReason::kInvalidOption:
      return absl::InvalidArgumentError(request.message);
    case ShutdownReason::kRemoved:
      return HandleRemoval(persistent_state->identity, request.message);
  }
  std::unreachable();
}

absl::Status Supervisor::HandleRemoval(pb::Identity& identity, const std::string& reason) {
  exit_status_ = absl::OkStatus();
  LogInfo(
      "{}; its data is on the other nodes, and it stops. If this directory is a snapshot, start on "
      "an empty one with --replace {}",
      reason, options_.address);
  identity.set_disabled_reason(reason);
  absl::Status status = SaveIdentity(host_.GetMetadataFiles(), identity);
  if (status.ok()) status = host_.DeleteStore();
  if (status.ok()) status = ReleaseQuarantinedStore();
  return status;
}

absl::Status Supervisor::HandleRollback(PersistentState& persistent_state,
                                        const std::string& reason) {
  if (persistent_state.ring == nullptr ||
      persistent_state.ring->GetCurrentLayout().GetEffectiveReplicaCount() > 1) {
    LogWarning("{}; quarantining the store, to be rebuilt under a new id", reason);
    return RecordRollback(host_.GetMetadataFiles(), persistent_state, host_.GenerateRandom());
  }
  if (!options_.accept_rollback) {
    return absl::DataLossError(
        FormatText("{}. With one replica it cannot be rebuilt. Restore the newer directory, or "
                   "give --accept-rollback to continue without the later writes",
                   reason));
  }
  LogWarning("{}; continuing without the later writes", reason);
  return AcceptRollback(host_.GetMetadataFiles(), persistent_state.identity);
}

absl::Status Supervisor::HandleCorruption(PersistentState& persistent_state,
                                          absl::Status corruption) {
  // A failing disk must not cause a tight restart loop.
  corruption_handled_at_ =
      std::max(host_.GetTime(), corruption_handled_at_ + options_.restart_delay_min);
  start_not_before_ = corruption_handled_at_;
  const membership::NodeId id = persistent_state.identity.id();
  if (id == 0) return host_.QuarantineStore();  // The node has never run.

  const membership::RingPtr ring = persistent_state.ring;
  const bool is_replica = ring != nullptr && ring->GetCurrentLayout().FindNodeIndex(id);
  const uint32_t replica_count =
      is_replica ? ring->GetCurrentLayout().GetEffectiveReplicaCount() : UINT32_MAX;
  if (replica_count >= kSalvageReplicasMin && has_run_since_salvage_) {
    LogWarning("{}; salvaging the store", corruption);
    // A program of format 1 would serve the lost key ranges as empty.
    corruption = host_.GetMetadataFiles().RaiseFormat(storage::kLostKeyRangesFormat);
    if (corruption.ok()) corruption = host_.SalvageStore();
    has_run_since_salvage_ = !corruption.ok();
    if (!absl::IsDataLoss(corruption)) return corruption;
  }
  if (replica_count >= kRebuildReplicasMin) {
    LogWarning("{}; quarantining the store, to be rebuilt from the other replicas", corruption);
    return RecordDiscard(host_.GetMetadataFiles(), persistent_state);
  }
  return absl::DataLossError(
      FormatText("the store is corrupt ({}), and with fewer than {} replicas it cannot be rebuilt "
                 "automatically, so it is left unchanged. If other nodes remain, run `gyre node "
                 "remove {} --accept-loss`",
                 corruption, kRebuildReplicasMin, membership::FormatId(id)));
}

absl::Status Supervisor::ReleaseQuarantinedStore() {
  const absl::StatusOr<PersistentState> persistent_state =
      LoadPersistentState(host_.GetMetadataFiles());
  if (!persistent_state.ok()) return persistent_state.status();
  const membership::Ring& ring = *persistent_state->ring;
  const pb::Identity& identity = persistent_state->identity;
  if (std::cmp_less_equal(ring.GetState().lost_size(), identity.lost_node_count()) &&
      !ring.GetCurrentLayout().FindNodeIndex(identity.replaces())) {
    return host_.DeleteQuarantinedStore();
  }
  const absl::StatusOr<std::string> retained_path = host_.RetainQuarantinedStore();
  if (retained_path.ok() && !retained_path->empty()) {
    LogWarning("{} may hold writes that no replica has, so it is kept until it is deleted manually",
               *retained_path);
  }
  return retained_path.status();
}

absl::Status Supervisor::DisableIdentity(pb::Identity& identity, const std::string& reason) {
  identity.set_disabled_reason(reason);
  const absl::Status status = SaveIdentity(host_.GetMetadataFiles(), identity);
  return status.ok() ? MakeDisabledError(identity) : status;
}

absl::Status Supervisor::MakeDisabledError(const pb::Identity& identity) const {
  return absl::FailedPreconditionError(
      FormatText("{}. It can never run again; to join as a new node, start from an empty directory "
                 "in place of {}",
                 identity.disabled_reason(), options_.data_directory));
}

}  // namespace gyre::node
