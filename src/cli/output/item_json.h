#pragma once

#include <string>
#include <vector>

#include "src/cli/output/json.h"
#include "src/client/types.h"

namespace gyre::cli {

// Appends the fields that describe `item`, with `prefix` before each name.
void AppendItemFields(const client::GetResult& item, std::vector<JsonField>& fields,
                      const std::string& prefix = "");

}  // namespace gyre::cli
