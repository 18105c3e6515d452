#include "src/cli/formats/transaction_json.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/escaping.h"
#include "runtime/format.h"
#include "runtime/text.h"
#include "src/cli/output/hex.h"
#include "src/cli/output/json.h"
#include "src/cli/output/units.h"

namespace gyre::cli {
namespace {

using Json = nlohmann::json;

// A transaction has five levels. The rest lets a misplaced object be reported by its path.
constexpr int kDepthMax = 16;

// Takes the members of one JSON object. The first error is stored in `status`, after which the
// results are meaningless.
class ObjectReader {
 public:
  ObjectReader(const Json& object, std::string path, absl::Status& status)
      : path_(std::move(path)), status_(status) {
    if (!object.is_object()) {
      RecordError("", "must be an object");
      return;
    }
    for (const auto& [name, value] : object.items()) members_[name] = &value;
  }
  ObjectReader(const ObjectReader&) = delete;
  // A misspelt field may be a condition or a bound, so it must not be ignored.
  ~ObjectReader() {
    if (members_.empty()) return;
    // It explains a missing field, so it takes precedence.
    if (is_error_own_) status_ = absl::OkStatus();
    RecordError(TruncateText(members_.begin()->first, 50),
                FormatText("is unknown here; expected {}", JoinText(expected_names_, ", ")));
  }

  std::string GetPath(const std::string& name) const {
    return path_.empty() || name.empty() ? path_ + name : path_ + '.' + name;
  }
  void RecordError(const std::string& name, std::string_view problem) {
    const std::string path = GetPath(name);
    is_error_own_ |= status_.ok();
    status_.Update(absl::InvalidArgumentError(
        FormatText("{} {}", path.empty() ? "the transaction" : path, problem)));
  }

  // Each returns nothing if there is no such member.
  const Json* TakeMember(const std::string& name) {
    if (!name.ends_with(kBase64Suffix)) expected_names_.push_back(name);
    const auto member = members_.extract(name);
    return member ? member.mapped() : nullptr;
  }
  std::optional<bool> TakeBool(const std::string& name) {
    return TakeValue<bool>(name, &Json::is_boolean, "true or false");
  }
  std::optional<std::string> TakeText(const std::string& name) {
    return TakeValue<std::string>(name, &Json::is_string, "a string");
  }
  std::optional<int64_t> TakeInteger(const std::string& name) {
    const auto is_int64 = [](const Json& value) {
      return value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX
                                        : value.is_number_integer();
    };
    return TakeValue<int64_t>(name, is_int64, "a 64-bit integer");
  }
  // `parse` takes the text, and returns an optional.
  auto TakeParsed(const std::string& name, const auto& parse, std::string_view expected) {
    const std::optional<std::string> text =
        TakeValue<std::string>(name, &Json::is_string, FormatText("a string: {}", expected));
    auto parsed = text.and_then(parse);
    if (text && !parsed) RecordError(name, FormatText("must be {}", expected));
    return parsed;
  }
  // From a string or an integer, or from the member with kBase64Suffix.
  std::optional<std::string> TakeBytes(const std::string& name) {
    const auto decode = [](const std::string& text) {
      std::string bytes;
      return absl::Base64Unescape(text, &bytes) ? std::optional(bytes) : std::nullopt;
    };
    std::optional<std::string> decoded = TakeParsed(name + kBase64Suffix, decode, "Base64");
    const Json* value = TakeMember(name);
    if (value == nullptr) return decoded;
    if (decoded) RecordError(name, "is also given in Base64");
    if (!value->is_string() && !value->is_number_integer())
      RecordError(name, "must be a string or an integer");
    return value->is_string() ? value->get<std::string>() : value->dump();
  }
  std::string TakeRequiredBytes(const std::string& name) {
    std::optional<std::string> bytes = TakeBytes(name);
    if (!bytes) RecordError(name, "is missing");
    return std::move(bytes).value_or("");
  }
  // Calls `read` with a reader for each element of the array `name`.
  void TakeList(const std::string& name, const auto& read) {
    const Json* list = TakeMember(name);
    if (list == nullptr) return;
    if (!list->is_array()) return RecordError(name, "must be an array");
    for (size_t i = 0; i < list->size() && status_.ok(); ++i) {
      ObjectReader element((*list)[i], FormatText("{}[{}]", GetPath(name), i), status_);
      read(element);
    }
  }
  // Calls `read` with a reader for the object `name`, and returns whether there is one.
  bool TakeObject(const std::string& name, const auto& read) {
    const Json* object = TakeMember(name);
    if (object == nullptr) return false;
    ObjectReader reader(*object, GetPath(name), status_);
    read(reader);
    return true;
  }

