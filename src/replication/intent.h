#pragma once

// An intent is a transaction's provisional write, stored in an item's record beside its old state.
// It takes effect if the transaction record commits its attempt. See docs/protocol.md.

#include <optional>
#include <string>
#include <string_view>

#include "gyre/internal/stored.pb.h"
#include "membership/ring/layout.h"
#include "storage/item_key.h"
#include "storage/record.h"

namespace gyre::replication {

// A non-owning view, encoded as its fields in order.
struct Intent {
  std::string_view request_id;
  storage::Timestamp attempt;  // A ballot on the transaction record.
  // The item's new state. Empty if the attempt only locks the item.
  std::string_view next_record = {};
};

std::string EncodeIntent(const Intent& intent);
// Returns nullopt if `bytes` is empty or malformed.
std::optional<Intent> DecodeIntent(std::string_view bytes);

// Whether the state of the item depends on the outcome of a transaction.
bool HasPendingWrite(const storage::Record& record);

bool HasIntentOf(const storage::Record& record, storage::Timestamp attempt);

// `record` must be that of a committed transaction.
pb::TransactionRecord ParseTransactionRecord(const storage::Record& record);

inline std::string MakeTransactionKey(std::string_view request_id) {
  return storage::MakeItemKey(storage::kTransactionKeyspace, request_id, "");
}

// Whether `record` has an intent, or is that of a committed transaction that may have left some.
inline bool IsTransactionUnfinished(std::string_view key, const storage::Record& record) {
  return !record.intent.empty() ||
         (record.has_value && storage::IsInKeyspace(key, storage::kTransactionKeyspace));
}

}  // namespace gyre::replication
