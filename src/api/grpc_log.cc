#include "src/api/grpc_log.h"

#include <algorithm>
#include <cctype>
#include <string_view>
#include <utility>

#include "runtime/log.h"

// Newer versions of gRPC and Protobuf log through Abseil, and have no log hooks of their own.
#ifdef GYRE_ABSL_LOG
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#else
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#endif

namespace gyre {

namespace {

// gRPC's tracers dump raw bytes, as "42 65 61 72 'Bear'". In that form, or split across lines, a
// token would escape Log's redaction, so the message is truncated at the dump.
void LogGrpcMessage(std::string_view message) {
  constexpr std::string_view kDumpPattern = "xx xx xx xx ";
  const auto dump = std::ranges::search(message, kDumpPattern, [](char byte, char pattern) {
    return pattern == ' ' ? byte == ' ' : std::isxdigit(static_cast<unsigned char>(byte)) != 0;
  });
  LogWarning("gRPC: {}{}", message.substr(0, dump.begin() - message.begin()),
             dump.empty() ? "" : "[redacted]");
}

}  // namespace

void CaptureGrpcLog() {
  static bool is_captured = false;
  if (std::exchange(is_captured, true)) return;
#ifdef GYRE_ABSL_LOG
  struct Sink : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      if (entry.log_severity() < absl::LogSeverity::kError) return;
      LogGrpcMessage(entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);  // Never freed, since gRPC's threads outlive main.
#else
  gpr_set_log_function([](gpr_log_func_args* entry) { LogGrpcMessage(entry->message); });
  google::protobuf::SetLogHandler([](auto, const char*, int, const std::string& message) {
    LogWarning("Protocol Buffers: {}", message);
  });
#endif
}

}  // namespace gyre
