#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/simulation/cluster.h"

namespace gyre::sim {

// Injects faults and ring changes, from a random subset of the fault kinds. It stays within the
// fault model: either one disk is lost, entirely corrupt or rolled back, with three or more
// replicas; or any number of disks have bad blocks, and no key is affected on two disks.
class Nemesis {
 public:
  struct NemesisOptions {
    bool is_single_clock_skewed = false;  // If set, only the clock of hosts[0] is skewed.
    // Changes the ring continuously, and injects extra faults at epoch transitions.
    bool is_churn_enabled = false;
    // Starts with an older protocol, and upgrades, downgrades and finalizes at random.
    bool is_upgrade_enabled = false;
    bool verbose = false;
  };

  Nemesis(SimCluster& cluster, NemesisOptions options);

  // Injects random faults at most `interval_max` apart. Most end after a random duration.
  void InjectFaults(Duration duration, Duration interval_max);
  // Clears all faults, and removes a destroyed node from the ring, as an operator would.
  void ClearFaults();

 private:
  using Fault = void (Nemesis::*)();

  void CrashNode();
  void CrashAllNodes();
  void CrashNodeAfterReply();
  void PauseNode();
  void IsolateNode();
  void PartitionNetwork();
  void BlockLinkOneWay();
  void DropRequests();
  void HoldRequests();
  void StallOperations();
  void HoldStatusResponses();
  void HoldAntiEntropyScans();
  void DropRingUpdates();
  void HoldScanResponses();
  void RandomizeNetwork();
  void SkewClock();
  void IncreaseSyncLatency();
  void FillDisk();
  void CorruptDisk();
  void CorruptBlocks();
  void RollBackDisk();
  void AddNode();
  void RemoveNode();
  void ChangeNodeWeight();
  void CancelRingChanges();
  void DestroyNode();
  void RunAdminQuery();

  void InjectFault();
  void ChangeRing();
  void AdvanceUpgrade();

  Duration DrawFaultDuration();
  void AddTimedRule(Duration duration, SimNetwork::Rule rule);
  void AddRuleForRandomDuration(SimNetwork::Rule rule) {
    AddTimedRule(DrawFaultDuration(), std::move(rule));
  }
  bool CanLoseDisk();
  void CorruptBlock(Host& host);
  void RestoreSnapshotOnceObserved(Host& host, const std::shared_ptr<Disk>& snapshot);
  void RequestRemoval(membership::NodeId id, size_t node_count_min);
  void LogFault(const std::string& description, const Host* host = nullptr) const;

  SimCluster& cluster_;
  Scheduler& scheduler_;
  const NemesisOptions options_;
  std::vector<Fault> faults_;
  Host* lost_host_ = nullptr;
  membership::NodeId lost_id_ = 0;
  bool has_rolled_back_ = false;
  // Maps each slice of the key space to the host that has had a bad block in it.
  std::map<int, const Host*> corrupt_slices_;
  bool are_faults_cleared_ = false;
};

}  // namespace gyre::sim
