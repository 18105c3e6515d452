#include "src/replication/coordinator/request_id_clock.h"

#include "absl/time/time.h"
#include "runtime/format.h"
#include "src/api/request_id.h"

namespace gyre::replication {
namespace {

std::string FormatMicros(uint64_t micros) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixMicros(micros), absl::UTCTimeZone());
}

}  // namespace

absl::Status RequestIdClock::CheckClientId(std::string_view id,
                                           const QuorumResult& prepare_result) const {
  const uint64_t issue_micros = ExtractIssueMicros(id);
  const Duration lead_max = retention_ / 2;
  // Every replica that replied must object, so that one wrong clock rejects no correct id.
  const bool is_expired = issue_micros + retention_.count() < prepare_result.min_wall_time_micros;
  const bool is_ahead =
      issue_micros > RaiseToFloor(prepare_result.max_wall_time_micros) + lead_max.count();
  if (!is_expired && !is_ahead) return CheckRetained(id);

  const uint64_t cluster_micros = RaiseToFloor(std::clamp(peer_clocks_.EstimateClusterMicros(loop_),
                                                          prepare_result.min_wall_time_micros,
                                                          prepare_result.max_wall_time_micros));
  if (is_expired) return MakeExpiredError(id, cluster_micros);
  return AttachClusterTime(
      absl::InvalidArgumentError(FormatText("request_id has the time {}, which is over {} s ahead "
                                            "of the cluster's time {}; check the client's clock",
                                            FormatMicros(issue_micros), lead_max / 1s,
                                            FormatMicros(cluster_micros))),
      cluster_micros);
}

absl::Status RequestIdClock::CheckRetained(std::string_view id) const {
  if (ExtractIssueMicros(id) >= floor_.GetMicros()) return absl::OkStatus();
  return MakeExpiredError(id, RaiseToFloor(peer_clocks_.EstimateClusterMicros(loop_)));
}

std::string RequestIdClock::GenerateId() const {
  const uint64_t random_high = loop_.GenerateRandom();
  return EncodeRequestId(RaiseToFloor(peer_clocks_.EstimateClusterMicros(loop_)), random_high,
                         loop_.GenerateRandom());
}

absl::Status RequestIdClock::MakeExpiredError(std::string_view id, uint64_t cluster_micros) const {
  return AttachClusterTime(
      absl::FailedPreconditionError(FormatText(
          "REQUEST_EXPIRED: request_id has the time {}, which is over {} s before the cluster's "
          "time {}, so the outcome of an earlier call with it is no longer known. If the id is "
          "new, check the client's clock",
          FormatMicros(ExtractIssueMicros(id)), retention_ / 1s, FormatMicros(cluster_micros))),
      cluster_micros);
}

}  // namespace gyre::replication
