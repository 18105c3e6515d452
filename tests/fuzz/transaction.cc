// Fuzzes the JSON of `gyre txn`.

#include "src/cli/formats/transaction_json.h"
#include "tests/fuzz/target.h"

namespace gyre::fuzz {

std::vector<std::string> MakeSeedInputs() {
  return {"{}",
          R"({"conditions": [{"key": "a", "at_least": 5}, {"key_base64": "AA==", "version": ""}]})",
          R"({"operations": [{"put": {"key": 1, "value": "v", "ttl": "1h", "if_absent": true}}]})",
          R"({"else_operations": [{"increment": {"key": "a", "delta": -5, "min_value": 0}}]})",
          R"({"operations": [{"touch": {"key": "a", "expire_time": "2030-01-31T12:00:00Z"}}]})"};
}

bool TestInput(std::string_view bytes) {
  const absl::Status status = cli::ParseTransactionJson(bytes).status();
  GYRE_CHECK(status.ok() || (absl::IsInvalidArgument(status) && status.message().size() < 1000));
  return status.ok();
}

}  // namespace gyre::fuzz
