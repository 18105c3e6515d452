#include "src/frontend/grpc/responses.h"

#include "google/protobuf/util/time_util.h"
#include "runtime/format.h"
#include "runtime/log.h"
#include "src/api/request_id.h"

namespace gyre::frontend {
namespace {

using service::ItemResult;
using Kind = replication::ItemOperation::Kind;

// Returns whether the item is present.
template <typename Message>
bool SetItemFields(std::string& encoded_record, Message& message) {
  const storage::Record record = storage::DecodeTrustedRecord(encoded_record);
  if (!record.has_value) return false;
  message.set_version(storage::EncodeTimestamp(record.version));
  if (record.expiry_micros != 0) {
    *message.mutable_expire_time() =
        google::protobuf::util::TimeUtil::MicrosecondsToTimestamp(record.expiry_micros);
  }
  encoded_record.erase(0, encoded_record.size() - record.value.size());
  message.set_value(std::move(encoded_record));
  return true;
}

void SetItem(std::string& encoded_record, bool is_value_omitted, v1::GetResponse& response) {
  response.set_found(SetItemFields(encoded_record, response));
  response.set_omitted(is_value_omitted);
}

template <typename Response>
void SetPageFields(service::Page& page, Response& response) {
  for (replication::ScannedItem& scanned_item : page.items) {
    v1::Item& item = *response.add_items();
    item.set_key(std::string(storage::ExtractPartitionKey(scanned_item.key)));
    item.set_sort_key(std::string(storage::ExtractSortKey(scanned_item.key)));
    SetItemFields(scanned_item.record, item);
  }
  response.set_cursor(std::move(page.cursor));
}

}  // namespace

void BuildResponse(ItemResult& result, v1::GetResponse& response) {
  SetItem(result.record, result.is_value_omitted, response);
}

void BuildResponse(ItemResult& result, v1::PutResponse& response) {
  response.set_applied(!result.condition_failed);
  if (result.previous)
    SetItem(*result.previous, result.is_value_omitted, *response.mutable_previous());
  if (result.condition_failed) {
    BuildResponse(result, *response.mutable_current());
    response.set_version(response.current().version());
  } else {
    response.set_version(
        storage::EncodeTimestamp(storage::DecodeTrustedRecord(result.record).version));
  }
}

void BuildResponse(ItemResult& result, v1::DeleteResponse& response) {
  response.set_applied(!result.condition_failed);
  if (result.previous)
    SetItem(*result.previous, result.is_value_omitted, *response.mutable_previous());
  if (result.condition_failed) BuildResponse(result, *response.mutable_current());
}

void BuildResponse(ItemResult& result, v1::IncrementResponse& response) {
  response.set_value(*replication::ParseCounter(storage::DecodeTrustedRecord(result.record).value));
}

void BuildResponse(ItemResult& result, v1::TouchResponse& response) {
  BuildResponse(result, *response.mutable_item());
  response.set_found(response.item().found());
}

void BuildResponse(service::Page& page, v1::QueryResponse& response) {
  SetPageFields(page, response);
}

void BuildResponse(service::Page& page, v1::ScanResponse& response) {
  SetPageFields(page, response);
}

void BuildResponse(std::optional<Kind> kind, service::Result<ItemResult>& result,
                   v1::Result& response) {
  if (!result) {
    v1::Error& error = *response.mutable_error();
    error.set_code(result.error().status.raw_code());
    error.set_message(GetStatusMessage(result.error().status));
    error.set_not_applied(!result.error().may_have_applied);
    if (const std::optional<uint64_t> micros = FindClusterTime(result.error().status))
      *error.mutable_cluster_time() =
          google::protobuf::util::TimeUtil::MicrosecondsToTimestamp(*micros);
    return;
  }
  if (!kind) {
    response.mutable_probe();
    return;
  }
  switch (*kind) {
    case Kind::kGet:
      return BuildResponse(*result, *response.mutable_get());
    case Kind::kPut:
      return BuildResponse(*result, *response.mutable_put());
    case Kind::kDelete:
      return BuildResponse(*result, *response.mutable_delete_());
    case Kind::kIncrement:
      return BuildResponse(*result, *response.mutable_increment());
    case Kind::kTouch:
      return BuildResponse(*result, *response.mutable_touch());
  }
}

size_t GetPayloadBytes(v1::Result& result) {
  const v1::GetResponse* item = FindResultItem(result);
  return item != nullptr ? item->value().size() : result.error().message().size();
}

v1::GetResponse* FindResultItem(v1::Result& result) {
  if (result.has_get()) return result.mutable_get();
  if (result.has_touch()) return result.mutable_touch()->mutable_item();
  if (result.put().has_previous()) return result.mutable_put()->mutable_previous();
  if (result.delete_().has_previous()) return result.mutable_delete_()->mutable_previous();
  if (result.put().has_current()) return result.mutable_put()->mutable_current();
  return result.delete_().has_current() ? result.mutable_delete_()->mutable_current() : nullptr;
}

void TruncateResultToLimit(size_t& remaining_bytes, const service::Session& session,
                           v1::Result& result) {
  const size_t bytes = GetPayloadBytes(result);
  if (bytes <= remaining_bytes && session.HasMemoryForResult(bytes)) {
    remaining_bytes -= bytes;
  } else if (v1::GetResponse* item = FindResultItem(result)) {
    std::string().swap(*item->mutable_value());
    item->set_omitted(true);
  } else {
    result.mutable_error()->clear_message();
  }
}

}  // namespace gyre::frontend
