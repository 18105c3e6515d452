#include "src/replication/coordinator/update_history.h"

#include <algorithm>
#include <vector>

#include "src/replication/encoding.h"

namespace gyre::replication {
namespace {

using storage::Record;
using storage::Timestamp;

// HLC values track microseconds, so this is 10 s: longer than any operation lasts.
constexpr uint64_t kHistoryRetentionMicros = 10'000'000;

std::vector<Timestamp> DecodeUpdates(std::string_view recent_updates) {
  std::vector<Timestamp> updates;
  for (Timestamp update; ConsumeTimestamp(recent_updates, update);) updates.push_back(update);
  return updates;
}

// Returns the versions of the updates in the history of `record`, oldest first.
std::vector<Timestamp> ExtractUpdateVersions(const Record& record) {
  std::vector<Timestamp> updates = DecodeUpdates(record.recent_updates);
  if (record.version != record.base_version) updates.push_back(record.version);
  return updates;
}

UpdateHistory PruneUpdates(std::vector<Timestamp> updates, uint64_t pruned_through,
                           Timestamp ballot) {
  std::erase_if(updates,
                [&](Timestamp update) { return update.proposer_id == ballot.proposer_id; });
  UpdateHistory history{.pruned_through = pruned_through};
  for (size_t i = 0; i < updates.size(); ++i) {
    if (updates.size() - i > storage::kRecentUpdatesMax ||
        updates[i].hlc + kHistoryRetentionMicros < ballot.hlc) {
      history.pruned_through = std::max(history.pruned_through, updates[i].hlc);
    } else {
      history.recent_updates += storage::EncodeTimestamp(updates[i]);
    }
  }
  return history;
}

}  // namespace

UpdateHistory ExtendHistory(const Record& base, Timestamp ballot) {
  return PruneUpdates(ExtractUpdateVersions(base), base.pruned_through, ballot);
}

UpdateHistory ExtendHistory(const RequestLog& base, Timestamp ballot) {
  UpdateHistory history =
      PruneUpdates(DecodeUpdates(base.recent_updates), base.pruned_through, ballot);
  history.recent_updates += storage::EncodeTimestamp(ballot);
  return history;
}

// Only garbage collection deletes a log, and only below the low watermark.
CommitStatus GetCommitStatus(Timestamp ballot, const RequestLog& latest, uint64_t low_watermark) {
  if (std::ranges::contains(DecodeUpdates(latest.recent_updates), ballot))
    return CommitStatus::kCommitted;
  if (ballot.hlc <= low_watermark) return CommitStatus::kUnknown;
  return latest.ballot < ballot || latest.pruned_through < ballot.hlc ? CommitStatus::kNotCommitted
                                                                      : CommitStatus::kUnknown;
}

CommitStatus GetCommitStatus(Timestamp version, Timestamp base_version, const Record& latest,
                             uint64_t low_watermark) {
  if (std::ranges::count(ExtractUpdateVersions(latest), version) > 0)
    return CommitStatus::kCommitted;
  if (version.hlc <= low_watermark) return CommitStatus::kUnknown;
  // Had a quorum accepted the update, every later quorum would return its timestamp or a higher
  // one.
  if (latest.timestamp < version) return CommitStatus::kNotCommitted;
  return latest.base_version == base_version && latest.pruned_through < version.hlc
             ? CommitStatus::kNotCommitted
             : CommitStatus::kUnknown;
}

}  // namespace gyre::replication
