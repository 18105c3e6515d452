// The commands that operate on one item.

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/cli/commands/commands.h"
#include "src/cli/commands/connect.h"
#include "src/cli/output/applied.h"
#include "src/cli/output/hex.h"
#include "src/cli/output/item_json.h"
#include "src/cli/output/json.h"
#include "src/cli/output/output.h"
#include "src/cli/output/units.h"

namespace gyre::cli {
namespace {

absl::StatusOr<std::string> ReadValue() {
  if (isatty(STDIN_FILENO) != 0) PrintDiagnostic("Type the value, then Ctrl-D.");
  std::string value(kValueBytesMax + 1, '\0');
  value.resize(std::fread(value.data(), 1, value.size(), stdin));
  if (std::ferror(stdin) != 0) {
    return absl::InvalidArgumentError(
        FormatText("cannot read the value from standard input: {}", std::strerror(errno)));
  }
  if (value.size() > kValueBytesMax) {
    return absl::InvalidArgumentError(FormatText(
        "the value on standard input is longer than the limit of {} bytes", kValueBytesMax));
  }
  return value;
}

void PrintValue(const std::string& value) {
  PrintData(value);
  if (IsStdoutTerminal() && !value.ends_with('\n')) PrintLine();
}

// `call` takes a client and the item's key. `handle_result` takes its result, and returns the
// command's status.
template <typename ItemCall, typename HandleResult>
absl::Status RunItemCommand(const ConnectionOptions& connection_options, const ItemOptions& options,
                            ItemCall call, HandleResult handle_result) {
  const auto client = client::Client::Create(MakeSingleRequestClientOptions(connection_options));
  if (!client.ok()) return client.status();
  const auto result = call(**client, client::Key(options.key, options.sort_key, options.keyspace));
  return result.ok() ? handle_result(*result) : MapToInputError(result.status());
}

void PrintItemJson(const ItemOptions& options, std::vector<JsonField> fields) {
  if (!options.sort_key.empty()) fields.insert(fields.begin(), {"sort_key", options.sort_key});
  fields.insert(fields.begin(), {"key", options.key});
  PrintJson(fields);
}

std::string FormatItemName(const ItemOptions& options) {
  if (options.sort_key.empty()) return FormatText("the key '{}'", options.key);
  return FormatText("the item '{}' under the key '{}'", options.sort_key, options.key);
}

absl::Status ReportApplied(const ConnectionOptions& connection_options, const ItemOptions& options,
                           const client::GetResult& previous, std::vector<JsonField> fields = {}) {
  RecordAppliedChange();
  const bool has_previous = options.write_options.return_previous;
  if (connection_options.json) {
    if (has_previous) AppendItemFields(previous, fields, "previous_");
    fields.insert(fields.begin(), {"applied", true});
    PrintItemJson(options, std::move(fields));
  } else if (has_previous && previous.found && !previous.omitted) {
    PrintValue(previous.value);
  } else if (has_previous && previous.found) {
    return absl::OutOfRangeError(
        "the previous value was too large to be kept for this repeated request");
  } else if (has_previous) {
    PrintDiagnostic("There was no previous value.");
  } else {
    PrintLine("OK");
  }
  return absl::OkStatus();
}

absl::Status ReportConditionFailed(const ConnectionOptions& connection_options,
                                   const ItemOptions& options, const client::GetResult& current) {
  if (connection_options.json) {
    std::vector<JsonField> fields = {{"applied", false}};
    AppendItemFields(current, fields);
    PrintItemJson(options, std::move(fields));
  }
  return absl::NotFoundError(
      FormatText("the condition was not met: {} {}", FormatItemName(options),
                 current.found ? "has version " + FormatHex(current.version) : "is absent"));
}

}  // namespace

absl::Status RunPutCommand(const ConnectionOptions& connection_options,
                           const ItemOptions& options) {
  const absl::StatusOr<std::string> value = options.value ? *options.value : ReadValue();
  if (!value.ok()) return value.status();
  const auto call = [&](client::Client& client, const client::Key& key) {
    return client.Put(key, *value, options.write_options);
  };
  return RunItemCommand(connection_options, options, call, [&](const client::PutResult& put) {
    if (!put.applied) return ReportConditionFailed(connection_options, options, put.current);
    return ReportApplied(connection_options, options, put.previous,
                         {{"version", FormatHex(put.version)}});
  });
}

absl::Status RunGetCommand(const ConnectionOptions& connection_options,
                           const ItemOptions& options) {
  const auto call = [&](client::Client& client, const client::Key& key) {
    return client.Get(key, options.write_options.call);
  };
  return RunItemCommand(connection_options, options, call, [&](const client::GetResult& item) {
    if (connection_options.json) {
      std::vector<JsonField> fields;
      AppendItemFields(item, fields);
      PrintItemJson(options, std::move(fields));
    } else if (item.found) {
      PrintValue(item.value);
    }
    return item.found ? absl::OkStatus()
                      : absl::NotFoundError(FormatItemName(options) + " is absent");
  });
}

absl::Status RunDeleteCommand(const ConnectionOptions& connection_options,
                              const ItemOptions& options) {
  const auto call = [&](client::Client& client, const client::Key& key) {
    return client.Delete(key, {.if_version = options.write_options.if_version,
                               .call = options.write_options.call,
                               .return_previous = options.write_options.return_previous,
                               .request_id = options.write_options.request_id});
  };
  return RunItemCommand(connection_options, options, call, [&](const client::DeleteResult& result) {
    return result.applied ? ReportApplied(connection_options, options, result.previous)
                          : ReportConditionFailed(connection_options, options, result.current);
  });
}

absl::Status RunIncrementCommand(const ConnectionOptions& connection_options,
                                 const ItemOptions& options) {
  const auto call = [&](client::Client& client, const client::Key& key) {
    return client.Increment(key, options.delta,
                            {.ttl = options.write_options.ttl,
                             .call = options.write_options.call,
                             .min_value = options.min_value,
                             .max_value = options.max_value,
                             .request_id = options.write_options.request_id});
  };
  return RunItemCommand(connection_options, options, call,
                        [&](const client::IncrementResult& counter) {
                          RecordAppliedChange();
                          if (connection_options.json) {
                            PrintItemJson(options, {{"value", counter.value}});
                          } else {
                            PrintLine(std::to_string(counter.value));
                          }
                          return absl::OkStatus();
                        });
}

absl::Status RunTouchCommand(const ConnectionOptions& connection_options,
                             const ItemOptions& options) {
  const auto call = [&](client::Client& client, const client::Key& key) {
    return client.Touch(key, {.ttl = options.write_options.ttl,
                              .call = options.write_options.call,
                              .request_id = options.write_options.request_id});
  };
  return RunItemCommand(connection_options, options, call, [&](const client::GetResult& item) {
    if (item.found) RecordAppliedChange();
    if (connection_options.json) {
      std::vector<JsonField> fields;
      AppendItemFields(item, fields);
      PrintItemJson(options, std::move(fields));
    } else if (item.found) {
      PrintLine("OK");
    }
    return item.found ? absl::OkStatus()
                      : absl::NotFoundError(FormatItemName(options) + " is absent");
  });
}

}  // namespace gyre::cli
