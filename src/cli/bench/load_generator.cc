#include "src/cli/bench/load_generator.h"

#include <algorithm>
#include <random>

#include "runtime/format.h"
#include "src/cli/output/applied.h"
#include "src/cli/output/interrupt.h"
#include "src/cli/output/json.h"
#include "src/cli/output/output.h"
#include "src/cli/output/units.h"
#include "src/client/outcome.h"

namespace gyre::cli {
namespace {

// A value is a slice of fixed pseudorandom bytes, so it is incompressible and can be verified
// without a record of the writes. Each key has kVariantCount slices, so that puts change its value.
constexpr size_t kSliceCount = size_t{1} << 18;
constexpr uint64_t kVariantCount = 2;

constexpr uint64_t kInsertCountMax = 100'000'000;
constexpr uint64_t kItemsPerKey = 1000;
constexpr uint32_t kQueryItemCountMax = 100;
constexpr size_t kSnapshotItemCount = 10;

// The output function of SplitMix64.
uint64_t HashSplitMix64(uint64_t x) {
  x *= 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

bool IsCounterWorkload(const Workload& workload) {
  return workload.mix == OperationMix::kIncrements || workload.mix == OperationMix::kCounter ||
         workload.mix == OperationMix::kTransfers;
}

bool IsInsertWorkload(const Workload& workload) {
  return workload.mix == OperationMix::kYcsbD || workload.mix == OperationMix::kYcsbE;
}

// Separates counters, and keys with many items, from the keys of other workloads.
std::string_view GetKeySuffix(const Workload& workload) {
  return IsCounterWorkload(workload) ? "+" : workload.mix == OperationMix::kYcsbE ? "/" : "";
}

uint64_t GetPutPercentage(OperationMix mix) {
  switch (mix) {
    case OperationMix::kPuts:
      return 100;
    case OperationMix::kMixed:
    case OperationMix::kYcsbA:
      return 50;
    case OperationMix::kYcsbB:
    case OperationMix::kYcsbD:
    case OperationMix::kYcsbE:
      return 5;
    default:
      return 0;
  }
}

// Overwrites the end of `text` with the decimal digits of `number`.
void WriteTrailingDigits(std::string& text, uint64_t number) {
  for (auto digit = text.rbegin(); number > 0; number /= 10) *digit++ = '0' + number % 10;
}

std::string GetMixName(OperationMix mix) {
  return std::ranges::find_if(GetMixesByName(),
                              [&](const auto& entry) { return entry.second == mix; })
      ->first;
}

double ConvertToMicros(LoadGenerator::Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

// Returns the lowest success count of any complete second, or 0 if there is no complete second.
uint64_t ComputeMinThroughput(const Workload& workload, const LoadGenerator::LoadResults& results) {
  std::vector<uint64_t> counts = results.success_counts_by_second;
  counts.resize(std::min<size_t>(workload.duration / std::chrono::seconds(1),
                                 std::ceil(results.elapsed_seconds)));
  return counts.empty() ? 0 : std::ranges::min(counts);
}

void PrintReport(const Workload& workload, const LoadGenerator::LoadResults& results, bool json) {
  const uint64_t operation_count = results.latency_nanos.GetCount();
  const double rate = operation_count == 0 ? 0 : operation_count / results.elapsed_seconds;
  const auto get_percentile_micros = [&](double fraction) {
    return results.latency_nanos.GetPercentile(fraction) / 1e3;
  };
  const std::string distribution =
      workload.is_zipfian ? FormatText("zipf {}", FormatNumber(workload.zipf_exponent)) : "uniform";
  if (json) {
    PrintJson({{"workload", GetMixName(workload.mix)},
               {"distribution", distribution},
               {"keys", workload.key_count},
               {"key_bytes", workload.key_bytes},
               {"value_bytes", workload.value_bytes},
               {"in_flight", workload.concurrency},
               {"seconds", results.elapsed_seconds},
               {"operations", operation_count},
               {"ops_per_second", rate},
               {"slowest_second", ComputeMinThroughput(workload, results)},
               {"p50_us", get_percentile_micros(0.5)},
               {"p99_us", get_percentile_micros(0.99)},
               {"p999_us", get_percentile_micros(0.999)},
               {"max_us", get_percentile_micros(1)},
               {"longest_wait_us", ConvertToMicros(results.latency_max)},
               {"longest_gap_us", ConvertToMicros(results.success_gap_max)},
               {"failing_us", ConvertToMicros(results.failure_window)},
               {"errors", results.error_count},
               {"error_p50_us", results.error_latency_nanos.GetPercentile(0.5) / 1e3},
               {"error_p99_us", results.error_latency_nanos.GetPercentile(0.99) / 1e3},
               {"unknown", results.unknown_outcome_count},
               {"unmet", results.condition_failed_count},
               {"absent", results.absent_count},
               {"wrong", results.mismatch_count}});
    return;
  }
  const auto format_millis = [](double get_percentile_micros) {
    return FormatText("{:.2f} ms", get_percentile_micros / 1e3);
  };
  PrintLine(FormatText("{} in {:.1f} s: {}, {} of {} bytes ({}), values of {}, {} in flight",
                       FormatCountWithNoun(operation_count, "operation"), results.elapsed_seconds,
                       GetMixName(workload.mix), FormatCountWithNoun(workload.key_count, "key"),
                       workload.key_bytes, distribution,
                       FormatCountWithNoun(workload.value_bytes, "byte"), workload.concurrency));
  PrintLine();
  TextTable table({">OPS/S", ">P50", ">P99", ">P99.9", ">LONGEST", ">ERRORS", ">UNKNOWN", ">UNMET",
                   ">ABSENT", ">WRONG"});
  table.AddRow(
      {FormatCount(rate), format_millis(get_percentile_micros(0.5)),
       format_millis(get_percentile_micros(0.99)), format_millis(get_percentile_micros(0.999)),
       format_millis(ConvertToMicros(results.latency_max)), FormatCount(results.error_count),
       FormatCount(results.unknown_outcome_count), FormatCount(results.condition_failed_count),
       FormatCount(results.absent_count), FormatCount(results.mismatch_count)});
  table.Print();
}

absl::Status ValidateResults(const LoadGenerator::LoadResults& results) {
  if (results.mismatch_count > 0) {
    return {results.unknown_outcome_count > 0 ? absl::StatusCode::kUnknown
                                              : absl::StatusCode::kDataLoss,
            FormatText("{} did not match what was written",
                       FormatCountWithNoun(results.mismatch_count, "response"))};
  }
  if (!results.first_error.ok()) {
    return {
        results.unknown_outcome_count > 0 ? absl::StatusCode::kUnknown : results.first_error.code(),
        FormatText(
            "{} failed; the first: {}",
            FormatCountWithNoun(results.error_count + results.unknown_outcome_count, "operation"),
            std::string(results.first_error.message()))};
  }
  return IsInterrupted() ? MakeInterruptedError() : absl::OkStatus();
}

}  // namespace

const std::map<std::string, OperationMix>& GetMixesByName() {
  using enum OperationMix;
  static const std::map<std::string, OperationMix> mixes = {{"puts", kPuts},
                                                            {"gets", kGets},
                                                            {"mixed", kMixed},
                                                            {"conditional", kConditional},
                                                            {"increments", kIncrements},
                                                            {"counter", kCounter},
                                                            {"transfers", kTransfers},
                                                            {"snapshots", kSnapshots},
                                                            {"a", kYcsbA},
                                                            {"b", kYcsbB},
                                                            {"c", kYcsbC},
                                                            {"d", kYcsbD},
                                                            {"e", kYcsbE},
                                                            {"f", kYcsbF}};
  return mixes;
}

LoadGenerator::LoadGenerator(const Workload& workload, LoadPhase phase, VersionMap versions)
    : workload_(workload),
      phase_(phase),
      zipf_(workload.key_count, workload.zipf_exponent),
      versions_(std::move(versions)),
      random_bytes_(kSliceCount + workload.value_bytes, '\0'),
      random_state_(HashSplitMix64(std::random_device()())),
      key_count_(workload.key_count) {
  for (size_t i = 0; i < random_bytes_.size(); ++i)
    random_bytes_[i] = static_cast<char>(HashSplitMix64(i));
}

bool LoadGenerator::GenerateRequest(LoadRequest& request) {
  // Unless the run is rate-limited or this is one of the first `concurrency` requests, the call
  // directly follows HandleResponse, which has updated `now_`.
  if (issued_count_ < workload_.concurrency || IsRateLimited()) now_ = Clock::now();
  if (issued_count_ == 0) started_at_ = last_success_at_ = now_;
  request.start_time = now_;
  if (IsRateLimited()) {
    const std::chrono::duration<double> scheduled_offset(static_cast<double>(issued_count_) /
                                                         workload_.operations_per_second);
    request.start_time = started_at_ + std::chrono::round<Clock::duration>(scheduled_offset);
  }
  const bool is_complete =
      phase_ == LoadPhase::kPreload
          ? issued_count_ == workload_.key_count || !results_.first_error.ok()
          : std::max(now_, request.start_time) - started_at_ >= workload_.duration;
  if (is_complete || is_interrupted_ || key_count_ == workload_.key_count + kInsertCountMax)
    return false;
  SelectOperation(request);
  AssignKey(request);
  request.value = GetValue(request.key_number, issued_count_++ % kVariantCount);
  return true;
}

void LoadGenerator::SelectOperation(LoadRequest& request) {
  const OperationMix mix = workload_.mix;
  if (phase_ == LoadPhase::kPreload) {
    request.kind = LoadOperationKind::kPut;
    request.key_number = issued_count_;
    return;
  }
  request.key_number = DrawKeyNumber();
  request.is_read_modify_write = mix == OperationMix::kYcsbF && GenerateRandom() % 2 == 0;
  if (mix == OperationMix::kTransfers || mix == OperationMix::kSnapshots) {
    request.kind = mix == OperationMix::kTransfers ? LoadOperationKind::kTransfer
                                                   : LoadOperationKind::kSnapshot;
    request.other_keys.resize(mix == OperationMix::kTransfers ? 1 : kSnapshotItemCount - 1);
  } else if (IsCounterWorkload(workload_)) {
    request.kind = LoadOperationKind::kIncrement;
  } else if (mix == OperationMix::kConditional) {
    request.kind = LoadOperationKind::kPutIf;
    request.version = versions_[request.key_number];
  } else if (GenerateRandom() % 100 < GetPutPercentage(mix)) {
    request.kind = LoadOperationKind::kPut;
    if (IsInsertWorkload(workload_)) pending_inserts_.insert(request.key_number = key_count_++);
  } else if (mix == OperationMix::kYcsbE) {
    request.kind = LoadOperationKind::kQuery;
    request.limit = 1 + GenerateRandom() % kQueryItemCountMax;
  } else {
    request.kind = LoadOperationKind::kGet;
    const uint64_t written_key_count =
        pending_inserts_.empty() ? key_count_ : *pending_inserts_.begin();
    if (mix == OperationMix::kYcsbD)
      request.key_number = written_key_count - 1 - request.key_number;
  }
}

void LoadGenerator::AssignKey(LoadRequest& request) {
  uint64_t number = request.key_number;
  if (workload_.mix == OperationMix::kYcsbE) {
    WriteTrailingDigits(request.sort_key = "000", number % kItemsPerKey);
    number /= kItemsPerKey;
  }
  FormatKey(number, request.key);
  for (std::string& key : request.other_keys) {
    const uint64_t other_number = DrawKeyNumber();
    FormatKey(other_number == number ? (number + 1) % workload_.key_count : other_number, key);
  }
}

void LoadGenerator::FormatKey(uint64_t number, std::string& key) const {
  key.assign(kLoadKeyPrefix).resize(workload_.key_bytes - GetKeySuffix(workload_).size(), '0');
  WriteTrailingDigits(key, number);
  key += GetKeySuffix(workload_);
}

bool LoadGenerator::HandleResponse(LoadRequest& request,
                                   const absl::StatusOr<LoadResponse>& response) {
  if (std::exchange(request.is_read_modify_write, false) && response.ok()) {
    VerifyResponse(request, *response);
    request.kind = LoadOperationKind::kPutIf;
    request.version = response->version;
    return false;
  }
  // A failed insert stays in `pending_inserts_`, so that no get expects its key.
  if (request.kind == LoadOperationKind::kPut && response.ok())
    pending_inserts_.erase(request.key_number);
  RecordResult(request, response);
  return true;
}

void LoadGenerator::RecordResult(const LoadRequest& request,
                                 const absl::StatusOr<LoadResponse>& response) {
  now_ = Clock::now();
  results_.elapsed_seconds = std::chrono::duration<double>(now_ - started_at_).count();
  results_.latency_max = std::max(results_.latency_max, now_ - request.start_time);
  // Time spent waiting for responses after `workload_.duration` does not count as a gap.
  const Clock::time_point gap_end = std::min(now_, started_at_ + workload_.duration);
  results_.success_gap_max = std::max(results_.success_gap_max, gap_end - last_success_at_);
  if (progress_reporter_.TryBeginUpdate(now_)) UpdateProgress();
  if (!response.ok()) {
    const bool is_outcome_unknown = client::IsOutcomeUnknown(response.status());
    ++(is_outcome_unknown ? results_.unknown_outcome_count : results_.error_count);
    if (!is_outcome_unknown)
      results_.error_latency_nanos.AddValue(
          std::chrono::nanoseconds(now_ - request.start_time).count());
    results_.first_error.Update(response.status());
    first_failure_start_ = std::min(first_failure_start_, request.start_time);
    last_failure_start_ = std::max(last_failure_start_, request.start_time);
    results_.failure_window = last_failure_start_ - first_failure_start_;
    return;
  }
  last_success_at_ = now_;
  if (workload_.mix == OperationMix::kConditional)
    versions_[request.key_number] = response->version;
  if (!response->applied) {
    ++results_.condition_failed_count;
    return;
  }
  if (request.IsWrite()) RecordAppliedChange();
  const size_t second = (now_ - started_at_) / std::chrono::seconds(1);
  results_.success_counts_by_second.resize(second + 1);
  ++results_.success_counts_by_second[second];
  results_.latency_nanos.AddValue(std::chrono::nanoseconds(now_ - request.start_time).count());
  VerifyResponse(request, *response);
}

void LoadGenerator::VerifyResponse(const LoadRequest& request, const LoadResponse& response) {
  if (workload_.mix == OperationMix::kCounter) {
    counter_value_min_ = std::min(counter_value_min_, response.counter_value);
    counter_value_max_ = std::max(counter_value_max_, response.counter_value);
    // More responses than distinct values between the minimum and maximum means lost increments.
    const uint64_t possible_value_count = counter_value_max_ - counter_value_min_ + 1;
    if (results_.latency_nanos.GetCount() > possible_value_count + results_.mismatch_count)
      ++results_.mismatch_count;
  }
  if (request.IsWrite()) return;
  if (!response.value || response.sort_key != request.sort_key) {
    ++(workload_.preload ? results_.mismatch_count : results_.absent_count);
  } else if (!IsExpectedValue(request.key_number, *response.value)) {
    ++results_.mismatch_count;
  }
}

uint64_t LoadGenerator::GenerateRandom() { return HashSplitMix64(++random_state_); }

uint64_t LoadGenerator::DrawKeyNumber() {
  if (!workload_.is_zipfian) return GenerateRandom() % workload_.key_count;
  return zipf_.DrawSample([&] { return (GenerateRandom() >> 11) * 0x1p-53; });
}

std::string_view LoadGenerator::GetValue(uint64_t key_number, uint64_t variant) const {
  return {&random_bytes_[HashSplitMix64(key_number * kVariantCount + variant) % kSliceCount],
          workload_.value_bytes};
}

bool LoadGenerator::IsExpectedValue(uint64_t key_number, std::string_view value) const {
  // Without preload, the value may be from an earlier run with a different value size.
  if (workload_.preload && value.size() != workload_.value_bytes) return false;
  value = value.substr(0, workload_.value_bytes);
  for (uint64_t variant = 0; variant < kVariantCount; ++variant) {
    if (GetValue(key_number, variant).starts_with(value)) return true;
  }
  return false;
}

void LoadGenerator::UpdateProgress() {
  is_interrupted_ = IsInterrupted();
  const bool is_preloading = phase_ == LoadPhase::kPreload;
  const double success_count = results_.latency_nanos.GetCount();
  progress_reporter_.ReportProgress(
      {.stage = is_preloading ? "Preloading" : "Measuring",
       .fraction = is_preloading
                       ? success_count / workload_.key_count
                       : std::chrono::duration<double>(now_ - started_at_) / workload_.duration,
       .amount = success_count,
       .unit = "ops",
       .detail =
           results_.error_count > 0 ? FormatCountWithNoun(results_.error_count, "error") : ""});
}

absl::Status RunLoad(Workload workload, bool json,
                     absl::FunctionRef<absl::Status(LoadGenerator&)> drive) {
  if (workload.mix == OperationMix::kCounter) workload.key_count = 1;
  const uint64_t last_key_number =
      workload.key_count - 1 + (IsInsertWorkload(workload) ? kInsertCountMax : 0);
  const size_t key_bytes_min =
      kLoadKeyPrefix.size() +
      std::to_string(workload.mix == OperationMix::kYcsbE ? last_key_number / kItemsPerKey
                                                          : last_key_number)
          .size() +
      GetKeySuffix(workload).size();
  if (workload.key_bytes < key_bytes_min) {
    return absl::InvalidArgumentError(FormatText("{} need a key size of at least {} bytes",
                                                 FormatCountWithNoun(workload.key_count, "key"),
                                                 key_bytes_min));
  }
  InstallInterruptHandlers();
  LoadGenerator::LoadResults results;
  LoadGenerator::VersionMap versions;
  const auto run_phase = [&](LoadGenerator::LoadPhase phase) {
    LoadGenerator generator(workload, phase, std::move(versions));
    absl::Status status = drive(generator);
    results = generator.GetResults();
    versions = generator.TakeVersions();
    return status;
  };
  if (workload.preload && workload.mix != OperationMix::kPuts && !IsCounterWorkload(workload)) {
    absl::Status status = run_phase(LoadGenerator::LoadPhase::kPreload);
    status.Update(ValidateResults(results));
    if (!status.ok()) return status;
  }
  if (absl::Status status = run_phase(LoadGenerator::LoadPhase::kMeasure); !status.ok())
    return status;
  PrintReport(workload, results, json);
  return ValidateResults(results);
}

}  // namespace gyre::cli
