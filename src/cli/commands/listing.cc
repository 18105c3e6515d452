// The commands that print many items: query, scan and export.

#include "absl/functional/function_ref.h"
#include "runtime/format.h"
#include "runtime/text.h"
#include "src/cli/commands/connect.h"
#include "src/cli/commands/paging.h"
#include "src/cli/formats/export_format.h"
#include "src/cli/output/hex.h"
#include "src/cli/output/interrupt.h"
#include "src/cli/output/json.h"
#include "src/cli/output/output.h"
#include "src/cli/output/progress.h"
#include "src/cli/output/units.h"

namespace gyre::cli {
namespace {

enum class ListingKind { kQuery, kScan };

// Calls `print` with the items of each page. If it stops early, prints the cursor from which to
// resume.
absl::Status ListItems(const ConnectionOptions& connection_options, ListingKind kind,
                       ListOptions options,
                       absl::FunctionRef<void(const std::vector<client::Item>&)> print) {
  const auto client = client::Client::Create(MakeBulkClientOptions(connection_options));
  if (!client.ok()) return client.status();
  InstallInterruptHandlers();
  const auto fetch = [&](const client::PageOptions& page, client::Callback<client::Page> done) {
    options.query.page = options.scan.page = page;
    kind == ListingKind::kQuery ? (*client)->QueryAsync(options.key, std::move(done), options.query)
                                : (*client)->ScanAsync(std::move(done), options.scan);
  };
  std::string cursor;
  absl::Status status =
      ReadPages(options.page, options.limit.value_or(UINT64_MAX), fetch, [&](client::Page& page) {
        print(page.items);
        absl::Status flush_status = FlushOutput();
        cursor = flush_status.ok() ? page.cursor : "";
        return flush_status;
      });
  if (!cursor.empty()) {
    PrintDiagnostic("To go on, add --cursor " + FormatHex(cursor));
  }
  return status;
}

absl::Status PrintItems(const ConnectionOptions& connection_options, ListingKind kind,
                        const ListOptions& options) {
  return ListItems(connection_options, kind, options, [&](const std::vector<client::Item>& items) {
    for (const client::Item& item : items) {
      if (connection_options.json) {
        std::vector<JsonField> fields = MakeExportedFields(item);
        if (options.page.keys_only)
          std::erase_if(fields, [](const JsonField& field) { return field.name == "value"; });
        fields.push_back({"version", FormatHex(item.version)});
        PrintJson(fields);
      } else {
        PrintBytes(FormatText("{}{}{}\n",
                              kind == ListingKind::kScan ? EscapeForTerminal(item.key) + '\t' : "",
                              EscapeForTerminal(item.sort_key),
                              options.page.keys_only ? "" : '\t' + EscapeForTerminal(item.value)));
      }
    }
  });
}

}  // namespace

absl::Status RunQueryCommand(const ConnectionOptions& connection_options,
                             const ListOptions& options) {
  return PrintItems(connection_options, ListingKind::kQuery, options);
}

absl::Status RunScanCommand(const ConnectionOptions& connection_options,
                            const ListOptions& options) {
  return PrintItems(connection_options, ListingKind::kScan, options);
}

absl::Status RunExportCommand(const ConnectionOptions& connection_options,
                              const ListOptions& options) {
  const FileFormat format = options.format.value_or(FileFormat::kJsonLines);
  const char delimiter = format == FileFormat::kTsv ? '\t' : ',';
  bool needs_header = format != FileFormat::kJsonLines && options.page.cursor.empty();
  uint64_t item_count = 0;
  std::optional<ProgressReporter> progress_reporter(std::in_place);
  absl::Status status =
      ListItems(connection_options, ListingKind::kScan, options, [&](const auto& items) {
        if (std::exchange(needs_header, false)) PrintBytes(FormatExportedHeader(delimiter));
        for (const client::Item& item : items) {
          if (format == FileFormat::kJsonLines) {
            PrintJson(MakeExportedFields(item));
          } else {
            PrintData(FormatExportedRow(item, delimiter));
          }
        }
        item_count += items.size();
        progress_reporter->ReportProgress({.stage = "Exporting",
                                           .amount = static_cast<double>(item_count),
                                           .unit = "items",
                                           .detail = FormatCountWithNoun(item_count, "item")});
      });
  progress_reporter.reset();
  if (status.ok() || item_count > 0) {
    PrintDiagnostic(FormatText("Exported {}{}.", status.ok() ? "" : "only ",
                               FormatCountWithNoun(item_count, "item")));
  }
  return status;
}

}  // namespace gyre::cli
