#include "emulator/runtime/stand_in/linking.h"

#include <fmt/core.h>

#include <set>

#include "emulator/ptx/tokens.h"

namespace kernvet::cuda::ptx {
namespace {

// A function or variable at a unit's top level. nvcc puts its linkage at the start of its line.
struct LinkedName {
  std::string_view name, line;
  bool is_in_memory;

  bool is_external() const { return line.starts_with(".extern"); }
  bool is_private() const {
    return !is_external() && !line.starts_with(".visible") && !line.starts_with(".weak") &&
           !line.starts_with(".common");
  }
};

std::vector<LinkedName> names_in(std::string_view unit, const ModuleSyntax& syntax) {
  std::vector<LinkedName> names;
  const auto add = [&](std::string_view name, bool is_in_memory) {
    const std::size_t at = name.data() - unit.data(), start = unit.rfind('\n', at) + 1;
    names.push_back({name, unit.substr(start, unit.find('\n', at) - start), is_in_memory});
  };
  for (const auto& [name, function] : syntax.functions) add(name, false);
  for (const Variable& each : syntax.variables) add(each.name, each.space != Space::shared);
  return names;
}

}  // namespace

std::string link_ptx(const std::vector<std::string>& units) {
  std::vector<ModuleSyntax> syntaxes;
  std::vector<std::vector<LinkedName>> names;
  std::multiset<std::string_view> all_names;
  for (const std::string& unit : units) {
    names.push_back(names_in(unit, syntaxes.emplace_back(parse_module(unit))));
    for (const LinkedName& each : names.back()) all_names.insert(each.name);
  }
  std::string linked;
  std::set<std::string_view> placed;
  Index earlier_files = 0;
  for (std::size_t i = 0; i < units.size(); ++i) {
    // Private names that another unit has too, such as $str, get a suffix. A public variable keeps
    // only its first definition.
    std::set<std::string_view> renamed;
    std::set<const char*> dropped_lines;
    for (const LinkedName& each : names[i]) {
      if (each.is_private()) {
        if (all_names.count(each.name) > 1) renamed.insert(each.name);
      } else if (each.is_in_memory && (each.is_external() || !placed.insert(each.name).second)) {
        dropped_lines.insert(each.line.data());
      }
    }
    const char* copied = units[i].data();
    const auto replace = [&](std::string_view token, const std::string& text) {
      linked.append(copied, token.data()).append(text);
      copied = token.data() + token.size();
    };
    for (Tokens tokens(units[i], 1); tokens.kind() != Tokens::Kind::end;) {
      const std::string_view token = tokens.take_any();
      if (dropped_lines.contains(token.data())) {
        replace(token, "//");
      } else if (renamed.contains(token)) {
        replace(token, fmt::format("{}${}", token, i));
      } else if (token == ".file" || token == ".loc" || token == "inlined_at") {
        const std::string_view number = tokens.peek();
        replace(number, std::to_string(earlier_files + tokens.take_count()));
      }
    }
    linked.append(copied).append("\n");
    if (!syntaxes[i].files.empty()) earlier_files += syntaxes[i].files.rbegin()->first;
  }
  return linked;
}

}  // namespace kernvet::cuda::ptx