 private:
  template <typename T>
  std::optional<T> TakeValue(const std::string& name, const auto& has_type,
                             std::string_view expected) {
    const Json* value = TakeMember(name);
    if (value == nullptr) return std::nullopt;
    if (std::invoke(has_type, *value)) return value->get<T>();
    RecordError(name, FormatText("must be {}", expected));
    return std::nullopt;
  }

  const std::string path_;
  absl::Status& status_;
  bool is_error_own_ = false;
  std::map<std::string, const Json*> members_;  // Not yet taken.
  std::vector<std::string> expected_names_;
};

struct ItemName {
  explicit ItemName(ObjectReader& reader)
      : key(reader.TakeRequiredBytes("key")),
        sort_key(reader.TakeBytes("sort_key").value_or("")),
        keyspace(reader.TakeText("keyspace").value_or("")) {}
  client::Key GetKey() const { return {key, sort_key, keyspace}; }

  std::string key;
  std::string sort_key;
  std::string keyspace;
};

std::optional<std::string> TakeVersion(ObjectReader& reader, const std::string& name) {
  return reader.TakeParsed(name, ParseHex, "hexadecimal, as Gyre printed it");
}

std::optional<std::chrono::milliseconds> TakeTtl(ObjectReader& reader) {
  return reader.TakeParsed("ttl", ParseTtl,
                           R"(a duration such as "90s" or "30d", or "0" for no expiry)");
}

std::optional<client::Time> TakeExpireTime(ObjectReader& reader) {
  return reader.TakeParsed("expire_time", ParseTime, "a time such as 2030-01-31T12:00:00Z");
}

void ReadCondition(ObjectReader& reader, client::Transaction& transaction) {
  using enum client::Comparison;
  const ItemName name(reader);
  int test_count = 0;
  const auto add_test = [&](const auto& operand, const auto& add) {
    if (!operand) return;
    ++test_count;
    add(*operand);
  };
  add_test(TakeVersion(reader, "version"),
           [&](const auto& version) { transaction.IfVersion(name.GetKey(), version); });
  add_test(reader.TakeBool("exists"), [&](bool exists) {
    exists ? transaction.IfExists(name.GetKey()) : transaction.IfAbsent(name.GetKey());
  });
  add_test(reader.TakeBytes("value"),
           [&](const auto& value) { transaction.IfValue(name.GetKey(), value); });
  for (const auto& [field, comparison] : {std::pair("equal_to", kEqualTo),
                                          {"not_equal_to", kNotEqualTo},
                                          {"less_than", kLessThan},
                                          {"at_most", kAtMost},
                                          {"greater_than", kGreaterThan},
                                          {"at_least", kAtLeast}}) {
    add_test(reader.TakeInteger(field),
             [&](int64_t number) { transaction.IfCounter(name.GetKey(), comparison, number); });
  }
  if (test_count != 1)
    reader.RecordError("", "must have exactly one of version, exists, value and the comparisons");
}

ParsedTransaction::OperationTraits ReadOperation(ObjectReader& operation, client::Batch& batch) {
  bool returns_previous = false;
  const std::array has_kind{
      operation.TakeObject("get",
                           [&](ObjectReader& reader) { batch.Get(ItemName(reader).GetKey()); }),
      operation.TakeObject("put",
                           [&](ObjectReader& reader) {
                             const ItemName name(reader);
                             const std::string value = reader.TakeRequiredBytes("value");
                             returns_previous = reader.TakeBool("return_previous").value_or(false);
                             batch.Put(name.GetKey(), value,
                                       {.ttl = TakeTtl(reader),
                                        .expire_time = TakeExpireTime(reader),
                                        .if_version = TakeVersion(reader, "if_version"),
                                        .if_absent = reader.TakeBool("if_absent").value_or(false),
                                        .return_previous = returns_previous});
                           }),
      operation.TakeObject("delete",
                           [&](ObjectReader& reader) {
                             const ItemName name(reader);
                             returns_previous = reader.TakeBool("return_previous").value_or(false);
                             batch.Delete(name.GetKey(),
                                          {.if_version = TakeVersion(reader, "if_version"),
                                           .return_previous = returns_previous});
                           }),
      operation.TakeObject("increment",
                           [&](ObjectReader& reader) {
                             const ItemName name(reader);
                             const int64_t delta = reader.TakeInteger("delta").value_or(1);
                             batch.Increment(name.GetKey(), delta,
                                             {.ttl = TakeTtl(reader),
                                              .min_value = reader.TakeInteger("min_value"),
                                              .max_value = reader.TakeInteger("max_value")});
                           }),
      operation.TakeObject("touch", [&](ObjectReader& reader) {
        const ItemName name(reader);
        batch.Touch(name.GetKey(), {.ttl = TakeTtl(reader), .expire_time = TakeExpireTime(reader)});
      })};
  if (std::ranges::count(has_kind, true) != 1)
    operation.RecordError("", "must have exactly one of get, put, delete, increment and touch");
  return {.is_write = !has_kind.front(), .returns_previous = returns_previous};
}

absl::StatusOr<Json> ParseDocument(std::string_view text) {
  // The parser would treat NUL as the end of the input.
  if (text.contains('\0'))
    return absl::InvalidArgumentError(
        "the transaction contains a NUL byte; it must be JSON in UTF-8");
  absl::Status status;
  std::array<std::set<std::string>, kDepthMax + 1> names_by_depth;
  const auto check_event = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth >= kDepthMax) {
      status.Update(absl::InvalidArgumentError("the transaction is nested too deeply"));
    } else if (event == Json::parse_event_t::object_start) {
      names_by_depth[depth + 1].clear();
    } else if (event == Json::parse_event_t::key &&
               !names_by_depth[depth].insert(parsed.get<std::string>()).second) {
      status.Update(absl::InvalidArgumentError(FormatText(
          "an object has the field '{}' twice", TruncateText(parsed.get<std::string>(), 50))));
    }
    return status.ok();
  };
  try {
    Json document = Json::parse(text, check_event);
    if (status.ok()) return document;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    status.Update(absl::InvalidArgumentError(
        FormatText("the transaction is not valid JSON: {}",
                   TruncateText(message.substr(message.find("] ") + 2), 200))));
  }
  return status;
}

}  // namespace

absl::StatusOr<ParsedTransaction> ParseTransactionJson(std::string_view text) {
  const absl::StatusOr<Json> document = ParseDocument(text);
  if (!document.ok()) return document.status();
  absl::Status status;
  ParsedTransaction parsed;
  {
    client::Batch operations;
    client::Batch else_operations;
    ObjectReader reader(*document, "", status);
    reader.TakeList("conditions",
                    [&](ObjectReader& condition) { ReadCondition(condition, parsed.transaction); });
    reader.TakeList("operations", [&](ObjectReader& operation) {
      parsed.operations.push_back(ReadOperation(operation, operations));
    });
    reader.TakeList("else_operations", [&](ObjectReader& operation) {
      parsed.else_operations.push_back(ReadOperation(operation, else_operations));
    });
    parsed.transaction.Then(std::move(operations)).Else(std::move(else_operations));
  }
  if (!status.ok()) return status;
  return parsed;
}

}  // namespace gyre::cli
