#include "src/service/requests.h"

#include <array>
#include <utility>

#include "membership/ring/keyspaces.h"
#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/api/request_id.h"
#include "src/api/validation.h"

namespace gyre::service {
namespace {

using Kind = ItemOperation::Kind;
using replication::ScanSpec;

// Returns the name of a part of `request` that needs kRequestIdProtocol, or null.
const char* FindNewFeature(const OperationRequest& request) {
  if (request.kind == Kind::kTouch) return "Touch";
  if (request.should_return_previous) return "return_previous";
  if (request.min_value || request.max_value) return "min_value or max_value";
  return request.request_id.empty() ? nullptr : "request_id";
}

absl::Status SetExpiry(const OperationRequest& request, const pb::Keyspace& keyspace,
                       ItemOperation& operation) {
  if (!request.expiry_micros) {
    operation.expiry.ttl = request.ttl.value_or(Duration(keyspace.default_ttl_micros()));
    return ValidateTtl("ttl", operation.expiry.ttl);
  }
  if (request.ttl) return absl::InvalidArgumentError("give ttl or expire_time, not both");
  operation.expiry.expiry_micros = *request.expiry_micros;
  const uint64_t seconds = *request.expiry_micros / std::micro::den;
  if (seconds > 0 && seconds <= kExpirySecondsMax) return absl::OkStatus();
  return absl::InvalidArgumentError("expire_time is not a time between 1970 and 9999");
}

absl::Status SetKeyRange(const QueryBounds& bounds, ScanSpec& spec) {
  absl::Status status = ValidateKey(bounds.key);
  status.Update(ValidateKeyLength("prefix", bounds.prefix));
  status.Update(ValidateKeyLength("start", bounds.start));
  status.Update(ValidateKeyLength("end", bounds.end));
  if (!status.ok()) return status;
  const std::string item_key_prefix = storage::MakeItemKey(spec.keyspace, bounds.key, "");
  const storage::KeyRange prefix_range = storage::MakePrefixRange(item_key_prefix + bounds.prefix);
  spec.key_range = prefix_range.Intersect(
      {item_key_prefix + bounds.start,
       bounds.end.empty() ? prefix_range.end : item_key_prefix + bounds.end});
  spec.reverse = bounds.reverse;
  return absl::OkStatus();
}

absl::Status SetKeyRange(const ScanBounds& bounds, ScanSpec& spec) {
  if (bounds.segment_count > storage::kTokenPrefixCount || bounds.segment >= bounds.segment_count) {
    return absl::InvalidArgumentError(
        FormatText("segment {} of {}: there may be up to {} segments, numbered from 0",
                   bounds.segment, bounds.segment_count, storage::kTokenPrefixCount));
  }
  const auto get_first_prefix = [&](uint64_t segment) {
    return segment * storage::kTokenPrefixCount / bounds.segment_count;
  };
  spec.key_range = {
      storage::MakeKeyspaceKeyRange(get_first_prefix(bounds.segment), spec.keyspace).begin,
      storage::MakeKeyspaceKeyRange(get_first_prefix(bounds.segment + 1) - 1, spec.keyspace).end};
  spec.key_prefix = bounds.prefix;
  return ValidateKeyLength("prefix", bounds.prefix);
}

}  // namespace

absl::Status CheckProtocol(const membership::Ring& ring, std::string_view feature) {
  if (ring.HasRequestLogs()) return absl::OkStatus();
  // Another node may already have the new protocol, so a client must be able to retry.
  if (ring.GetTargetProtocol() >= kRequestIdProtocol)
    return absl::UnavailableError(
        FormatText("{} is unavailable until every node has finalized the upgrade", feature));
  return absl::FailedPreconditionError(
      FormatText("{} needs protocol {}, and the cluster uses {}; upgrade every node, and run `gyre "
                 "upgrade finalize`",
                 feature, kRequestIdProtocol, ring.GetProtocol()));
}

// The hash is stored, so it must not change between versions.
uint64_t HashOperation(const OperationRequest& request, const ItemOperation& operation,
                       uint64_t hash) {
  const replication::Timestamp version =
      operation.if_version.value_or(replication::Timestamp{0, UINT64_MAX});
  const std::array<uint64_t, 9> numbers{std::to_underlying(operation.kind),
                                        static_cast<uint64_t>(request.ttl.value_or(-1us).count()),
                                        request.expiry_micros.value_or(0),
                                        version.hlc,
                                        version.proposer_id,
                                        static_cast<uint64_t>(operation.delta),
                                        static_cast<uint64_t>(operation.min_value),
                                        static_cast<uint64_t>(operation.max_value),
                                        operation.should_return_previous ? 1U : 0U};
  hash =
      storage::ComputeHash({reinterpret_cast<const char*>(numbers.data()), sizeof numbers}, hash);
  return storage::ComputeHash(operation.value, storage::ComputeHash(operation.key, hash));
}

absl::Status ParseVersion(std::string_view field, std::string_view bytes,
                          replication::Timestamp& version) {
  const std::optional<replication::Timestamp> decoded = storage::DecodeTimestamp(bytes);
  if (!decoded || (!bytes.empty() && decoded->hlc == 0))
    return absl::InvalidArgumentError(FormatText("{} is not a version that Gyre returned", field));
  version = *decoded;
  return absl::OkStatus();
}

absl::StatusOr<ItemOperation> ResolveOperation(OperationRequest& request,
                                               const membership::Ring& ring) {
  if (!request.decode_status.ok()) return request.decode_status;
  absl::Status status = ValidateItem(request.key, request.sort_key, request.value);
  if (!status.ok()) return status;
  const pb::Keyspace* keyspace = membership::FindKeyspace(ring.GetState(), request.keyspace);
  if (keyspace == nullptr) return membership::MakeKeyspaceNotFoundError(request.keyspace);

  ItemOperation operation{
      .kind = *request.kind,
      .level = request.level,
      .key = storage::MakeItemKey(keyspace->id(), request.key, request.sort_key),
      .value = std::move(request.value),
      .delta = request.delta,
      .min_value = request.min_value.value_or(INT64_MIN),
      .max_value = request.max_value.value_or(INT64_MAX),
      .should_return_previous = request.should_return_previous};
  if (operation.CanStoreValue()) status = SetExpiry(request, *keyspace, operation);
  if (request.if_version)
    status.Update(ParseVersion("if_version", *request.if_version, operation.if_version.emplace()));
  if (operation.min_value > operation.max_value) {
    status.Update(absl::InvalidArgumentError(FormatText("min_value {} is above max_value {}",
                                                        operation.min_value, operation.max_value)));
  }
  if (!request.request_id.empty()) {
    status.Update(ValidateRequestId(request.request_id));
    operation.request = {std::string(request.request_id), HashOperation(request, operation, 0)};
  }
  if (const char* feature = FindNewFeature(request)) status.Update(CheckProtocol(ring, feature));
  if (!status.ok()) return status;
  if (operation.IsReadModifyWrite() && operation.level == ConsistencyLevel::kOne) {
    return absl::InvalidArgumentError(
        "a conditional write, an increment, a touch, request_id or return_previous needs a "
        "majority, so not consistency ONE");
  }
  return operation;
}

absl::StatusOr<ScanSpec> ResolveScan(const PageRequest& request, const membership::Ring& ring) {
  if (!request.decode_status.ok()) return request.decode_status;
  const pb::Keyspace* keyspace = membership::FindKeyspace(ring.GetState(), request.keyspace);
  if (keyspace == nullptr) return membership::MakeKeyspaceNotFoundError(request.keyspace);
  ScanSpec spec{.keyspace = keyspace->id(),
                .level = request.level,
                .items_max = request.items_max,
                .bytes_max = request.bytes_max,
                .is_keys_only = request.is_keys_only};
  absl::Status status =
      std::visit([&](const auto& bounds) { return SetKeyRange(bounds, spec); }, request.bounds);
  if (!status.ok()) return status;
  return spec;
}

}  // namespace gyre::service
