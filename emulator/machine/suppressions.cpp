#include "emulator/machine/suppressions.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

bool names_file(const std::filesystem::path& given, const std::filesystem::path& path) {
  std::error_code ignored;
  return ("/" + path.lexically_normal().string())
             .ends_with("/" + given.lexically_normal().string()) ||
         std::filesystem::equivalent(given, path, ignored);
}

}  // namespace

SourceLine SourceLine::of(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  Index line = 0;
  if (colon == text.npos || colon == 0 || text.find('\n') != text.npos ||
      std::from_chars(text.begin() + colon + 1, text.end(), line).ptr != text.end() || line < 1)
    reject("cannot suppress {}: expected FILE:LINE, such as mine.cu:12", in_quotes(text));
  return {std::string(text.substr(0, colon)), line};
}

Suppressions::Suppressions(const Kernel& kernel, const std::vector<SourceLine>& lines) {
  std::set<std::pair<Index, Index>> places;
  for (const SourceLine& each : lines) {
    for (const auto& [number, path] : kernel.files) {
      if (names_file(each.file, path)) places.emplace(number, each.line);
    }
  }
  if (places.empty()) return;
  for (const Step& step : kernel.steps) {
    bool is_named = false;
    for (int at = step.origin; at != 0 && !is_named; at = kernel.origins[at].caller)
      is_named = places.contains({kernel.origins[at].place.file, kernel.origins[at].place.line});
    is_named_.push_back(is_named);
  }
}

bool Suppressions::passes_over(Site site, Site other) {
  if (!has(site) && !has(other)) return false;
  const std::lock_guard lock(mutex_);
  passed_over_.insert(std::minmax(site, other));
  return true;
}

void Suppressions::refuse(Site site, const Fault& fault) {
  if (!passes_over(site, fault.other)) throw Fault(fault);
}

}  // namespace kernvet::cuda::ptx
