// Runs the selected command, and converts its status to an error message and an exit code.

#include <fcntl.h>

#include <csignal>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "runtime/log.h"
#include "runtime/redaction.h"
#include "src/api/grpc_log.h"
#include "src/cli/flags/completion.h"
#include "src/cli/flags/manual.h"
#include "src/cli/flags/usage.h"
#include "src/cli/output/applied.h"
#include "src/cli/output/interrupt.h"
#include "src/cli/output/output.h"

namespace gyre::cli {
namespace {

enum ExitCode {
  kSuccess = 0,
  kNegativeResult = 1,
  kUsageError = 2,
  kNotApplied = 3,
  kOutcomeUnknown = 4,
  kFailedAfterChange = 5,
  kAccessDenied = 6,
  kInterrupted = 128 + SIGINT,
};

void PrintError(const std::string& text) {
  IsJsonLoggingEnabled() ? Log(Severity::kError, text) : PrintDiagnostic(text);
}

int ReportStatus(const absl::Status& status) {
  if (status.ok()) return kSuccess;
  PrintError("gyre: " + std::string(status.message()));
  if (HasAppliedChange() && !absl::IsUnknown(status)) {
    if (absl::IsCancelled(status) && IsInterrupted()) return kInterrupted;
    PrintError("The command made changes before this failure. Check them before you repeat it.");
    return kFailedAfterChange;
  }
  switch (status.code()) {
    case absl::StatusCode::kNotFound:
      return kNegativeResult;
    case absl::StatusCode::kInvalidArgument:
      return kUsageError;
    case absl::StatusCode::kUnknown:
      PrintError(
          "It may or may not take effect. Check with `gyre get` or `gyre status` before you "
          "repeat it.");
      return kOutcomeUnknown;
    case absl::StatusCode::kUnavailable:
      PrintError(
          "Check --addr or GYRE_ADDR, and that enough nodes are up (`gyre status`). "
          "`gyre demo` starts a local cluster.");
      return kNotApplied;
    case absl::StatusCode::kDeadlineExceeded:
      PrintError("`gyre status` shows the health of each node.");
      return kNotApplied;
    case absl::StatusCode::kUnauthenticated:
      PrintError("Check --token or GYRE_TOKEN, or --tls-cert and --tls-key.");
      return kAccessDenied;
    case absl::StatusCode::kPermissionDenied:
      return kAccessDenied;
    case absl::StatusCode::kResourceExhausted:
      PrintError("Nothing was changed. Try again when the cluster load is lower.");
      return kNotApplied;
    default:
      return IsInterrupted() ? kInterrupted : kNotApplied;
  }
}

void AddDocumentationCommands(Program& program) {
  const auto make_print_action = [&program](std::string (*render)(const CommandSpec&)) {
    return [&program, render] {
      PrintBytes(render(program.BuildSpec()));
      return absl::OkStatus();
    };
  };
  program.GetRootCommand().AddSubcommand(
      "completion", "Print a script that completes these commands in Bash",
      {"gyre completion > ~/.local/share/bash-completion/completions/gyre"},
      make_print_action(GenerateBashCompletion));
  program.GetRootCommand().AddSubcommand("manual", "Print the manual page",
                                         {"gyre manual | man -l -"},
                                         make_print_action(GenerateManualPage));
}

// Opens /dev/null on each closed standard descriptor. A data file or socket could otherwise get
// that descriptor number and receive the output. With O_PATH, reads and writes still fail.
void ReserveStandardDescriptors() {
  for (int descriptor = 0; descriptor <= 2; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_PATH);
  }
}

// Precedes parsing, since a usage error may quote an argument that the parser misassigned.
void RegisterTokens(int argc, char** argv) {
  const auto register_token = [](absl::string_view token) {
    RegisterSecret(std::string(absl::StripAsciiWhitespace(token)));
  };
  if (const char* token = std::getenv("GYRE_TOKEN")) register_token(token);
  for (int i = 1; i < argc; ++i) {
    absl::string_view argument = argv[i];
    if (argument == "--token" && i + 1 < argc) register_token(argv[i + 1]);
    if (absl::ConsumePrefix(&argument, "--token=")) register_token(argument);
  }
}

int RunProgram(int argc, char** argv) {
  ReserveStandardDescriptors();
  RegisterTokens(argc, argv);
  // gRPC's tracers print request metadata, from which Log redacts the token.
  CaptureGrpcLog();
  Program program("Gyre, a replicated key-value store.", "gyre " GYRE_VERSION,
                  "Start with `gyre demo`. `gyre COMMAND --help` has the flags and examples.\n\n"
                  "Exit status: 0 done, 1 key absent or condition not met, 2 bad usage or input,\n"
                  "3 not applied, 4 outcome unknown, 5 failed after a change, 6 access denied.");
  AddNodeCommands(program.GetRootCommand());
  AddDataCommands(program.GetRootCommand());
  AddClusterCommands(program.GetRootCommand());
  AddSecurityCommands(program.GetRootCommand());
  AddPlanCommand(program.GetRootCommand());
  AddBenchCommand(program.GetRootCommand());
  AddDocumentationCommands(program);

  const Command::Action action = program.ParseArguments(argc, argv);
  if (!action) return kUsageError;
  absl::Status status = action();
  status.Update(FlushOutput());
  return ReportStatus(status);
}

}  // namespace
}  // namespace gyre::cli

int main(int argc, char** argv) {
  // Debian's Abseil would otherwise record the order of every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return gyre::cli::RunProgram(argc, argv);
}
