#pragma once

#include <string>

#include "gyre/internal/stored.pb.h"
#include "membership/ring/ring.h"
#include "storage/metadata_files.h"
#include "storage/store.h"

namespace gyre::node {

inline constexpr char kConsensusFileName[] = "cluster";
inline constexpr char kAddressBookFileName[] = "peers";
inline constexpr char kRetentionFileName[] = "retention";

// The state that a node persists in metadata files, outside its store.
struct PersistentState {
  pb::Identity identity;
  membership::RingPtr ring;  // Null if the node belongs to no cluster.
  pb::AcceptorState acceptor_state;
  uint64_t consensus_sequence = 0;
  pb::AddressBook address_book;
  uint64_t retention_floor_micros = 0;
};

// An empty directory yields an identity with an id of 0. Returns DATA_LOSS if the identity or the
// cluster state is corrupt or missing; a lost address book is tolerated. The load and save
// functions in this file block on disk I/O.
absl::StatusOr<PersistentState> LoadPersistentState(storage::MetadataFiles& metadata_files);
absl::Status SaveIdentity(storage::MetadataFiles& metadata_files, const pb::Identity& identity);

// Returns whether the store must be discarded before it is opened. Stays true until RecordBoot.
inline bool IsDiscardPending(const pb::Identity& identity) {
  return identity.id() != 0 && !identity.has_store();
}

// Increments the boot count. Call it after the store is open and before any message is sent.
// `random_value` becomes the nonce of the run, and the id of a new node. Returns DATA_LOSS if the
// store has data of an unknown cluster.
absl::Status RecordBoot(storage::MetadataFiles& metadata_files, PersistentState& persistent_state,
                        const storage::StoreReader& store, uint64_t random_value,
                        const std::string& address);
// Marks the store as discarded, so that the node stops voting on items until it is rebuilt.
absl::Status RecordDiscard(storage::MetadataFiles& metadata_files,
                           PersistentState& persistent_state);
// Discards the store and the id, since the consensus acceptor state may be lost too. The node then
// joins with the id `random_value`, as the replacement of its former id.
absl::Status RecordRollback(storage::MetadataFiles& metadata_files,
                            PersistentState& persistent_state, uint64_t random_value);
// Lets the node continue with its id, regardless of the state that its peers have observed.
// Acknowledged writes are lost.
absl::Status AcceptRollback(storage::MetadataFiles& metadata_files, pb::Identity& identity);

pb::DurablePosition GetDurablePosition(const storage::StoreReader& store,
                                       uint64_t consensus_sequence);

}  // namespace gyre::node
