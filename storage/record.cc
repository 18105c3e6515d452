#include "storage/record.h"

#include <bit>
#include <cstring>

#include "runtime/check.h"

namespace gyre::storage {
namespace {

static_assert(std::endian::native == std::endian::little, "the encoding requires little-endian");

enum RecordFlag : uint8_t {
  kHasValue = 1,
  kHasVersions = 2,
  kHasExpiry = 4,
  kHasUpdateHistory = 8,
  kHasRequestLog = 16,
  kHasIntent = 32,
};
constexpr size_t kHeaderBytesMin = 1 + sizeof(Timestamp);

template <typename T>
void AppendField(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename T>
bool ConsumeField(std::string_view& in, T& value) {
  if (in.size() < sizeof value) return false;
  std::memcpy(&value, in.data(), sizeof value);
  in.remove_prefix(sizeof value);
  return true;
}

size_t ComputeSectionSize(std::string_view section) {
  return section.empty() ? 0 : sizeof(uint32_t) + section.size();
}

void AppendSection(std::string& out, std::string_view section) {
  if (section.empty()) return;
  AppendField(out, static_cast<uint32_t>(section.size()));
  out.append(section);
}

bool ConsumeSection(std::string_view& in, std::string_view& section) {
  uint32_t size = 0;
  if (!ConsumeField(in, size) || size == 0 || size > in.size()) return false;
  section = in.substr(0, size);
  in.remove_prefix(size);
  return true;
}

bool HasVersions(const Record& record) {
  return record.version != record.timestamp || record.base_version != record.timestamp;
}

bool HasUpdateHistory(const Record& record) {
  return !record.recent_updates.empty() || record.pruned_through != 0;
}

}  // namespace

std::string EncodeTimestamp(Timestamp timestamp) {
  std::string bytes;
  AppendField(bytes, timestamp);
  return bytes;
}

std::optional<Timestamp> DecodeTimestamp(std::string_view bytes) {
  Timestamp timestamp;
  ConsumeField(bytes, timestamp);
  return bytes.empty() ? std::optional(timestamp) : std::nullopt;
}

size_t ComputeEncodedSize(const Record& record) {
  return kHeaderBytesMin + (HasVersions(record) ? 2 * sizeof(Timestamp) : 0) +
         (record.expiry_micros != 0 ? sizeof record.expiry_micros : 0) +
         (HasUpdateHistory(record) ? sizeof record.pruned_through + 1 + record.recent_updates.size()
                                   : 0) +
         ComputeSectionSize(record.request_log) + ComputeSectionSize(record.intent) +
         record.value.size();
}

std::string EncodeRecord(const Record& record) {
  const bool has_versions = HasVersions(record);
  const bool has_update_history = HasUpdateHistory(record);
  const uint8_t flags =
      (has_update_history ? kHasUpdateHistory : 0) | (record.has_value ? kHasValue : 0) |
      (has_versions ? kHasVersions : 0) | (record.expiry_micros != 0 ? kHasExpiry : 0) |
      (record.request_log.empty() ? 0 : kHasRequestLog) | (record.intent.empty() ? 0 : kHasIntent);
  std::string bytes;
  bytes.reserve(ComputeEncodedSize(record));
  AppendField(bytes, flags);
  AppendField(bytes, record.timestamp);
  if (has_versions) {
    AppendField(bytes, record.version);
    AppendField(bytes, record.base_version);
  }
  if (record.expiry_micros != 0) AppendField(bytes, record.expiry_micros);
  if (has_update_history) {
    AppendField(bytes, record.pruned_through);
    AppendField(bytes, static_cast<uint8_t>(record.recent_updates.size() / sizeof(Timestamp)));
    bytes.append(record.recent_updates);
  }
  AppendSection(bytes, record.request_log);
  AppendSection(bytes, record.intent);
  bytes.append(record.value);
  return bytes;
}

std::optional<Record> DecodeRecord(std::string_view bytes) {
  Record record;
  if (bytes.empty()) return record;
  uint8_t flags = 0;
  if (!ConsumeField(bytes, flags) || !ConsumeField(bytes, record.timestamp)) return std::nullopt;
  if (flags >= 2 * kHasIntent || record.timestamp.hlc == 0) return std::nullopt;
  record.version = record.base_version = record.timestamp;
  if ((flags & kHasVersions) != 0 &&
      !(ConsumeField(bytes, record.version) && ConsumeField(bytes, record.base_version))) {
    return std::nullopt;
  }
  if ((flags & kHasExpiry) != 0 && !ConsumeField(bytes, record.expiry_micros)) return std::nullopt;
  if ((flags & kHasUpdateHistory) != 0) {
    uint8_t update_count = 0;
    if (!ConsumeField(bytes, record.pruned_through) || !ConsumeField(bytes, update_count) ||
        bytes.size() < update_count * sizeof(Timestamp)) {
      return std::nullopt;
    }
    record.recent_updates = bytes.substr(0, update_count * sizeof(Timestamp));
    bytes.remove_prefix(record.recent_updates.size());
  }
  if ((flags & kHasRequestLog) != 0 && !ConsumeSection(bytes, record.request_log))
    return std::nullopt;
  if ((flags & kHasIntent) != 0 && !ConsumeSection(bytes, record.intent)) return std::nullopt;
  record.has_value = (flags & kHasValue) != 0;
  if (!record.has_value && !bytes.empty()) return std::nullopt;
  record.value = bytes;
  return record;
}

Record DecodeTrustedRecord(std::string_view bytes) {
  const std::optional<Record> record = DecodeRecord(bytes);
  GYRE_CHECK(record.has_value());
  return *record;
}

}  // namespace gyre::storage
