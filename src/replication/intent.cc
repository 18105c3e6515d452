#include "src/replication/intent.h"

#include "src/api/request_id.h"
#include "src/replication/encoding.h"

namespace gyre::replication {

std::string EncodeIntent(const Intent& intent) {
  return std::string(intent.request_id)
      .append(storage::EncodeTimestamp(intent.attempt))
      .append(intent.next_record);
}

std::optional<Intent> DecodeIntent(std::string_view bytes) {
  Intent intent;
  if (!ConsumeBytes(bytes, kRequestIdBytes, intent.request_id) ||
      !ConsumeTimestamp(bytes, intent.attempt) || !storage::DecodeRecord(bytes))
    return std::nullopt;
  intent.next_record = bytes;
  return intent;
}

bool HasPendingWrite(const storage::Record& record) {
  return record.intent.size() > kRequestIdBytes + sizeof(storage::Timestamp);
}

bool HasIntentOf(const storage::Record& record, storage::Timestamp attempt) {
  const std::optional<Intent> intent = DecodeIntent(record.intent);
  return intent && intent->attempt == attempt;
}

pb::TransactionRecord ParseTransactionRecord(const storage::Record& record) {
  pb::TransactionRecord transaction_record;
  transaction_record.ParseFromArray(record.value.data(), record.value.size());
  return transaction_record;
}

}  // namespace gyre::replication
