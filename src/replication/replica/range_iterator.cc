#include "src/replication/replica/range_iterator.h"

#include <algorithm>

namespace gyre::replication {
namespace {

constexpr size_t kChunkBytes = size_t{8} << 20;
constexpr size_t kRecordOverheadBytes = 200;

}  // namespace

void RangeIterator::ReadNextChunk(storage::StoreReader& store, RecordVisitor visit) {
  const auto iterator = store.MakeIterator(storage::ColumnFamily::kRecords, 0);
  for (size_t read_bytes = 0; !IsDone() && iterator->GetStatus().ok(); ++finished_range_count_) {
    storage::KeyRange key_range =
        storage::MakeTokenKeyRange(ranges_[finished_range_count_], ring_range_count_);
    key_range.begin = std::max(key_range.begin, resume_key_);
    for (iterator->Seek(key_range); iterator->IsValid(); iterator->Next()) {
      if (read_bytes >= kChunkBytes) {
        resume_key_ = iterator->GetKey();
        return;
      }
      read_bytes += iterator->GetValue().size() + kRecordOverheadBytes;
      if (const auto record = storage::DecodeRecord(iterator->GetValue())) {
        visit(finished_range_count_, iterator->GetKey(), *record);
      }
    }
  }
}

std::string FindNextKeyInKeyspace(std::string_view key, uint32_t keyspace) {
  const uint32_t prefix = storage::GetRangeId(key, storage::kTokenPrefixCount) +
                          (storage::ExtractKeyspaceId(key) > keyspace ? 1 : 0);
  return prefix == storage::kTokenPrefixCount
             ? storage::MakeTokenKeyRange(0, 1).end
             : storage::MakeKeyspaceKeyRange(prefix, keyspace).begin;
}

bool SkipToKeyspace(storage::Iterator& iterator, uint32_t keyspace, const std::string& end) {
  while (iterator.IsValid()) {
    if (storage::ExtractKeyspaceId(iterator.GetKey()) == keyspace) return true;
    const storage::KeyRange remaining{FindNextKeyInKeyspace(iterator.GetKey(), keyspace), end};
    if (remaining.IsEmpty()) return false;
    iterator.Seek(remaining);
  }
  return false;
}

}  // namespace gyre::replication
