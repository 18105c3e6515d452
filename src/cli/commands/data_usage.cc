// The flags and help of the commands that read and write data.

#include <limits>

#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/api/request_id.h"
#include "src/cli/flags/usage.h"
#include "src/cli/output/hex.h"

namespace gyre::cli {
namespace {

void AddConsistencyFlag(Command command, client::CallOptions& call) {
  using enum client::Consistency;
  command.AddChoiceOption("--consistency", call.consistency,
                          {{"one", kOne}, {"quorum", kQuorum}, {"all", kAll}},
                          "Replicas that must respond (default quorum)");
}

void AddKeyspaceFlags(Command command, std::string& keyspace, client::CallOptions& call) {
  command.AddTextOption("--keyspace", keyspace, "The keyspace (default: default)")
      .SetTypeName("NAME");
  AddConsistencyFlag(command, call);
}

template <typename Target>
Flag AddTtlFlag(Command command, Target& target, const std::string& help) {
  return command
      .AddParsedOption("--ttl", target, &ParseTtl,
                       "a duration of up to 100 years, such as 90s or 30d, or 0 for no expiry",
                       help)
      .SetTypeName("DURATION");
}

template <typename Target>
Flag AddHexFlag(Command command, const std::string& name, Target& target, const std::string& help) {
  return command.AddParsedOption(name, target, &ParseHex, "hexadecimal, as Gyre printed it", help)
      .SetTypeName("HEX");
}

std::optional<std::string> ParseUuid(const std::string& text) {
  std::string digits = text;
  std::erase(digits, '-');
  std::optional<std::string> id = ParseHex(digits);
  return id && ValidateRequestId(*id).ok() ? id : std::nullopt;
}

void AddRequestIdFlag(Command command, std::string& request_id) {
  command
      .AddParsedOption("--request-id", request_id, &ParseUuid, "a UUID of version 7",
                       "Runs with the same UUIDv7 apply at most once")
      .SetTypeName("UUID");
}

void AddReplaceFlags(Command command, client::PutOptions& options) {
  command.AddSwitch("--return-previous", options.return_previous,
                    "Print the value that it replaces");
  AddRequestIdFlag(command, options.request_id);
}

std::pair<Command, ItemOptions&> AddItemCommand(Command gyre, const std::string& name,
                                                const std::string& help, Command::Examples examples,
                                                decltype(RunGetCommand) run) {
  auto [command, options] = AddRemoteCommand(gyre, name, help, examples, run);
  AddKeyArgument(command, options.key);
  command.AddBytesOption("--sort-key", options.sort_key, "Names one of many items under the key");
  AddKeyspaceFlags(command, options.keyspace, options.write_options.call);
  return {command, options};
}

void AddItemCommands(Command gyre) {
  constexpr char kIfVersionHelp[] = "Only if this is its version; an empty one means absent";
  auto [put, put_options] = AddItemCommand(
      gyre, "put", "Store a value",
      {"gyre put greeting hello", "gyre put photo < photo.jpg",
       "gyre put lock mine --if-absent --ttl 30s", "gyre put cart 3 --sort-key apples"},
      RunPutCommand);
  put.AddBytesOption("VALUE", put_options.value, "Up to 2 MiB (default: standard input)");
  AddTtlFlag(put, put_options.write_options.ttl,
             "Time to live; 0 means no expiry (default: the keyspace's)");
  AddHexFlag(put, "--if-version", put_options.write_options.if_version, kIfVersionHelp);
  put.AddSwitch("--if-absent", put_options.write_options.if_absent, "Only if the item is absent")
      .ExcludeFlag("--if-version");
  AddReplaceFlags(put, put_options.write_options);

  AddItemCommand(gyre, "get", "Print a value, byte for byte into a pipe or file",
                 {"gyre get greeting", "gyre get photo > photo.jpg",
                  "gyre get greeting --json  # with its version and expiry"},
                 RunGetCommand);

  auto [delete_command, delete_options] = AddItemCommand(
      gyre, "delete", "Remove an item, if it exists", {"gyre delete greeting"}, RunDeleteCommand);
  AddHexFlag(delete_command, "--if-version", delete_options.write_options.if_version,
             kIfVersionHelp);
  AddReplaceFlags(delete_command, delete_options.write_options);

  auto [increment_command, increment_options] = AddItemCommand(
      gyre, "incr", "Add to a counter, and print it",
      {"gyre incr visits", "gyre incr stock -5", "gyre incr calls --ttl 1m"}, RunIncrementCommand);
  using Limits = std::numeric_limits<int64_t>;
  increment_command.AddNumberOption("N", increment_options.delta, Limits::min(), Limits::max(),
                                    "The amount to add (default 1)");
  AddTtlFlag(increment_command, increment_options.write_options.ttl,
             "Time to live, if this creates the counter");
  increment_command.AddNumberOption("--min", increment_options.min_value, Limits::min(),
                                    Limits::max(), "Fail if the result would be lower");
  increment_command.AddNumberOption("--max", increment_options.max_value, Limits::min(),
                                    Limits::max(), "Fail if the result would be higher");
  AddRequestIdFlag(increment_command, increment_options.write_options.request_id);

  auto [touch, touch_options] = AddItemCommand(
      gyre, "touch", "Set or remove an item's expiry, and keep its value",
      {"gyre touch session --ttl 30m", "gyre touch session --ttl 0  # never expires"},
      RunTouchCommand);
  AddTtlFlag(touch, touch_options.write_options.ttl,
             "Time to live from now; 0 means no expiry, and the default is the keyspace's");
  AddRequestIdFlag(touch, touch_options.write_options.request_id);

  auto [transaction, transaction_options] = AddRemoteCommand(
      gyre, "txn", "Run a transaction that is written as JSON",
      {"gyre txn transfer.json",
       R"(echo '{"operations": [{"get": {"key": "a"}}, {"get": {"key": "b"}}]}' | gyre txn)"},
      RunTransactionCommand);
  transaction.AddPathOption(
      "FILE", transaction_options.file,
      "With conditions, operations and else_operations (default: standard input)");
  AddRequestIdFlag(transaction, transaction_options.request_id);
}

void AddPagingFlags(Command command, ListOptions& options, const std::string& key_description) {
  client::PageOptions& page = options.page;
  command.AddBytesOption("--prefix", page.prefix,
                         FormatText("Only {} that begin with this", key_description));
  command.AddNumberOption<uint64_t>("--limit", options.limit, 1,
                                    std::numeric_limits<uint64_t>::max(),
                                    "The most items to print (default: all)");
  AddHexFlag(command, "--cursor", page.cursor, "Resume from where --limit or a failure stopped");
  AddKeyspaceFlags(command, page.keyspace, page.call);
}

void AddScanFlags(Command command, ListOptions& options) {
  AddPagingFlags(command, options, "keys");
  command.AddNumberOption("--segments", options.scan.segments, 1, 65536,
                          "Split the keyspace into segments, for parallel readers");
  command
      .AddNumberOption("--segment", options.scan.segment, 0, 65535, "The segment to read, from 0")
      .RequireFlag("--segments");
}

void AddFormatFlag(Command command, std::optional<FileFormat>& format, const std::string& help) {
  using enum FileFormat;
  command.AddChoiceOption("--format", format, {{"csv", kCsv}, {"tsv", kTsv}, {"jsonl", kJsonLines}},
                          help);
}

void AddListCommands(Command gyre) {
  constexpr char kKeysOnlyHelp[] = "Leave out the values";
  auto [query, query_options] = AddRemoteCommand(
      gyre, "query", "Print the items under a key, in the order of their sort keys",
      {"gyre query cart", "gyre query timeline --prefix 2027- --reverse --limit 20"},
      RunQueryCommand);
  AddKeyArgument(query, query_options.key);
  query.AddBytesOption("--start", query_options.query.start, "Only sort keys from this one on");
  query.AddBytesOption("--end", query_options.query.end, "Only sort keys below this one");
  query.AddSwitch("--reverse", query_options.query.reverse, "From the highest sort key down");
  AddPagingFlags(query, query_options, "sort keys");
  query.AddSwitch("--keys-only", query_options.page.keys_only, kKeysOnlyHelp);

  auto [scan, scan_options] = AddRemoteCommand(
      gyre, "scan", "Print the items of a keyspace, in unspecified order",
      {"gyre scan --prefix user: --limit 10", "gyre scan --keyspace sessions --json"},
      RunScanCommand);
  AddScanFlags(scan, scan_options);
  scan.AddSwitch("--keys-only", scan_options.page.keys_only, kKeysOnlyHelp);

  auto [export_command, export_options] = AddRemoteCommand(
      gyre, "export", "Write a keyspace to standard output, for import or a spreadsheet",
      {"gyre export > items.jsonl", "gyre export --format csv > items.csv"}, RunExportCommand);
  AddFormatFlag(export_command, export_options.format, "The default is jsonl");
  AddScanFlags(export_command, export_options);
}

void AddImportCommand(Command gyre) {
  auto [import_command, options] = AddRemoteCommand(
      gyre, "import", "Store the rows of a CSV, TSV, JSON Lines or JSON array file",
      {"gyre import users.csv --key id", "gyre import prices.tsv --key sku --value price",
       "gyre import items.jsonl  # from gyre export"},
      RunImportCommand);
  import_command.AddPathOption("FILE", options.file, "UTF-8 text; - is standard input")
      .SetRequired();
  import_command
      .AddTextOption("--key", options.columns.key,
                     "The key column (default: the file is an export)")
      .SetTypeName("COLUMN");
  import_command
      .AddTextOption("--value", options.columns.value,
                     "The value column (default: the row as a JSON object)")
      .SetTypeName("COLUMN")
      .RequireFlag("--key");
  import_command.AddTextOption("--sort-key", options.columns.sort_key, "The sort key column")
      .SetTypeName("COLUMN")
      .RequireFlag("--key");
  AddFormatFlag(import_command, options.format,
                "By default, jsonl if the text starts with { or [{");
  import_command.AddChoiceOption("--quoting", options.quoting,
                                 {{"csv", QuotingMode::kCsv}, {"none", QuotingMode::kNone}},
                                 "Whether double quotes enclose a table's cells, or are data");
  AddTtlFlag(import_command, options.write_options.ttl,
             "Time to live of rows that have no expiry of their own");
  import_command.AddSwitch("--if-absent", options.write_options.if_absent,
                           "Leave existing items as they are");
  AddKeyspaceFlags(import_command, options.keyspace, options.write_options.call);
}

void AddKeyspaceCommands(Command gyre) {
  constexpr char kNameHelp[] = "1 to 64 letters, digits, '_', '-' and '.'";
  constexpr char kTtlHelp[] = "TTL of items written without one; 0 means no expiry";
  const Command keyspace =
      gyre.AddSubcommand("keyspace", "Create, list, change or drop keyspaces",
                         {"gyre keyspace create sessions --ttl 30m", "gyre keyspace list"});
  auto [create, create_options] =
      AddRemoteCommand(keyspace, "create", "Create an empty keyspace",
                       {"gyre keyspace create sessions --ttl 30m"}, RunKeyspaceCreateCommand);
  create.AddTextOption("NAME", create_options.name, kNameHelp).SetRequired();
  AddTtlFlag(create, create_options.ttl, kTtlHelp);
  AddRemoteCommand(keyspace, "list", "Show the keyspaces", {"gyre keyspace list"},
                   RunKeyspaceListCommand);
  auto [set, set_options] =
      AddRemoteCommand(keyspace, "set", "Change the default TTL, for later writes",
                       {"gyre keyspace set sessions --ttl 1h"}, RunKeyspaceSetCommand);
  set.AddTextOption("NAME", set_options.name, kNameHelp).SetRequired();
  AddTtlFlag(set, set_options.ttl, kTtlHelp).SetRequired();
  auto [drop, name] =
      AddRemoteCommand(keyspace, "drop", "Delete a keyspace and all its items, at once",
                       {"gyre keyspace drop sessions"}, RunKeyspaceDropCommand);
  drop.AddTextOption("NAME", name, kNameHelp).SetRequired();
}

}  // namespace

void AddDataCommands(Command gyre) {
  AddItemCommands(gyre);
  AddListCommands(gyre);
  AddImportCommand(gyre);
  AddKeyspaceCommands(gyre);
}

void AddBenchCommand(Command gyre) {
  auto [bench, options] = AddRemoteCommand(
      gyre, "bench", "Measure a cluster, with keys under ~bench/",
      {"gyre bench", "gyre bench --workload puts --value-size 4kB --distribution zipf",
       "gyre bench --workload counter --in-flight 64",
       "gyre bench --mode unary --in-flight 1 --duration 30s"},
      RunBenchCommand);
  AddWorkloadFlags(bench, options.workload);
  bench.AddChoiceOption("--mode", options.is_unary, {{"pipeline", false}, {"unary", true}},
                        "The C++ client (the default), or one gRPC call per operation");
  bench.AddSwitch("!--no-hot-key-relief", options.hot_key_mitigation_enabled,
                  "Disable the client's read coalescing and bounded-load routing");
  bench.AddSwitch("!--no-request-ids", options.should_attach_request_ids,
                  "Attach no request ids in the client");
  AddConsistencyFlag(bench, options.call);
}

}  // namespace gyre::cli
