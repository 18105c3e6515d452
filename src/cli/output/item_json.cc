#include "src/cli/output/item_json.h"

#include "src/cli/output/hex.h"
#include "src/cli/output/units.h"

namespace gyre::cli {

void AppendItemFields(const client::GetResult& item, std::vector<JsonField>& fields,
                      const std::string& prefix) {
  fields.push_back({prefix + "found", item.found});
  fields.push_back({prefix + "version", FormatHex(item.version)});
  if (item.omitted) fields.push_back({prefix + "omitted", true});
  if (item.found && !item.omitted) fields.push_back({prefix + "value", item.value});
  if (item.expire_time) fields.push_back({prefix + "expire_time", FormatTime(*item.expire_time)});
}

}  // namespace gyre::cli
