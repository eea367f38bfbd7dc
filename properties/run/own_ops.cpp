#include "properties/run/own_ops.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "reference/spec/checks.h"

namespace kernvet {

std::vector<std::string*> places_of(std::vector<std::string>& ops) {
  std::vector<std::string*> places;
  places.reserve(ops.size());
  for (std::string& op : ops) places.push_back(&op);
  return places;
}

OwnOps::OwnOps(const OwnOpArguments& arguments) {
  std::vector<const Op*> ops;
  std::map<std::string, std::string> addresses;  // by the op's name
  for (std::string* op : arguments.ops) {
    const std::string address = *op;
    if (arguments.caller >= 0 || address.ends_with(".py") || address.ends_with(".json") ||
        address.find(".py:") != std::string::npos) {
      const nlohmann::json request{{"ask", "describe"},
                                   {"address", address},
                                   {"settings", arguments.settings},
                                   {"workloads", arguments.workloads}};
      ops.push_back(&processes_.emplace_back(request.dump(), arguments.caller).op());
      *op = ops.back()->name;
    }
    if (const auto& [earlier, is_new] = addresses.try_emplace(*op, address);
        earlier->second != address) {
      reject("{} and {} are both named {}; check them one at a time", earlier->second, address,
             *op);
    }
  }
  if (!arguments.workloads.empty() && ops.empty())
    reject("--workload goes with a definition, as in: check definition.json --workload FILE.jsonl");
  if (!arguments.model.empty() && !ops.empty())
    reject("--model gives sizes to the built-in ops only; for your own, use --option NAME=N");
  scope_.emplace(ops);
}

std::string warning_if_slow(const Op& op) {
  constexpr double kSlowSeconds = 10;
  const OwnOp* own = as_own(op);
  if (own == nullptr || own->least_seconds < kSlowSeconds) return {};
  return fmt::format("each case of {} may take {:.0f} s or more{}{}\n", op.name, own->least_seconds,
                     own->how_to_shrink.empty() ? "" : "; ", own->how_to_shrink);
}

}  // namespace kernvet
