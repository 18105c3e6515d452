#pragma once

// If one replica rejects an update's accept request, another proposer may still read the update
// from a different replica and build on it. To make that detectable, a record lists the latest
// update of each recent proposer that it includes, since the last plain write (an unconditional put
// or delete). A proposer has at most one update of an item in flight.
//
// Under protocol 3 the request log has such a history too, which plain writes do not erase.

#include <cstdint>
#include <string>

#include "src/replication/request_log.h"
#include "storage/record.h"

namespace gyre::replication {

struct UpdateHistory {
  std::string recent_updates = {};
  uint64_t pruned_through = 0;
};

// These return the history of the successor of `base` that is written under `ballot`. That of a
// record excludes `ballot`, which is its version.
UpdateHistory ExtendHistory(const storage::Record& base, storage::Timestamp ballot);
UpdateHistory ExtendHistory(const RequestLog& base, storage::Timestamp ballot);

enum class CommitStatus {
  kCommitted,  // The record is the update or derives from it.
  // The update has not taken effect, and cannot once the record or a successor is written.
  kNotCommitted,
  // A plain write, a tombstone purge or pruning has removed the relevant history.
  kUnknown,
};

// Returns the status of the update with `version` and `base_version`. `latest` and `low_watermark`
// are the maxima over a quorum that has promised a later ballot.
CommitStatus GetCommitStatus(storage::Timestamp version, storage::Timestamp base_version,
                             const storage::Record& latest, uint64_t low_watermark);
CommitStatus GetCommitStatus(storage::Timestamp ballot, const RequestLog& latest,
                             uint64_t low_watermark);

}  // namespace gyre::replication
