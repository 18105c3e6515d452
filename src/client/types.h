#pragma once

// The parameter and result types of the client's calls. kv.proto documents each field in full.

#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gyre::client {

// Has microsecond resolution, because system_clock::time_point overflows in the year 2262.
using Time = std::chrono::sys_time<std::chrono::microseconds>;

// A non-owning item identifier: "greeting", {"cart:7", "apples"} or {"id", "", "sessions"}.
struct Key {
  template <std::convertible_to<std::string_view> Text>
  Key(const Text& key, std::string_view sort_key = {}, std::string_view keyspace = {})
      : key(key), sort_key(sort_key), keyspace(keyspace) {}

  std::string_view key;
  std::string_view sort_key;
  std::string_view keyspace;  // Empty means "default".
};

// The number of a key's replicas that must respond.
enum class Consistency { kOne = 1, kQuorum = 2, kAll = 3 };

struct CallOptions {
  Consistency consistency = Consistency::kQuorum;
  // Overrides Options::timeout.
  std::optional<std::chrono::milliseconds> timeout;
  // If false, later calls on the item may take effect before this one, so they never wait for it
  // when its node is unresponsive.
  bool ordered = true;
};

struct PutOptions {
  // Set at most one of `ttl` and `expire_time`. A TTL of zero means no expiry. With neither, the
  // keyspace's default TTL applies.
  std::optional<std::chrono::milliseconds> ttl;
  std::optional<Time> expire_time;
  // A version from any Get or Put. An empty version means that the item must be absent.
  std::optional<std::string> if_version;
  bool if_absent = false;
  CallOptions call;
  // Sets PutResult::previous. Like a condition, it costs a second sync.
  bool return_previous = false;
  // From MakeRequestId. Calls with the same id apply at most once, and return the first outcome. If
  // it is empty, the client generates one for any write but a plain put or delete.
  std::string request_id = {};
};

struct DeleteOptions {
  std::optional<std::string> if_version;
  CallOptions call;
  // These are as in PutOptions.
  bool return_previous = false;
  std::string request_id = {};
};

struct IncrementOptions {
  // Applies only if the increment creates the counter.
  std::optional<std::chrono::milliseconds> ttl;
  CallOptions call;
  // A result outside these inclusive bounds fails with OUT_OF_RANGE, and changes nothing.
  std::optional<int64_t> min_value = {};
  std::optional<int64_t> max_value = {};
  std::string request_id = {};  // As in PutOptions.
};

// The fields are as in PutOptions.
struct TouchOptions {
  std::optional<std::chrono::milliseconds> ttl = {};
  std::optional<Time> expire_time = {};
  CallOptions call = {};
  std::string request_id = {};
};

struct TransactOptions {
  // Overrides Options::timeout.
  std::optional<std::chrono::milliseconds> timeout = {};
  std::string request_id = {};  // As in PutOptions.
};

// Returns a new UUIDv7, which is valid for 10 minutes.
std::string MakeRequestId();

struct GetResult {
  bool found = false;
  std::string value;
  // Opaque. Empty if the item is absent.
  std::string version;
  std::optional<Time> expire_time;
  // `value` is left out, because it did not fit in the response of a transaction, or because this
  // is the outcome of a retried write, which keeps only small values. Never set by Get.
  bool omitted = false;
};

struct PutResult {
  // False if a condition failed, in which case `current` is the stored item.
  bool applied = false;
  // The version of the written value if `applied`, or else of the stored item.
  std::string version;
  GetResult current;
  GetResult previous = {};  // The replaced item, with `return_previous`.
};

struct DeleteResult {
  // False if the condition failed, in which case `current` is the stored item.
  bool applied = false;
  GetResult current;
  GetResult previous = {};  // The replaced item, with `return_previous`.
};

struct IncrementResult {
  // The counter after the increment.
  int64_t value = 0;
};

// The options that Query and Scan share.
struct PageOptions {
  std::string keyspace;
  // Filters sort keys in a query, and keys in a scan.
  std::string prefix;
  // The maximum item count of the page. With 0, the page is limited to about 1 MiB.
  uint32_t limit = 0;
  // Page::cursor of the previous page.
  std::string cursor;
  CallOptions call;
  // Returns the items without their values.
  bool keys_only = false;
};

struct QueryOptions {
  // Selects the sort keys in [start, end). An empty `start` or `end` means unbounded.
  std::string start;
  std::string end;
  bool reverse = false;
  PageOptions page;
};

struct ScanOptions {
  // For parallel scans: reads the partition with 0-based index `segment`, out of `segments`.
  uint32_t segment = 0;
  uint32_t segments = 0;
  PageOptions page;
};

struct Item {
  std::string key;
  std::string sort_key;
  std::string value;
  std::string version;
  std::optional<Time> expire_time;
};

struct Page {
  std::vector<Item> items;
  // Empty on the last page. An earlier page may have fewer items than the limit, or none.
  std::string cursor;
};

}  // namespace gyre::client
