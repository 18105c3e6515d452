#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "membership/consensus/metadata_consensus.h"
#include "membership/gossip/gossip.h"
#include "src/messaging/rpc_client.h"
#include "src/node/identity.h"
#include "src/node/options.h"

namespace gyre::node {

using membership::NodeId;

// This node's view of its cluster. It is kept current by gossip for addresses and liveness, by
// consensus for the ring, and by a fetch from any peer whose envelope has a newer state version.
// Confined to the first loop.
class ClusterView {
 public:
  struct ClusterViewCallbacks {
    std::function<void(std::shared_ptr<const messaging::PeerDirectory>)> on_peer_directory_changed;
    std::function<void()> on_ring_changed;
    // Called when a peer has restarted, or is alive after having been dead.
    std::function<void()> on_peer_alive;
    // Called when the consensus record with `sequence` is durable.
    std::function<void(uint64_t sequence)> on_consensus_saved;
    std::function<void(ShutdownRequest)> request_shutdown;
  };

  ClusterView(Loop& loop, messaging::MessageSender& message_sender,
              messaging::RollbackDetector& rollback_detector,
              storage::MetadataFiles& metadata_files, const PersistentState& persistent_state,
              ClusterViewCallbacks callbacks);

  Loop& GetLoop() const { return loop_; }
  const pb::NodeInstance& GetLocalInstance() const { return message_sender_.GetSelf(); }
  messaging::MessageSender& GetMessageSender() const { return message_sender_; }
  messaging::RpcClient& GetRpcClient() { return rpc_client_; }
  membership::MetadataConsensus& GetConsensus() { return consensus_; }
  membership::Gossip& GetGossip() { return gossip_; }
  const std::map<NodeId, membership::Peer>& GetPeers() const { return gossip_.GetPeers(); }
  // These return null and 0 until the node belongs to a cluster.
  const membership::RingPtr& GetRing() const { return consensus_.GetRing(); }
  uint64_t GetClusterId() const {
    return GetRing() == nullptr ? 0 : GetRing()->GetState().cluster_id();
  }
  // Notified when the ring changes.
  AsyncConditionVariable& GetRingChangedCondition() { return ring_changed_; }
  void RequestShutdown(ShutdownRequest request) const {
    callbacks_.request_shutdown(std::move(request));
  }

  // An unknown node is reported as dead.
  membership::Liveness GetLiveness(NodeId id) const;
  bool IsDead(NodeId id) const { return GetLiveness(id) == membership::Liveness::kDead; }

  // Updates the view from the header of `envelope`. Returns whether the sender is accepted: it
  // belongs to the same cluster, is not removed, and has not been superseded by a newer instance.
  bool ProcessHeader(const pb::Envelope& envelope);
  // Reports once that `sender` is rejected because it lacks the cluster's target protocol.
  void LogOutdatedNode(const pb::NodeInstance& sender);
  // Lets a node without a cluster adopt the state of `cluster_id`, although that state does not
  // list it yet.
  void AllowCluster(uint64_t cluster_id) { allowed_cluster_id_ = cluster_id; }

  // Stops this node from voting, and requests a shutdown. `other_instance` is a run of this node
  // whose writes the data directory lacks.
  void HandleRollback(const pb::NodeInstance& other_instance);
  // Schedules an immediate save of the address book. Otherwise the peers' durable positions are
  // saved periodically.
  void RequestAddressBookSave();
  Task<absl::Status> SaveAddressBook();
  Task<absl::Status> SaveMetadataFile(const char* file_name, std::string bytes);

  // Sends `request` to the live nodes in `ids`, and returns the responses that arrive within a
  // second.
  Task<std::map<NodeId, pb::RpcResponse>> QueryNodes(std::vector<NodeId> ids,
                                                     pb::RpcRequest request,
                                                     RequestContext context);
  Task<std::map<NodeId, pb::NodeStatus>> FetchNodeStatuses(std::vector<NodeId> ids,
                                                           RequestContext context = {});

 private:
  void OnPeerChanged(const membership::Peer& peer);
  void OnStateLearned(bool is_broadcast_root);
  void BroadcastVersion(const membership::Ring& ring, bool is_broadcast_root);
  void BlockRemovedPeers(const membership::Ring& ring);
  void PublishPeerDirectory();
  Task<> RunAddressBookLoop();
  Task<absl::Status> WriteAddressBook();
  Task<absl::Status> SaveConsensusRecord(std::string bytes);
  Task<> FetchClusterState(pb::NodeInstance sender);
  Task<absl::Status> RaiseFormat(const membership::Ring& ring);
  Task<absl::StatusOr<pb::AcceptorState>> SendProposal(NodeId id, pb::Proposal proposal);

  Loop& loop_;
  messaging::MessageSender& message_sender_;
  messaging::RollbackDetector& rollback_detector_;
  storage::MetadataFiles& metadata_files_;
  const ClusterViewCallbacks callbacks_;
  messaging::RpcClient rpc_client_;
  AsyncConditionVariable ring_changed_;
  membership::MetadataConsensus consensus_;
  membership::Gossip gossip_;
  uint64_t allowed_cluster_id_ = 0;
  std::set<NodeId> fetch_sources_;
  std::set<uint64_t> logged_foreign_nodes_;
  bool is_publish_scheduled_ = false;
  // The instances that have been alive, and not dead since.
  absl::flat_hash_map<NodeId, uint64_t> live_nonces_;
  bool is_address_book_dirty_ = false;
  AsyncConditionVariable address_book_changed_;
  AsyncSemaphore address_book_semaphore_;
  uint64_t consensus_sequence_;
  TaskScope tasks_;
};

}  // namespace gyre::node
