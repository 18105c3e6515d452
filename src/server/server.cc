#include "src/server/server.h"

#include <sys/stat.h>

#include <csignal>

#include "runtime/descriptors.h"
#include "runtime/format.h"
#include "runtime/log.h"
#include "src/api/grpc_log.h"
#include "src/server/local_host.h"
#include "src/server/options.h"
#include "src/server/running_node.h"

namespace gyre::server {
namespace {

constexpr timespec kPollInterval{.tv_nsec = 100'000'000};
// Used while the node is a member with current data, whose state rarely changes. A signal ends the
// wait immediately.
constexpr timespec kSlowPollInterval{.tv_nsec = 500'000'000};
constexpr Duration kTlsReloadInterval = 900ms;

sigset_t GetHandledSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  return signals;
}

void PrepareProcess() {
  const sigset_t signals = GetHandledSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  umask(S_IRWXG | S_IRWXO);
  RaiseDescriptorLimit();
  CaptureGrpcLog();
}

// Returns null without --http.
absl::StatusOr<std::unique_ptr<http::HttpEndpoints>> OpenHttpEndpoints(
    const ServerOptions& options, const transport::NodeCredentials& credentials) {
  if (options.http_address.empty()) return nullptr;
  const security::TlsFiles* tls = credentials.GetTlsFiles();
  auto http_endpoints = http::HttpEndpoints::Open(
      options.http_address, {options.listen_address, options.advertise_address}, credentials);
  if (!http_endpoints.ok())
    return absl::UnavailableError(GetStatusMessage(http_endpoints.status()) +
                                  "; give --http another address");
  LogInfo("the dashboard is at {}://{}/", tls == nullptr ? "http" : "https", options.http_address);
  return http_endpoints;
}

void WarnOfIgnoredOptions(const ServerOptions& options,
                          const node::PersistentState& persistent_state) {
  const pb::Member* member =
      persistent_state.ring == nullptr
          ? nullptr
          : persistent_state.ring->FindLatestMember(persistent_state.identity.id());
  if (member == nullptr) return;
  if (options.zone && *options.zone != member->zone()) {
    LogWarning("--zone is ignored: the node joined in zone '{}'", member->zone());
  }
  if (options.weight && *options.weight != member->weight()) {
    LogWarning("--weight is ignored: it is {}, and `gyre node set` changes it",
               FormatNumber(member->weight()));
  }
}

// The main thread of the process: runs the node as its Supervisor directs, handles signals, and
// reloads the TLS files.
class ServerProcess {
 public:
  ServerProcess(const ServerOptions& options, transport::NodeCredentials& credentials,
                storage::DataDirectory& directory, http::HttpEndpoints* http_endpoints)
      : options_(options),
        credentials_(credentials),
        directory_(directory),
        http_endpoints_(http_endpoints),
        host_(directory, credentials, ComputeMemoryLimits(options)),
        supervisor_(host_,
                    {.address = options.advertise_address.empty() ? options.listen_address
                                                                  : options.advertise_address,
                     .data_directory = options.data_directory,
                     .accept_rollback = options.accept_rollback}) {}

  absl::Status RunRestartLoop() {
    while (!supervisor_.GetExitStatus() &&
           WaitForSignal(supervisor_.IsWaiting() ? kPollInterval : timespec{})) {
      if (std::optional<node::Supervisor::NodeRun> run = supervisor_.StartRun())
        RunNodeOnce(*std::move(run));
    }
    return directory_status_.ok() ? supervisor_.GetExitStatus().value_or(absl::OkStatus())
                                  : directory_status_;
  }

 private:
  void RunNodeOnce(node::Supervisor::NodeRun run) {
    WarnOfIgnoredOptions(options_, run.persistent_state);
    const storage::StoreReader& store = *run.store;
    const auto keep_running = [&](bool has_current_data) {
      if (host_.GetTime() >= reload_at_) {
        credentials_.Reload();
        reload_at_ = host_.GetTime() + kTlsReloadInterval;
      }
      return supervisor_.ShouldContinueRun(store, has_current_data) &&
             WaitForSignal(has_current_data ? kSlowPollInterval : kPollInterval);
    };
    const auto result = RunNode(options_, credentials_, run.persistent_state, directory_,
                                std::move(run.store), http_endpoints_, keep_running);
    if (directory_status_.ok()) supervisor_.FinishRun(result);
  }

  // Waits up to `timeout` for a signal. Returns false once SIGTERM or SIGINT has been received, or
  // the data directory has been deleted, moved or replaced.
  bool WaitForSignal(const timespec& timeout) {
    if (is_stopping_) return false;
    const sigset_t signals = GetHandledSignals();
    const int signal = sigtimedwait(&signals, nullptr, &timeout);
    if (signal == SIGHUP) {
      LogInfo("SIGHUP: checking for new TLS files");
      credentials_.Reload();
    } else if (signal > 0) {
      LogInfo("stopping");
      is_stopping_ = true;
    }
    directory_status_.Update(directory_.VerifyNotReplaced());
    is_stopping_ |= !directory_status_.ok();
    return !is_stopping_;
  }

  const ServerOptions& options_;
  transport::NodeCredentials& credentials_;
  storage::DataDirectory& directory_;
  http::HttpEndpoints* const http_endpoints_;
  LocalHost host_;
  node::Supervisor supervisor_;
  Time reload_at_{};
  absl::Status directory_status_;
  bool is_stopping_ = false;
};

}  // namespace

absl::Status RunServer(const ServerOptions& options) {
  if (options.json_log) EnableJsonLogging();
  if (absl::Status status = ValidateOptions(options); !status.ok()) return status;
  PrepareProcess();
  const auto credentials =
      transport::NodeCredentials::Open({options.tls_ca, options.tls_cert, options.tls_key});
  if (!credentials.ok()) return credentials.status();
  // Opens the ports first, so that the disk is not modified if one is in use.
  const auto http_endpoints = OpenHttpEndpoints(options, **credentials);
  if (!http_endpoints.ok()) return http_endpoints.status();
  if (absl::Status listen_status = OpenListener(options).status(); !listen_status.ok())
    return listen_status;
  const auto directory = storage::DataDirectory::Open(options.data_directory);
  if (!directory.ok()) return directory.status();
  return ServerProcess(options, **credentials, **directory, http_endpoints->get()).RunRestartLoop();
}

}  // namespace gyre::server
