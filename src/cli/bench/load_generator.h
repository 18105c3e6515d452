#pragma once

// A store-independent load generator. A driver sends the requests that it generates.

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "src/cli/bench/histogram.h"
#include "src/cli/bench/workload.h"
#include "src/cli/bench/zipf.h"
#include "src/cli/output/progress.h"

namespace gyre::cli {

// Every key is this prefix followed by digits, which separates benchmark keys from user data.
inline constexpr std::string_view kLoadKeyPrefix = "~bench/";

// Generates one phase of a run. A driver allocates GetConcurrency() requests. For each, it calls
// GenerateRequest, sends the request and calls HandleResponse, and repeats until GenerateRequest
// returns false. Not thread-safe.
class LoadGenerator {
 public:
  using Clock = std::chrono::steady_clock;

  enum class LoadPhase { kPreload, kMeasure };

  enum class LoadOperationKind { kGet, kPut, kPutIf, kIncrement, kQuery, kTransfer, kSnapshot };

  struct LoadRequest {
    LoadOperationKind kind = LoadOperationKind::kGet;
    std::string key;
    std::vector<std::string> other_keys;  // Of a transaction.
    std::string sort_key;                 // For a kQuery, the first sort key.
    uint32_t limit = 0;                   // For a kQuery, the maximum item count.
    std::string_view value;               // For a put. Valid for the lifetime of the LoadGenerator.
    std::string version;                  // The condition of a kPutIf. Empty means absent.
    uint64_t key_number = 0;
    bool is_read_modify_write = false;  // This get is followed by a kPutIf.
    // When to send it. With a rate limit, it may be in the future.
    Clock::time_point start_time;

    bool IsWrite() const {
      return kind != LoadOperationKind::kGet && kind != LoadOperationKind::kQuery &&
             kind != LoadOperationKind::kSnapshot;
    }
  };

  struct LoadResponse {
    std::optional<std::string_view> value;  // The result of a get, or the first of several.
    bool applied = true;
    std::string_view version;   // The item's version after a get or put, applied or not.
    int64_t counter_value = 0;  // The result of an increment.
    std::string_view sort_key;  // The sort key of a query's first item.
  };

  struct LoadResults {
    Histogram latency_nanos;  // Successful operations only.
    Histogram error_latency_nanos;
    double elapsed_seconds = 0;
    std::vector<uint64_t> success_counts_by_second;
    Clock::duration latency_max{};      // Includes failed operations.
    Clock::duration success_gap_max{};  // The longest interval without a success.
    // From the start of the first failed operation to the start of the last.
    Clock::duration failure_window{};
    uint64_t error_count = 0;  // Failures that were definitely not applied.
    uint64_t unknown_outcome_count = 0;
    uint64_t condition_failed_count = 0;
    uint64_t absent_count = 0;  // Gets that found no item, in a run without preload.
    // Reads whose result no put of that key writes, and duplicate counter values.
    uint64_t mismatch_count = 0;
    absl::Status first_error;
  };

  using VersionMap = absl::flat_hash_map<uint64_t, std::string>;

  // `versions` holds the item versions that an earlier phase observed.
  LoadGenerator(const Workload& workload, LoadPhase phase, VersionMap versions = {});

  size_t GetConcurrency() const { return workload_.concurrency; }
  bool IsRateLimited() const {
    return phase_ == LoadPhase::kMeasure && workload_.operations_per_second > 0;
  }

  bool GenerateRequest(LoadRequest& request);

  // Returns false if the operation has a second step, which is then in `request` and must be sent.
  bool HandleResponse(LoadRequest& request, const absl::StatusOr<LoadResponse>& response);

  const LoadResults& GetResults() const { return results_; }
  VersionMap TakeVersions() { return std::move(versions_); }

 private:
  uint64_t GenerateRandom();
  void SelectOperation(LoadRequest& request);
  uint64_t DrawKeyNumber();
  void AssignKey(LoadRequest& request);
  void FormatKey(uint64_t number, std::string& key) const;
  void RecordResult(const LoadRequest& request, const absl::StatusOr<LoadResponse>& response);
  void VerifyResponse(const LoadRequest& request, const LoadResponse& response);
  std::string_view GetValue(uint64_t key_number, uint64_t variant) const;
  bool IsExpectedValue(uint64_t key_number, std::string_view value) const;
  void UpdateProgress();

  const Workload workload_;
  const LoadPhase phase_;
  const ZipfDistribution zipf_;
  VersionMap versions_;
  int64_t counter_value_min_ = INT64_MAX;
  int64_t counter_value_max_ = INT64_MIN;
  std::string random_bytes_;
  uint64_t random_state_;
  uint64_t issued_count_ = 0;
  uint64_t key_count_;  // Grows with each insert.
  std::set<uint64_t> pending_inserts_;
  Clock::time_point started_at_;
  Clock::time_point now_;
  Clock::time_point last_success_at_;
  Clock::time_point first_failure_start_ = Clock::time_point::max();
  Clock::time_point last_failure_start_;
  bool is_interrupted_ = false;
  ProgressReporter progress_reporter_;
  LoadResults results_;
};

// Preloads, measures and prints a report. `drive` returns when it has completed the generator's
// requests, or immediately with an error if it cannot start. Fails if any operation failed or read
// an unexpected value. After Ctrl-C it reports the partial results.
absl::Status RunLoad(Workload workload, bool json,
                     absl::FunctionRef<absl::Status(LoadGenerator&)> drive);

}  // namespace gyre::cli
