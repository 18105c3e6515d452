#pragma once

#include <functional>
#include <string>

#include "src/cli/commands/commands.h"
#include "src/cli/output/applied.h"
#include "src/cli/output/json.h"
#include "src/cli/output/units.h"
#include "src/client/admin.h"

namespace gyre::cli {

inline std::string FormatNodeName(const v1::Node& node) {
  return node.address().empty() ? node.id() : node.id() + " (" + node.address() + ")";
}

// These two are empty if the node has not reported them.
inline std::string FormatNodeVersion(const v1::Node& node) {
  return node.reported() && node.version().empty() ? "older" : node.version();
}
inline std::string FormatUptime(const v1::Node& node) {
  return node.version().empty() ? "" : FormatSeconds(node.uptime_seconds());
}

// Runs an admin command. `call` takes a client::Admin& and returns a StatusOr of a response, which
// is printed as JSON or by `print`. `get_exit_status` then maps the response to the command's
// status.
template <typename AdminCall, typename Print, typename GetExitStatus>
absl::Status RunAdminCommand(const ConnectionOptions& connection_options, AdminCall call,
                             Print print, GetExitStatus get_exit_status) {
  const auto admin = client::Admin::Create(connection_options.addresses, connection_options.timeout,
                                           connection_options.credentials);
  if (!admin.ok()) return admin.status();
  const auto response = std::invoke(call, **admin);
  // An unknown or duplicate name is an input error, and must not be reported as an absent key.
  if (absl::IsNotFound(response.status()) || absl::IsAlreadyExists(response.status())) {
    return absl::InvalidArgumentError(response.status().message());
  }
  if (!response.ok()) return response.status();

  if (connection_options.json) {
    PrintMessageJson(*response);
  } else {
    print(*response);
  }
  return get_exit_status(*response);
}

template <typename AdminCall, typename Print>
absl::Status RunAdminCommand(const ConnectionOptions& connection_options, AdminCall call,
                             Print print) {
  return RunAdminCommand(connection_options, call, print,
                         [](const auto&) { return absl::OkStatus(); });
}

// RunAdminCommand for a `call` that changes the cluster. Calls RecordAppliedChange on success.
template <typename AdminCall, typename Print>
absl::Status RunAdminChange(const ConnectionOptions& connection_options, AdminCall call,
                            Print print) {
  const auto call_and_record = [&](client::Admin& admin) {
    auto response = std::invoke(call, admin);
    if (response.ok()) RecordAppliedChange();
    return response;
  };
  return RunAdminCommand(connection_options, call_and_record, print);
}

}  // namespace gyre::cli
