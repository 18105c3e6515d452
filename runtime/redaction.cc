#include "runtime/redaction.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_replace.h"

namespace gyre {
namespace {

constexpr char kPlaceholder[] = "[redacted]";
constexpr size_t kSecretBytesMin = 6;
// security::NewSecret returns this prefix and 64 hexadecimal digits.
constexpr std::string_view kTokenPrefix = "gyre_";
constexpr size_t kTokenDigitsMin = 32;

std::vector<std::string>& GetSecrets() {
  static auto* secrets = new std::vector<std::string>;  // Threads may log during exit.
  return *secrets;
}

}  // namespace

void RegisterSecret(std::string_view secret) {
  if (secret.size() >= kSecretBytesMin) GetSecrets().emplace_back(secret);
}

std::string RedactSecrets(std::string_view text) {
  std::string redacted;
  for (size_t start = 0; (start = text.find(kTokenPrefix)) != std::string_view::npos;) {
    const size_t digits_start = start + kTokenPrefix.size();
    const size_t end =
        std::min(text.find_first_not_of("0123456789abcdef", digits_start), text.size());
    redacted += text.substr(0, start);
    redacted += end - digits_start >= kTokenDigitsMin ? std::string_view(kPlaceholder)
                                                      : text.substr(start, end - start);
    text.remove_prefix(end);
  }
  redacted += text;
  for (const std::string& secret : GetSecrets()) {
    absl::StrReplaceAll({{secret, kPlaceholder}}, &redacted);
  }
  return redacted;
}

}  // namespace gyre
