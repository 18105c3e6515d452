#include "src/node/cluster/cluster_view.h"

#include <algorithm>
#include <ranges>

#include "runtime/blocking.h"
#include "runtime/format.h"
#include "runtime/log.h"

namespace gyre::node {
namespace {

using membership::FormatId;
using membership::Liveness;

constexpr Duration kRpcTimeout = 2s;
constexpr Duration kQueryTimeout = 1s;
// If all peers that observed a node crash, a rollback of that node by less than this interval
// before the crash can go undetected. The interval grows with the size of the address book.
constexpr Duration kPositionSaveInterval = 1s;
constexpr Duration kPositionSaveIntervalPerPeer = 10ms;
constexpr size_t kConcurrentFetchesMax = 3;
constexpr size_t kBroadcastFanout = 16;
constexpr size_t kLoggedForeignNodesMax = 64;
// Lets a removed node finish the operations that it was coordinating.
constexpr Duration kDrainGracePeriod = 10s;

std::vector<pb::NodeInstance> GetSavedPeers(const PersistentState& persistent_state) {
  return {persistent_state.address_book.peers().begin(),
          persistent_state.address_book.peers().end()};
}

}  // namespace

ClusterView::ClusterView(Loop& loop, messaging::MessageSender& message_sender,
                         messaging::RollbackDetector& rollback_detector,
                         storage::MetadataFiles& metadata_files,
                         const PersistentState& persistent_state, ClusterViewCallbacks callbacks)
    : loop_(loop),
      message_sender_(message_sender),
      rollback_detector_(rollback_detector),
      metadata_files_(metadata_files),
      callbacks_(std::move(callbacks)),
      rpc_client_(loop, message_sender),
      ring_changed_(loop),
      consensus_(
          loop, persistent_state.ring, persistent_state.acceptor_state,
          {.prepare_storage = [this](const membership::Ring& ring) { return RaiseFormat(ring); },
           .save_record =
               [this](std::string bytes) { return SaveConsensusRecord(std::move(bytes)); },
           .send_proposal =
               [this](NodeId id, pb::Proposal proposal) {
                 return SendProposal(id, std::move(proposal));
               },
           .on_learned = [this](bool is_broadcast_root) { OnStateLearned(is_broadcast_root); }}),
      gossip_(
          loop, message_sender.GetSelf(), GetSavedPeers(persistent_state),
          {.send =
               [this](const pb::NodeInstance& to, pb::Gossip message) {
                 pb::Envelope envelope;
                 *envelope.mutable_gossip() = std::move(message);
                 message_sender_.Send(to, std::move(envelope));
               },
           .on_peer_changed = [this](const membership::Peer& peer) { OnPeerChanged(peer); },
           .on_superseded =
               [this](const pb::NodeInstance& other_instance) { HandleRollback(other_instance); }}),
      address_book_changed_(loop),
      address_book_semaphore_(loop, 1),
      consensus_sequence_(persistent_state.consensus_sequence) {
  if (GetRing() != nullptr) BlockRemovedPeers(*GetRing());
  PublishPeerDirectory();
  for (const auto& [id, peer] : GetPeers()) message_sender_.Send(id, pb::Envelope());
  tasks_.Spawn(RunAddressBookLoop());
}

Liveness ClusterView::GetLiveness(NodeId id) const {
  if (id == GetLocalInstance().id()) return Liveness::kAlive;
  const auto found = GetPeers().find(id);
  return found == GetPeers().end() ? Liveness::kDead : found->second.liveness;
}

bool ClusterView::ProcessHeader(const pb::Envelope& envelope) {
  const pb::NodeInstance& sender = envelope.from();
  if (sender.nonce() == GetLocalInstance().nonce()) return envelope.cluster_id() == GetClusterId();
  if (GetRing() != nullptr && envelope.cluster_id() != GetClusterId()) {
    if (envelope.cluster_id() != 0 && logged_foreign_nodes_.size() < kLoggedForeignNodesMax &&
        logged_foreign_nodes_.insert(sender.id()).second) {
      LogWarning("rejecting {}: it belongs to cluster {}, and this node to {}", sender.address(),
                 FormatId(envelope.cluster_id()), FormatId(GetClusterId()));
    }
    return false;
  }

  const uint64_t version = GetRing() == nullptr ? 0 : GetRing()->GetVersion();
  const bool is_removed = GetRing() != nullptr && GetRing()->IsRemoved(sender.id());
  // The state of a node declared lost may have diverged, so a removed node's state is never
  // fetched.
  if (envelope.state_version() > version && !is_removed && (version > 0 || envelope.to() != 0) &&
      fetch_sources_.size() < kConcurrentFetchesMax && fetch_sources_.insert(sender.id()).second) {
    tasks_.Spawn(FetchClusterState(sender));
  }
  if (envelope.cluster_id() != GetClusterId()) return false;

  auto known_peer = GetPeers().find(sender.id());
  if (known_peer == GetPeers().end() || known_peer->second.instance.nonce() != sender.nonce()) {
    gossip_.HandleMessage(sender, pb::Gossip());
    known_peer = GetPeers().find(sender.id());
  }
  if (known_peer != GetPeers().end() && known_peer->second.instance.nonce() == sender.nonce())
    return true;
  if (is_removed && envelope.body_case() != pb::Envelope::BODY_NOT_SET) {
    // The header's version makes it fetch the state.
    message_sender_.Send(sender, pb::Envelope());
  }
  return false;
}

void ClusterView::LogOutdatedNode(const pb::NodeInstance& sender) {
  if (logged_foreign_nodes_.size() < kLoggedForeignNodesMax &&
      logged_foreign_nodes_.insert(sender.id()).second) {
    LogWarning("rejecting {}: it supports protocol {}, and the cluster requires {}; upgrade it",
               sender.address(), sender.protocol(), GetRing()->GetTargetProtocol());
  }
}

Task<> ClusterView::FetchClusterState(pb::NodeInstance sender) {
  pb::RpcRequest request;
  request.mutable_state();
  messaging::RpcClient::Result response =
      co_await rpc_client_.SendRequest(sender, std::move(request), kRpcTimeout);
  if (response.ok() && response->has_state()) {
    pb::ClusterState& state = *response->mutable_state();
    if (GetRing() != nullptr || state.cluster_id() == allowed_cluster_id_ ||
        membership::FindMember(state.desired_members(), GetLocalInstance().id()) != nullptr) {
      const absl::Status status = co_await consensus_.LearnState(std::move(state));
      if (!status.ok()) {
        LogWarning("cannot adopt the cluster's latest state: {}", status);
        co_await Sleep(loop_, kRpcTimeout);
      }
    }
  }
  fetch_sources_.erase(sender.id());
}

void ClusterView::OnStateLearned(bool is_broadcast_root) {
  const membership::RingPtr learned_ring = GetRing();
  for (const NodeId id : learned_ring->GetState().lost()) gossip_.BlockPeer(id);
  if (!learned_ring->GetState().removed().empty()) {
    loop_.ScheduleAfter(kDrainGracePeriod, [this, learned_ring] {
      BlockRemovedPeers(*learned_ring);
      PublishPeerDirectory();
    });
  }
  PublishPeerDirectory();
  callbacks_.on_ring_changed();
  ring_changed_.NotifyAll();
  BroadcastVersion(*learned_ring, is_broadcast_root);
}

// A node that sees a newer state version fetches the state from the sender. The version is
// therefore broadcast along a tree of the ring's nodes, so that each node serves only a few
// fetches. Gossip compensates for a lost message.
void ClusterView::BroadcastVersion(const membership::Ring& ring, bool is_broadcast_root) {
  const std::vector<NodeId> tree = ring.GetAllNodeIds();
  // The children of the node at index i start at (i + 1) * kBroadcastFanout, and the root's at 0.
  // `parent_indexes` holds i + 1 for a node, and 0 for the root.
  std::vector<size_t> parent_indexes;
  if (const auto self_position = std::ranges::find(tree, GetLocalInstance().id());
      self_position != tree.end()) {
    parent_indexes.push_back(self_position - tree.begin() + 1);
  }
  if (is_broadcast_root) {
    parent_indexes.push_back(0);
    for (const auto& [id, peer] : GetPeers()) {
      if (!std::ranges::binary_search(tree, id))
        message_sender_.Send(peer.instance, pb::Envelope());
    }
  }
  for (size_t queue_index = 0; queue_index < parent_indexes.size(); ++queue_index) {
    const size_t first_child_index = parent_indexes[queue_index] * kBroadcastFanout;
    for (size_t child_index = first_child_index;
         child_index < std::min(first_child_index + kBroadcastFanout, tree.size()); ++child_index) {
      if (tree[child_index] != GetLocalInstance().id())
        message_sender_.Send(tree[child_index], pb::Envelope());
      if (GetLiveness(tree[child_index]) != Liveness::kAlive)
        parent_indexes.push_back(child_index + 1);
    }
  }
}

void ClusterView::BlockRemovedPeers(const membership::Ring& ring) {
  for (const NodeId id : ring.GetState().removed()) {
    if (id != GetLocalInstance().id()) gossip_.BlockPeer(id);
    rollback_detector_.RemovePeer(id);
    live_nonces_.erase(id);
  }
}

void ClusterView::OnPeerChanged(const membership::Peer& peer) {
  const pb::NodeInstance& instance = peer.instance;
  // A refuted suspicion usually means overload, which an urgent repair would worsen.
  if (peer.liveness == Liveness::kDead) live_nonces_.erase(instance.id());
  if (peer.liveness == Liveness::kAlive &&
      std::exchange(live_nonces_[instance.id()], instance.nonce()) != instance.nonce())
    callbacks_.on_peer_alive();
  if (peer.liveness != Liveness::kSuspect) {
    LogInfo("node {} at {} is {}", FormatId(instance.id()), instance.address(),
            peer.liveness == Liveness::kAlive ? "alive" : "dead");
  }
  const pb::NodeInstance* published = message_sender_.FindInstance(instance.id());
  if (published != nullptr && published->nonce() == instance.nonce()) return;
  // The peer rejects this node's requests until it has received an envelope from it.
  if (peer.liveness != Liveness::kDead) message_sender_.Send(instance, pb::Envelope());
  if (!std::exchange(is_publish_scheduled_, true)) loop_.Post([this] { PublishPeerDirectory(); });
  RequestAddressBookSave();
}

void ClusterView::RequestAddressBookSave() {
  is_address_book_dirty_ = true;
  address_book_changed_.NotifyAll();
}

void ClusterView::HandleRollback(const pb::NodeInstance& other_instance) {
  if (rollback_detector_.GetState() == messaging::RollbackDetector::VerificationState::kRolledBack)
    return;
  rollback_detector_.MarkRolledBack();
  const std::string evidence = FormatText(
      "node {} has run at {} with boot count {}, and this data directory lacks the writes of that "
      "run",
      FormatId(GetLocalInstance().id()), other_instance.address(), other_instance.boot_count());
  // At another address, the newer copy may only be stopped, so this node must not replace it.
  if (other_instance.address() == GetLocalInstance().address()) {
    RequestShutdown(
        {ShutdownRequest::ShutdownReason::kRolledBack, evidence + ", so it was rolled back"});
  } else {
    RequestShutdown(
        {ShutdownRequest::ShutdownReason::kIdentityDisabled,
         FormatText("{}, so it is a copy or was rolled back. If the newer copy is gone, "
                    "start a node on an empty directory with --replace {}",
                    evidence, FormatId(GetLocalInstance().id()))});
  }
}

void ClusterView::PublishPeerDirectory() {
  is_publish_scheduled_ = false;
  auto directory = std::make_shared<messaging::PeerDirectory>();
  directory->cluster_id = GetClusterId();
  directory->state_version = GetRing() == nullptr ? 0 : GetRing()->GetVersion();
  directory->protocol_min = GetRing() == nullptr ? 0 : GetRing()->GetState().target_protocol();
  for (const auto& [id, peer] : GetPeers()) directory->peers[id] = peer.instance;
  callbacks_.on_peer_directory_changed(std::move(directory));
}

Task<> ClusterView::RunAddressBookLoop() {
  while (true) {
    if (!is_address_book_dirty_) {
      co_await address_book_changed_.WaitFor(
          std::max(kPositionSaveInterval,
                   kPositionSaveIntervalPerPeer * static_cast<int>(GetPeers().size())));
    }
    const absl::Status status = co_await SaveAddressBook();
    if (!status.ok()) co_await Sleep(loop_, kRpcTimeout);
  }
}

Task<absl::Status> ClusterView::SaveAddressBook() {
  return address_book_semaphore_.RunWithPermit(WriteAddressBook());
}

Task<absl::Status> ClusterView::WriteAddressBook() {
  is_address_book_dirty_ |= rollback_detector_.TestAndClearDirty();
  if (!std::exchange(is_address_book_dirty_, false)) co_return absl::OkStatus();
  pb::AddressBook address_book;
  for (const auto& [id, peer] : GetPeers()) *address_book.add_peers() = peer.instance;
  rollback_detector_.ExportObservations(address_book);
  const absl::Status status =
      co_await SaveMetadataFile(kAddressBookFileName, address_book.SerializeAsString());
  is_address_book_dirty_ |= !status.ok();
  co_return status;
}

// A node that reports a state with a target protocol can therefore no longer be downgraded.
Task<absl::Status> ClusterView::RaiseFormat(const membership::Ring& ring) {
  const bool is_raised =
      GetRing() != nullptr && GetRing()->GetTargetProtocol() >= kRequestIdProtocol;
  if (is_raised || ring.GetTargetProtocol() < kRequestIdProtocol) co_return absl::OkStatus();
  co_return co_await RunBlocking(loop_, WorkClass::kMetadataSync, [&] {
    return metadata_files_.RaiseFormat(storage::kRequestLogFormat);
  });
}

Task<absl::Status> ClusterView::SaveConsensusRecord(std::string bytes) {
  pb::ConsensusRecord suffix;  // Parsing merges concatenated messages.
  suffix.set_sequence(++consensus_sequence_);
  suffix.AppendToString(&bytes);
  const absl::Status status = co_await SaveMetadataFile(kConsensusFileName, std::move(bytes));
  if (status.ok()) callbacks_.on_consensus_saved(suffix.sequence());
  co_return status;
}

Task<absl::Status> ClusterView::SaveMetadataFile(const char* file_name, std::string bytes) {
  co_return co_await RunBlocking(loop_, WorkClass::kMetadataSync,
                                 [&] { return metadata_files_.SaveFile(file_name, bytes); });
}

Task<absl::StatusOr<pb::AcceptorState>> ClusterView::SendProposal(NodeId id,
                                                                  pb::Proposal proposal) {
  pb::RpcRequest request;
  *request.mutable_proposal() = std::move(proposal);
  messaging::RpcClient::Result response =
      co_await rpc_client_.SendRequest(id, std::move(request), kRpcTimeout);
  if (!response.ok()) co_return response.status();
  co_return std::move(*response->mutable_acceptor_state());
}

Task<std::map<NodeId, pb::RpcResponse>> ClusterView::QueryNodes(std::vector<NodeId> ids,
                                                                pb::RpcRequest request,
                                                                RequestContext context) {
  // Peers ignore a removed node's gossip, so a removed node considers all of them dead.
  if (!GetRing()->IsRemoved(GetLocalInstance().id()))
    std::erase_if(ids, [&](NodeId id) { return IsDead(id); });

  std::vector<Task<messaging::RpcClient::Result>> pending_responses;
  pending_responses.reserve(ids.size());
  for (const NodeId id : ids)
    pending_responses.push_back(rpc_client_.SendRequest(id, request, kQueryTimeout, context));
  std::vector<messaging::RpcClient::Result> results = co_await WhenAll(pending_responses);
  std::map<NodeId, pb::RpcResponse> responses;
  for (auto [id, result] : std::views::zip(ids, results)) {
    if (result.ok()) responses[id] = *std::move(result);
  }
  co_return responses;
}

Task<std::map<NodeId, pb::NodeStatus>> ClusterView::FetchNodeStatuses(std::vector<NodeId> ids,
                                                                      RequestContext context) {
  pb::RpcRequest request;
  request.mutable_node_status();
  std::map<NodeId, pb::RpcResponse> responses =
      co_await QueryNodes(std::move(ids), request, context);
  std::map<NodeId, pb::NodeStatus> node_statuses;
  for (auto& [id, response] : responses) {
    node_statuses[id] = std::move(*response.mutable_node_status());
  }
  co_return node_statuses;
}

}  // namespace gyre::node
