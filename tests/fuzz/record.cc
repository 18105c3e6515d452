// Fuzzes stored records, and timestamps, which clients also send as versions.

#include "storage/record.h"

#include <tuple>

#include "src/replication/coordinator/update_history.h"
#include "tests/fuzz/target.h"

namespace gyre::fuzz {
namespace {

using storage::Record;
using storage::Timestamp;

auto TieFields(const Record& record) {
  return std::tie(record.timestamp, record.version, record.base_version, record.has_value,
                  record.expiry_micros, record.value, record.recent_updates, record.pruned_through,
                  record.request_log, record.intent);
}

}  // namespace

std::vector<std::string> MakeSeedInputs() {
  const Timestamp timestamp{1000, 7};
  const std::string recent_updates =
      storage::EncodeTimestamp({800, 5}) + storage::EncodeTimestamp({900, 6});
  return {
      "", storage::EncodeRecord({timestamp, timestamp, timestamp}),
      storage::EncodeRecord({timestamp, timestamp, timestamp, true, 0, "value"}),
      storage::EncodeRecord(
          {timestamp, {950, 3}, {700, 4}, true, 12345, "42", recent_updates, 750}),
      storage::EncodeRecord({.timestamp = timestamp, .request_log = "log", .intent = "intent"})};
}

bool TestInput(std::string_view bytes) {
  if (const std::optional<Timestamp> timestamp = storage::DecodeTimestamp(bytes)) {
    GYRE_CHECK(bytes.empty() ? *timestamp == Timestamp()
                             : storage::EncodeTimestamp(*timestamp) == bytes);
  }
  const std::optional<Record> record = storage::DecodeRecord(bytes);
  if (!record) return false;
  GYRE_CHECK(bytes.ends_with(record->value) && (record->has_value || record->value.empty()));
  GYRE_CHECK(bytes.empty() == (record->timestamp.hlc == 0));
  if (!bytes.empty()) {
    const std::string reencoded = storage::EncodeRecord(*record);
    GYRE_CHECK(reencoded.size() <= bytes.size());
    GYRE_CHECK(TieFields(storage::DecodeTrustedRecord(reencoded)) == TieFields(*record));
  }

  // Any record that a replica can store can be updated.
  const replication::UpdateHistory history = replication::ExtendHistory(*record, {2000, 9});
  GYRE_CHECK(history.recent_updates.size() <= storage::kRecentUpdatesMax * sizeof(Timestamp));
  return true;
}

}  // namespace gyre::fuzz
