#include "src/node/identity.h"

#include <algorithm>

#include "runtime/format.h"
#include "runtime/log.h"
#include "src/messaging/rollback_detector.h"

namespace gyre::node {
namespace {

constexpr char kIdentityFileName[] = "identity";

absl::Status LoadMessage(storage::MetadataFiles& metadata_files, const std::string& file_name,
                         google::protobuf::Message& message) {
  const absl::StatusOr<std::string> bytes = metadata_files.LoadFile(file_name);
  if (!bytes.ok()) return bytes.status();
  if (message.ParseFromString(*bytes)) return absl::OkStatus();
  return absl::DataLossError("the saved " + file_name + " is malformed");
}

// A node that has lost its acceptor state must not run again, so the error recommends replacing it.
absl::Status MakeMetadataLossError(const PersistentState& persistent_state,
                                   const std::string& cause) {
  const pb::Identity& identity = persistent_state.identity;
  const auto& peers = persistent_state.address_book.peers();
  return absl::DataLossError(FormatText(
      "{}. If other nodes hold the data, replace this one: gyre serve --data EMPTY_DIRECTORY "
      "--join {} --replace {}",
      cause, peers.empty() ? "ADDRESS_OF_A_MEMBER" : peers[0].address(),
      identity.id() == 0 ? "ADDRESS_OF_THIS_NODE" : membership::FormatId(identity.id())));
}

absl::Status SaveIdentityWithoutStore(storage::MetadataFiles& metadata_files,
                                      PersistentState& persistent_state) {
  persistent_state.identity.set_has_store(false);
  persistent_state.identity.set_lost_node_count(
      persistent_state.ring == nullptr ? 0 : persistent_state.ring->GetState().lost_size());
  return SaveIdentity(metadata_files, persistent_state.identity);
}

}  // namespace

absl::StatusOr<PersistentState> LoadPersistentState(storage::MetadataFiles& metadata_files) {
  PersistentState persistent_state;
  absl::Status status =
      LoadMessage(metadata_files, kAddressBookFileName, persistent_state.address_book);
  if (absl::IsDataLoss(status)) {
    LogWarning("{}; the peer addresses will be rediscovered", std::exchange(status, {}));
    persistent_state.address_book.Clear();
  }
  pb::ConsensusRecord record;
  status.Update(LoadMessage(metadata_files, kIdentityFileName, persistent_state.identity));
  status.Update(LoadMessage(metadata_files, kConsensusFileName, record));
  pb::RetentionState retention_state;
  status.Update(LoadMessage(metadata_files, kRetentionFileName, retention_state));
  persistent_state.retention_floor_micros = retention_state.floor_micros();
  // The first boot saves an empty consensus record, and then an identity with a nonce.
  if (persistent_state.identity.id() == 0 && (record.has_state() || record.has_acceptor_state())) {
    status.Update(absl::DataLossError("identity.doc is missing"));
  }
  if (persistent_state.identity.nonce() != 0 && record.ByteSizeLong() == 0) {
    status.Update(absl::DataLossError("cluster.doc is missing"));
  }
  if (absl::IsDataLoss(status))
    return MakeMetadataLossError(persistent_state, GetStatusMessage(status));
  if (!status.ok()) return status;
  persistent_state.acceptor_state = record.acceptor_state();
  persistent_state.consensus_sequence = record.sequence();
  if (record.has_state()) {
    absl::StatusOr<membership::RingPtr> ring = membership::Ring::Create(record.state());
    if (!ring.ok()) return ring.status();
    persistent_state.ring = *std::move(ring);
  }
  return persistent_state;
}

absl::Status SaveIdentity(storage::MetadataFiles& metadata_files, const pb::Identity& identity) {
  return metadata_files.SaveFile(kIdentityFileName, identity.SerializeAsString());
}

absl::Status RecordBoot(storage::MetadataFiles& metadata_files, PersistentState& persistent_state,
                        const storage::StoreReader& store, uint64_t random_value,
                        const std::string& address) {
  if (persistent_state.ring == nullptr && store.GetClock() != 0) {
    return MakeMetadataLossError(persistent_state,
                                 "the store holds data, but cluster.doc is missing");
  }
  if (persistent_state.ring == nullptr && !persistent_state.acceptor_state.has_promised() &&
      persistent_state.consensus_sequence == 0) {
    pb::ConsensusRecord record;
    record.set_sequence(persistent_state.consensus_sequence = 1);
    const absl::Status status =
        metadata_files.SaveFile(kConsensusFileName, record.SerializeAsString());
    if (!status.ok()) return status;
  }

  pb::Identity& identity = persistent_state.identity;
  if (identity.nonce() != 0) {
    auto& runs = *identity.mutable_earlier_runs();
    pb::RunPosition& run = *runs.Add();
    run.mutable_instance()->set_boot_count(identity.boot_count());
    run.mutable_instance()->set_nonce(identity.nonce());
    *run.mutable_position() = GetDurablePosition(store, persistent_state.consensus_sequence);
    // The generation increment already accounts for the data that a discarded store has lost. A
    // program of format 1 does not maintain the position.
    const bool was_downgraded =
        identity.nonce_boot_count() != 0 && identity.nonce_boot_count() != identity.boot_count();
    if (!identity.has_store() || was_downgraded) {
      run.mutable_position()->set_sequence(UINT64_MAX);
      run.mutable_position()->set_clock(UINT64_MAX);
    }
    if (runs.size() > messaging::kEarlierRunsMax) {
      runs.erase(runs.begin());
      runs[0].mutable_instance()->clear_nonce();
    }
  }
  if (identity.id() == 0) identity.set_id(std::max<uint64_t>(random_value, 1));
  identity.set_boot_count(identity.boot_count() + 1);
  identity.set_nonce(random_value | 1);
  identity.set_nonce_boot_count(identity.boot_count());
  identity.set_has_store(true);
  identity.set_address(address);
  return SaveIdentity(metadata_files, identity);
}

absl::Status RecordDiscard(storage::MetadataFiles& metadata_files,
                           PersistentState& persistent_state) {
  persistent_state.identity.set_generation(persistent_state.identity.generation() + 1);
  return SaveIdentityWithoutStore(metadata_files, persistent_state);
}

absl::Status RecordRollback(storage::MetadataFiles& metadata_files,
                            PersistentState& persistent_state, uint64_t random_value) {
  pb::Identity successor;
  successor.set_id(std::max<uint64_t>(random_value, 1));
  successor.set_replaces(persistent_state.identity.id());
  persistent_state.identity = std::move(successor);
  return SaveIdentityWithoutStore(metadata_files, persistent_state);
}

absl::Status AcceptRollback(storage::MetadataFiles& metadata_files, pb::Identity& identity) {
  // Both gossip and the peers' observations must order the lost runs before the next run.
  constexpr uint64_t kLostRunsMax = 1'000'000;
  identity.set_boot_count(identity.boot_count() + kLostRunsMax);
  identity.clear_earlier_runs();
  identity.add_earlier_runs()->mutable_instance()->set_boot_count(identity.boot_count());
  return SaveIdentity(metadata_files, identity);
}

pb::DurablePosition GetDurablePosition(const storage::StoreReader& store,
                                       uint64_t consensus_sequence) {
  pb::DurablePosition position;
  position.set_sequence(store.GetDurableSequence() + consensus_sequence);
  position.set_clock(store.GetClock());
  return position;
}

}  // namespace gyre::node
