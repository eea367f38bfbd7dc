#include "properties/trial/output_ledger.h"

#include <fmt/core.h>

namespace kernvet {

std::optional<Descriptor> OutputLedger::enter(const Descriptor& descriptor, Trial& trial) {
  if (trial.failed() || !trial.returned() || has_empty_operand(trial.result)) return std::nullopt;
  for (const std::string_view name : descriptor.op->schema.outputs()) {
    const bool returned = trial.result.has(name);
    if (!returned && !contains(trial.withheld, name)) continue;
    const std::pair key(descriptor.op, std::string(name));
    (returned ? returned_ : withheld_).try_emplace(key, descriptor);
    if (!returned_.contains(key) || !withheld_.contains(key)) continue;
    trial.failure = Failure::missing_output;
    trial.problem = fmt::format(
        "{0} is returned in some cases and not in others\n  returned: {1}\n  missing:  {2}\n"
        "return it always or never, or raise kernvet.Unsupported for a case",
        name, to_string(returned_.at(key)), to_string(withheld_.at(key)));
    return (returned ? withheld_ : returned_).at(key);
  }
  return std::nullopt;
}

}  // namespace kernvet
