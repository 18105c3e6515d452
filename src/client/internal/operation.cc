#include "src/client/internal/operation.h"

#include <xxhash.h>

#include <utility>

#include "runtime/format.h"
#include "src/api/names.h"
#include "src/api/request_id.h"
#include "src/api/time_conversion.h"
#include "src/api/validation.h"

namespace gyre::client {
namespace {

// The size limit of a version or cursor, far above that of any valid one.
constexpr size_t kOpaqueBytesMax = size_t{64} << 10;

absl::Status ValidateKeyspace(std::string_view name) {
  if (HasOnlyNameCharacters(name)) return ValidateSize("keyspace", name.size(), kNameBytesMax);
  return absl::InvalidArgumentError(
      FormatText("the keyspace '{}' may have only letters, digits, '_', '-' and '.'", name));
}

template <typename Request>
void SetCommonFields(Operation& operation, Request& request, const Key& key,
                     const CallOptions& options) {
  operation.options = options;
  operation.is_transaction_write = operation.needs_request_id_protocol = false;
  operation.token = XXH3_64bits(key.key.data(), key.key.size());
  // Excludes the keyspace, because the default one can be written as "" or "default".
  operation.item_hash =
      XXH3_64bits_withSeed(key.sort_key.data(), key.sort_key.size(), operation.token);
  operation.bytes = key.key.size() + key.sort_key.size() + key.keyspace.size();
  if (!key.keyspace.empty()) request.mutable_keyspace()->assign(key.keyspace);
  request.set_consistency(static_cast<v1::Consistency>(options.consistency));
}

// The client validates items as well as the node, because an oversized message, or a name that is
// not UTF-8, would terminate the whole stream.
template <typename Request>
Request& InitItemRequest(Operation& operation, Request* request, const Key& key,
                         const CallOptions& options, std::string_view value = {}) {
  request->Clear();
  operation.unary_request = {};
  operation.last_error = ValidateItem(key.key, key.sort_key, value);
  operation.last_error.Update(ValidateKeyspace(key.keyspace));
  SetCommonFields(operation, *request, key, options);
  request->mutable_key()->assign(key.key);
  if (!key.sort_key.empty()) request->mutable_sort_key()->assign(key.sort_key);
  return *request;
}

template <typename Request>
void SetCondition(Operation& operation, Request& request,
                  const std::optional<std::string>& version) {
  if (!version) return;
  operation.last_error.Update(ValidateSize("version", version->size(), kOpaqueBytesMax));
  operation.bytes += version->size();
  request.set_if_version(*version);
}

template <typename Request>
void SetRequestId(Operation& operation, Request& request, const std::string& id) {
  if (id.empty()) return;
  operation.last_error.Update(ValidateRequestId(id));
  operation.needs_request_id_protocol = true;
  request.set_request_id(id);
}

template <typename Request, typename WriteOptions>
void SetReplaceOptions(Operation& operation, Request& request, const WriteOptions& options) {
  SetCondition(operation, request, options.if_version);
  SetRequestId(operation, request, options.request_id);
  request.set_return_previous(options.return_previous);
  operation.needs_request_id_protocol |= options.return_previous;
}

template <typename Request, typename WriteOptions>
void SetExpiry(Request& request, const WriteOptions& options) {
  if (options.ttl) ToProto(*options.ttl, *request.mutable_ttl());
  if (options.expire_time)
    ToProto(options.expire_time->time_since_epoch(), *request.mutable_expire_time());
}

template <typename Request>
Request& InitPageRequest(Operation& operation, std::string_view key, const PageOptions& options) {
  Request& request = operation.unary_request.emplace<Request>();
  operation.request.Clear();
  operation.last_error = ValidateKeyspace(options.keyspace);
  SetCommonFields(operation, request, {key, "", options.keyspace}, options.call);
  operation.options.ordered = false;
  request.set_prefix(options.prefix);
  request.set_limit(options.limit);
  request.set_cursor(options.cursor);
  request.set_keys_only(options.keys_only);
  return request;
}

template <typename Message>
std::optional<Time> ExtractExpireTime(const Message& message) {
  if (!message.has_expire_time()) return std::nullopt;
  return Time(FromProto<Time::duration>(message.expire_time()));
}

GetResult TakeGetResult(v1::GetResponse& get) {
  return {get.found(), std::move(*get.mutable_value()), std::move(*get.mutable_version()),
          ExtractExpireTime(get), get.omitted()};
}

template <typename Response>
GetResult TakeCurrentItem(Response& response) {
  return response.has_current() ? TakeGetResult(*response.mutable_current()) : GetResult();
}

template <typename Response>
GetResult TakePreviousItem(Response& response) {
  return response.has_previous() ? TakeGetResult(*response.mutable_previous()) : GetResult();
}

PutResult TakePutResult(v1::PutResponse& put) {
  return {put.applied(), std::move(*put.mutable_version()), TakeCurrentItem(put),
          TakePreviousItem(put)};
}

DeleteResult TakeDeleteResult(v1::DeleteResponse& response) {
  return {response.applied(), TakeCurrentItem(response), TakePreviousItem(response)};
}

OperationResult TakeOperationResult(v1::Result& result) {
  if (result.has_put()) return TakePutResult(*result.mutable_put());
  if (result.has_delete_()) return TakeDeleteResult(*result.mutable_delete_());
  if (result.has_increment()) return IncrementResult{result.increment().value()};
  return TakeGetResult(result.has_touch() ? *result.mutable_touch()->mutable_item()
                                          : *result.mutable_get());
}

template <typename Response>
Page TakePage(Response& response) {
  Page page{.cursor = response.cursor()};
  page.items.reserve(response.items_size());
  for (v1::Item& item : *response.mutable_items()) {
    page.items.push_back({std::move(*item.mutable_key()), std::move(*item.mutable_sort_key()),
                          std::move(*item.mutable_value()), std::move(*item.mutable_version()),
                          ExtractExpireTime(item)});
  }
  return page;
}

template <typename Result>
void InvokeCallback(Operation& operation, Result result) {
  std::get<Callback<Result>>(operation.done)(std::move(result));
}

}  // namespace

void Operation::SetGet(const Key& key, const CallOptions& options) {
  InitItemRequest(*this, request.mutable_get(), key, options);
}

void Operation::SetPut(const Key& key, std::string_view value, const PutOptions& options) {
  v1::PutRequest& put = InitItemRequest(*this, request.mutable_put(), key, options.call, value);
  if (!last_error.ok()) return;
  bytes += value.size();
  put.mutable_value()->assign(value);
  SetExpiry(put, options);
  put.set_if_absent(options.if_absent);
  SetReplaceOptions(*this, put, options);
}

void Operation::SetDelete(const Key& key, const DeleteOptions& options) {
  SetReplaceOptions(*this, InitItemRequest(*this, request.mutable_delete_(), key, options.call),
                    options);
}

void Operation::SetIncrement(const Key& key, int64_t delta, const IncrementOptions& options) {
  v1::IncrementRequest& increment =
      InitItemRequest(*this, request.mutable_increment(), key, options.call);
  increment.set_delta(delta);
  if (options.ttl) ToProto(*options.ttl, *increment.mutable_ttl());
  if (options.min_value) increment.set_min_value(*options.min_value);
  if (options.max_value) increment.set_max_value(*options.max_value);
  needs_request_id_protocol = options.min_value || options.max_value;
  SetRequestId(*this, increment, options.request_id);
}

void Operation::SetTouch(const Key& key, const TouchOptions& options) {
  v1::TouchRequest& touch = InitItemRequest(*this, request.mutable_touch(), key, options.call);
  SetExpiry(touch, options);
  needs_request_id_protocol = true;
  SetRequestId(*this, touch, options.request_id);
}

void Operation::SetTransact(const Transaction& transaction, const TransactOptions& options) {
  request.Clear();
  last_error = absl::OkStatus();
  this->options = {.timeout = options.timeout, .ordered = false};
  token = item_hash = 0;
  is_transaction_write = false;
  needs_request_id_protocol = true;
  auto& transact = unary_request.emplace<v1::TransactRequest>();
  for (const Transaction::Condition& condition : transaction.conditions_)
    AddCondition(condition, *transact.add_conditions());
  AddBranch("operations", transaction.operations_, *transact.mutable_operations());
  AddBranch("else_operations", transaction.else_operations_, *transact.mutable_else_operations());
  SetRequestId(*this, transact, options.request_id);
  bytes = transact.ByteSizeLong();
  last_error.Update(ValidateRequestSize(bytes));
}

void Operation::AddCondition(const Transaction::Condition& condition, v1::Condition& message) {
  last_error.Update(ValidateKeyspace(condition.keyspace));
  message.set_key(condition.key);
  message.set_sort_key(condition.sort_key);
  message.set_keyspace(condition.keyspace);
  using Test = Transaction::Test;
  if (condition.test == Test::kVersion) return message.set_version(condition.bytes);
  if (condition.test == Test::kExists) return message.set_exists(true);
  if (condition.test == Test::kValue) return message.set_value(condition.bytes);
  switch (condition.comparison) {
    case Comparison::kEqualTo:
      return message.set_equal_to(condition.number);
    case Comparison::kNotEqualTo:
      return message.set_not_equal_to(condition.number);
    case Comparison::kLessThan:
      return message.set_less_than(condition.number);
    case Comparison::kAtMost:
      return message.set_at_most(condition.number);
    case Comparison::kGreaterThan:
      return message.set_greater_than(condition.number);
    case Comparison::kAtLeast:
      return message.set_at_least(condition.number);
  }
}

void Operation::AddBranch(std::string_view name, const Batch& batch,
                          google::protobuf::RepeatedPtrField<v1::Operation>& operations) {
  Operation part;
  for (const Batch::BatchEntry& entry : batch.entries_) {
    part.SetBatchEntry(entry);
    if (last_error.ok() && !part.last_error.ok())
      last_error = {part.last_error.code(),
                    FormatText("{}[{}]: {}", name, operations.size(), part.last_error)};
    is_transaction_write |= part.IsWrite();
    // The transaction is routed like its first operation.
    if (item_hash == 0) std::tie(token, item_hash) = std::pair(part.token, part.item_hash);
    operations.Add()->Swap(&part.request);
  }
}

void Operation::SetBatchEntry(const Batch::BatchEntry& entry) {
  const Key key(entry.key, entry.sort_key, entry.keyspace);
  if (const auto* get = std::get_if<CallOptions>(&entry.arguments)) return SetGet(key, *get);
  if (const auto* put = std::get_if<Batch::PutArguments>(&entry.arguments))
    return SetPut(key, put->first, put->second);
  if (const auto* increment = std::get_if<Batch::IncrementArguments>(&entry.arguments))
    return SetIncrement(key, increment->first, increment->second);
  if (const auto* touch = std::get_if<TouchOptions>(&entry.arguments)) return SetTouch(key, *touch);
  SetDelete(key, std::get<DeleteOptions>(entry.arguments));
}

void Operation::SetQuery(std::string_view key, const QueryOptions& options) {
  auto& query = InitPageRequest<v1::QueryRequest>(*this, key, options.page);
  last_error.Update(ValidateKey(key));
  query.mutable_key()->assign(key);
  query.set_start(options.start);
  query.set_end(options.end);
  query.set_reverse(options.reverse);
}

void Operation::SetScan(const ScanOptions& options) {
  auto& scan = InitPageRequest<v1::ScanRequest>(*this, "", options.page);
  scan.set_segment(options.segment);
  scan.set_segments(options.segments);
}

bool Operation::IsReadModifyWrite() const {
  if (needs_request_id_protocol) return !IsUnary();
  if (request.has_put()) return request.put().has_if_version() || request.put().if_absent();
  return request.has_increment() || (request.has_delete_() && request.delete_().has_if_version());
}

std::string& Operation::GetRequestId() {
  if (IsUnary()) return *std::get<v1::TransactRequest>(unary_request).mutable_request_id();
  if (request.has_put()) return *request.mutable_put()->mutable_request_id();
  if (request.has_delete_()) return *request.mutable_delete_()->mutable_request_id();
  if (request.has_touch()) return *request.mutable_touch()->mutable_request_id();
  return *request.mutable_increment()->mutable_request_id();
}

bool Operation::CanCoalesceWith(const Operation& other) const {
  const auto get_coalescing_key = [](const Operation& operation) {
    const v1::GetRequest& get = operation.request.get();
    return std::tie(get.key(), get.sort_key(), get.keyspace(), operation.options.consistency,
                    operation.options.timeout, operation.options.ordered);
  };
  return !IsUnary() && !other.IsUnary() && request.has_get() && other.request.has_get() &&
         get_coalescing_key(*this) == get_coalescing_key(other);
}

void Operation::DeliverResult(v1::Result& result) {
  if (request.has_get() && result.has_get()) {
    if (coalesced_reads.empty()) return InvokeCallback(*this, TakeGetResult(*result.mutable_get()));
    const GetResult get_result = TakeGetResult(*result.mutable_get());
    InvokeCallback(*this, GetResult(get_result));
    for (const OperationPtr& coalesced_read : coalesced_reads)
      InvokeCallback(*coalesced_read, GetResult(get_result));
  } else if (request.has_put() && result.has_put()) {
    InvokeCallback(*this, TakePutResult(*result.mutable_put()));
  } else if (request.has_delete_() && result.has_delete_()) {
    InvokeCallback(*this, TakeDeleteResult(*result.mutable_delete_()));
  } else if (request.has_touch() && result.has_touch()) {
    InvokeCallback(*this, TakeGetResult(*result.mutable_touch()->mutable_item()));
  } else if (request.has_increment() && result.has_increment()) {
    InvokeCallback(*this, IncrementResult{result.increment().value()});
  } else {
    DeliverError({IsWrite() ? absl::StatusCode::kUnknown : absl::StatusCode::kInternal,
                  "the type of the node's result does not match the request"});
  }
}

void Operation::DeliverResult(v1::QueryResponse& response) {
  InvokeCallback(*this, TakePage(response));
}

void Operation::DeliverResult(v1::ScanResponse& response) {
  InvokeCallback(*this, TakePage(response));
}

void Operation::DeliverResult(v1::TransactResponse& response) {
  TransactResult result{.succeeded = response.succeeded()};
  for (v1::Result& message : *response.mutable_results())
    result.results.push_back(TakeOperationResult(message));
  InvokeCallback(*this, std::move(result));
}

void Operation::DeliverError(const absl::Status& status) {
  std::visit([&](auto& callback) { callback(status); }, done);
  for (const OperationPtr& coalesced_read : coalesced_reads) coalesced_read->DeliverError(status);
}

}  // namespace gyre::client
