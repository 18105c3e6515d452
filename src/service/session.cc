#include "src/service/session.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "src/service/cursor.h"

namespace gyre::service {
namespace {

using node::RequestMetrics;
using security::RequiredPermission;
using security::Role;

// Only results smaller than this may use the last kReserveBytes of the memory budget.
constexpr size_t kSmallResultBytes = size_t{16} << 10;
constexpr size_t kReserveBytes = size_t{1} << 20;
// A page is in memory several times: in the replicas' replies and in the merged result.
constexpr size_t kPageCopyCount = 3;
// A value of a transaction is in its request or its first read, in its intent and in its result.
constexpr size_t kTransactionCopyCount = 3;
// The bookkeeping of one condition or operation.
constexpr size_t kTransactionEntryBytes = size_t{2} << 10;

Role GetRequiredRole(const OperationRequest& request) {
  return request.kind == ItemOperation::Kind::kGet ? Role::kRead : Role::kWrite;
}

}  // namespace

Session::Session(ShardService& shard, ClientPtr client, security::Principal principal,
                 RequestContext context)
    : shard_(shard),
      loop_(shard.GetLoop()),
      admission_(shard.GetAdmissionController()),
      client_(std::move(client)),
      principal_(std::move(principal)),
      context_(context),
      client_usage_(*client_),
      reservation_(admission_, &client_usage_, kOverheadBytes),
      input_reservation_(admission_, &client_usage_, 0) {}

absl::Status Session::ExcessReservation::ReserveBytes(size_t bytes) {
  if (bytes <= peak_bytes_) return absl::OkStatus();
  if (bytes >= estimated_bytes_ + kSmallResultBytes) {
    // As in admission, at most a window is checked, so that the largest request can run alone.
    reservation_.reset();
    const size_t excess_bytes = bytes - estimated_bytes_;
    if (!session_.HasMemoryForRequest(
            std::min(excess_bytes, session_.shard_.GetOptions().window_bytes)))
      return session_.RejectAsOverloaded();
    reservation_.emplace(session_.admission_, &session_.client_usage_, excess_bytes);
  }
  peak_bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status Session::Authenticate() {
  absl::Status status = shard_.Authorize(principal_, RequiredPermission::RequireAnyGrant());
  if (!status.ok()) shard_.GetMetrics().RecordRejection();
  return status;
}

absl::Status Session::CheckMemory(size_t request_bytes) {
  return HasMemoryForRequest(request_bytes) ? absl::OkStatus() : RejectAsOverloaded();
}

absl::Status Session::CheckCapacity(bool is_write) {
  return HasCapacity({is_write ? AdmissionController::kWrite : AdmissionController::kRead, 0})
             ? absl::OkStatus()
             : RejectAsOverloaded();
}

Task<Result<ItemResult>> Session::ExecuteOperation(OperationRequest request) {
  const ResourceEstimate estimate = EstimateResources(request);
  absl::StatusOr<ItemOperation> operation = AuthorizeAndResolve(request);
  if (!operation.ok()) co_return MakeError(operation.status());
  if (!HasCapacity(estimate)) co_return MakeError(RejectAsOverloaded());

  Result<ItemResult> result;
  {
    Permit permit = AcquirePermit(estimate, operation->CanReturnValue(), /*is_paced=*/true);
    ExcessReservation excess(*this, estimate.bytes);
    operation->memory_reserver = &excess;
    const RequestContext context = MakeOperationContext();
    absl::Status status;
    if (!permit.ticket.HasStarted()) status = co_await WaitForStart(permit, context);
    if (status.ok()) {
      result = co_await shard_.GetCoordinator().ExecuteOperation(*operation, context);
    } else {
      result = MakeError(status);
    }
    RecordCompletion(permit, *operation, result);
  }
  RejectOversizedResult(operation->kind, result);
  co_return result;
}

Task<Result<Page>> Session::ReadPage(PageRequest request) {
  const absl::Status status =
      CheckPreconditions(RequiredPermission::RequireKeyspaceRole(request.keyspace, Role::kRead));
  if (!status.ok()) co_return MakeError(status);
  const absl::StatusOr<replication::ScanSpec> full_scan = ResolveScan(request, shard_.GetRing());
  if (!full_scan.ok()) co_return MakeError(full_scan.status());
  const absl::StatusOr<replication::ScanSpec> remaining_scan =
      DecodeCursor(*full_scan, request.cursor);
  if (!remaining_scan.ok()) co_return MakeError(remaining_scan.status());

  // A scan collects its page from many ranges, which uses memory even if they contain few items.
  const bool is_query = std::holds_alternative<QueryBounds>(request.bounds);
  const size_t expected_bytes =
      std::max(kPageCopyCount * client_usage_.page_size_estimator.GetEstimatedBytes(),
               is_query ? 0 : request.bytes_max);
  const ResourceEstimate estimate{AdmissionController::kRead,
                                  std::min(expected_bytes, shard_.GetOptions().window_bytes)};
  if (!HasCapacity(estimate)) co_return MakeError(RejectAsOverloaded());

  Permit permit = AcquirePermit(estimate, /*can_return_value=*/false, /*is_paced=*/true);
  const RequestContext context = MakeOperationContext();
  absl::Status start_status;
  if (!permit.ticket.HasStarted()) start_status = co_await WaitForStart(permit, context);
  absl::StatusOr<replication::ScanResultPage> page;
  if (start_status.ok()) {
    page = co_await ScanItems(shard_.GetCoordinator(), *remaining_scan, context);
  } else {
    page = start_status;
  }
  RecordCompletion(permit, RequestMetrics::kPage,
                   page.ok() ? RequestMetrics::kSucceeded : RequestMetrics::kNotApplied,
                   is_query ? std::string_view(full_scan->key_range.begin) : "");
  if (!page.ok()) co_return MakeError(page.status());
  client_usage_.page_size_estimator.RecordSample(page->bytes);
  if (!HasMemoryForResult(page->bytes)) co_return MakeError(RejectAsOverloaded());
  std::string cursor = page->remaining.IsEmpty() ? "" : EncodeCursor(*full_scan, page->remaining);
  co_return Page{*std::move(page), std::move(cursor)};
}

Task<Result<TransactionResult>> Session::ExecuteTransaction(TransactionRequest request) {
  if (absl::Status status = AuthorizeTransaction(request); !status.ok())
    co_return MakeError(status);
  const absl::StatusOr<replication::Transaction> transaction =
      ResolveTransaction(request, shard_.GetRing());
  if (!transaction.ok()) co_return MakeError(transaction.status());

  const size_t entry_count =
      request.conditions.size() + request.operations.size() + request.else_operations.size();
  size_t value_bytes =
      std::min(entry_count * client_usage_.value_size_estimator.GetEstimatedBytes(),
               kTransactionReadBytesMax);
  for (const bool succeeded : {true, false}) {
    for (const ItemOperation& operation : transaction->GetBranch(succeeded))
      value_bytes += operation.GetSizeBytes();
  }
  const ResourceEstimate estimate{
      transaction->IsReadOnly() ? AdmissionController::kRead : AdmissionController::kWrite,
      std::min(entry_count * kTransactionEntryBytes + kTransactionCopyCount * value_bytes,
               shard_.GetOptions().window_bytes)};
  if (!HasCapacity(estimate)) co_return MakeError(RejectAsOverloaded());

  Result<TransactionResult> result;
  {
    Permit permit = AcquirePermit(estimate, /*can_return_value=*/false, /*is_paced=*/true);
    ExcessReservation excess(*this, estimate.bytes);
    const RequestContext context = MakeOperationContext();
    absl::Status status;
    if (!permit.ticket.HasStarted()) status = co_await WaitForStart(permit, context);
    result = MakeError(status);
    if (status.ok())
      result = co_await shard_.GetCoordinator().ExecuteTransaction(*transaction, excess, context);
    RecordCompletion(permit, RequestMetrics::kTransaction, RequestMetrics::ClassifyResult(result),
                     "");
    if (!result) co_return result;
    client_usage_.value_size_estimator.RecordSample(
        std::min(excess.GetPeakBytes() / std::max<size_t>(entry_count, 1), kValueBytesMax));
  }
  for (const auto& [operation, item_result] :
       std::views::zip(transaction->GetBranch(result->succeeded), result->results)) {
    shard_.GetMetrics().GetHotKeyTracker().RecordAccess(operation.key, loop_.GetTime());
    // The response would omit the value.
    if (estimate.kind == AdmissionController::kRead &&
        !HasMemoryForResult(item_result.CountBytes()))
      co_return MakeError(RejectAsOverloaded());
  }
  co_return result;
}

absl::Status Session::AuthorizeTransaction(const TransactionRequest& request) {
  absl::Status status = CheckPreconditions(RequiredPermission::RequireAnyGrant());
  const auto require_role = [&](std::string_view keyspace, Role role) {
    if (status.ok())
      status = CheckPreconditions(RequiredPermission::RequireKeyspaceRole(keyspace, role));
  };
  for (const ConditionRequest& condition : request.conditions)
    require_role(condition.keyspace, Role::kRead);
  for (const auto* operations : {&request.operations, &request.else_operations}) {
    for (const OperationRequest& operation : *operations)
      require_role(operation.keyspace, GetRequiredRole(operation));
  }
  return status;
}

Task<absl::Status> Session::WaitForStart(Permit& permit, RequestContext context) const {
  co_await permit.ticket.WaitForStart(context);
  if (!context.IsExpired(loop_.GetTime())) co_return absl::OkStatus();
  co_return absl::ResourceExhaustedError(
      "this node is overloaded, and the request expired in its queue");
}

absl::Status Session::CheckPreconditions(const RequiredPermission& permission) {
  absl::Status status = shard_.CheckPreconditions(principal_, permission);
  if (status.ok() && context_.IsExpired(loop_.GetTime())) status = context_.MakeExpiryError();
  if (!status.ok() && !context_.IsCancelled()) shard_.GetMetrics().RecordRejection();
  return status;
}

absl::StatusOr<ItemOperation> Session::AuthorizeAndResolve(OperationRequest& request) {
  absl::Status status = CheckPreconditions(
      RequiredPermission::RequireKeyspaceRole(request.keyspace, GetRequiredRole(request)));
  if (!status.ok()) return status;
  return ResolveOperation(request, shard_.GetRing());
}

absl::Status Session::HandleProbe(const OperationRequest& request) const {
  absl::Status status =
      shard_.CheckPreconditions(principal_, RequiredPermission::RequireAnyGrant());
  status.Update(request.decode_status);
  if (!status.ok() || shard_.IsReady()) return status;
  return absl::UnavailableError("this node is not ready: it reaches no majority for most ranges");
}

Session::ResourceEstimate Session::EstimateResources(const OperationRequest& request) const {
  const bool is_get = request.kind == ItemOperation::Kind::kGet;
  const size_t result_bytes = is_get || request.if_version || request.should_return_previous ||
                                      request.kind == ItemOperation::Kind::kTouch
                                  ? client_usage_.value_size_estimator.GetEstimatedBytes()
                                  : 0;
  return {is_get ? AdmissionController::kRead : AdmissionController::kWrite,
          request.key.size() + request.sort_key.size() + request.value.size() + result_bytes};
}

size_t Session::CountOtherSessionBytes() const {
  return client_usage_.bytes - client_usage_.in_flight_cost[AdmissionController::kRead] -
         client_usage_.in_flight_cost[AdmissionController::kWrite] - reservation_.GetBytes() -
         input_reservation_.GetBytes();
}

bool Session::HasMemoryForResult(size_t bytes) const {
  return bytes < kSmallResultBytes ||
         CountOtherSessionBytes() + bytes + kReserveBytes <= admission_.GetFreeBytes();
}

bool Session::SetInputBytes(size_t bytes) {
  const size_t added_bytes = bytes - std::min(bytes, input_reservation_.GetBytes());
  // Input within this size is part of kOverheadBytes.
  const bool has_memory = added_bytes == 0 || bytes <= kOverheadBytes / 8 ||
                          CountOtherSessionBytes() + added_bytes <= admission_.GetFreeBytes() ||
                          admission_.IsWithinGuarantee(client_usage_, added_bytes);
  input_reservation_.SetBytes(bytes);
  if (!has_memory) RejectAsOverloaded().IgnoreError();
  return has_memory;
}

absl::Status Session::RejectAsOverloaded() {
  admission_.RecordRejection(loop_.GetTime());
  shard_.GetMetrics().RecordRejection();
  return absl::ResourceExhaustedError("this node is overloaded; slow down and try again");
}

void Session::RejectOversizedResult(ItemOperation::Kind kind, Result<ItemResult>& result) {
  const bool is_read_only =
      result && (kind == ItemOperation::Kind::kGet || result->condition_failed);
  if (is_read_only && !HasMemoryForResult(result->record.size()))
    result = MakeError(RejectAsOverloaded());
}

void Session::RecordCompletion(Permit& permit, RequestMetrics::RequestKind kind,
                               RequestMetrics::ResultKind result_kind, std::string_view item_key) {
  // A failure that the client caused by leaving must not trigger the alerts on errors.
  if (result_kind != RequestMetrics::kSucceeded && context_.IsCancelled()) return;
  const Time now = loop_.RefreshTime();
  const Duration latency = now - permit.admission.GetStartTime();
  shard_.GetMetrics().RecordRequest(kind, result_kind, latency);
  if (!item_key.empty()) shard_.GetMetrics().GetHotKeyTracker().RecordAccess(item_key, now);
  if (result_kind != RequestMetrics::kSucceeded) return;
  permit.admission.RecordSuccess(now);
  permit.ticket.RecordSuccess(now, latency, kind);
}

void Session::RecordCompletion(Permit& permit, const ItemOperation& operation,
                               const Result<ItemResult>& result) {
  RecordCompletion(permit, RequestMetrics::ClassifyOperation(operation),
                   RequestMetrics::ClassifyResult(result), operation.key);
  if (result && operation.CanReturnValue())
    client_usage_.value_size_estimator.RecordSample(result->CountBytes());
}

}  // namespace gyre::service
