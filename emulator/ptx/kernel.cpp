#include "emulator/ptx/kernel.h"

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <memory>

namespace kernvet::cuda::ptx {
namespace {

constexpr std::size_t kMostFrames = 4, kMostShownBytes = 120;

bool is_library(std::string_view path) {
  return std::ranges::any_of(
      Names{"/triton/language/", "/include/cccl/", "-linux/include/", "/cuda/include/",
            "/usr/include/", "/include/cub/", "/include/cute/", "/include/cutlass/",
            "/nvidia_cutlass_dsl/"},
      [&](std::string_view part) { return path.find(part) != std::string_view::npos; });
}

// Empty if the source is not here.
std::string text_of_line(const std::string& path, Index line) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return "";
  std::ifstream file(path);
  for (; line > 1 && file; --line) file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::string text;
  std::getline(file, text);
  text.erase(0, text.find_first_not_of(" \t"));
  text.erase(std::min(text.find('\r'), text.size()));
  return text.empty() ? "" : ": " + text.substr(0, kMostShownBytes);
}

}  // namespace

std::string describe_site(const Kernel& kernel, Site site) {
  const Step& step = kernel.steps[site];
  std::vector<std::pair<std::string, Index>> frames;
  for (int origin = step.origin; origin != 0; origin = kernel.origins[origin].caller) {
    const SourcePlace& place = kernel.origins[origin].place;
    const auto file = kernel.files.find(place.file);
    if (file != kernel.files.end()) frames.emplace_back(file->second, place.line);
  }
  if (frames.empty()) return fmt::format("line {} of the PTX", step.ptx_line);
  const auto is_in_library = [](const auto& frame) { return is_library(frame.first); };
  if (!std::ranges::all_of(frames, is_in_library)) std::erase_if(frames, is_in_library);
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  if (frames.size() > kMostFrames) frames.erase(frames.begin() + kMostFrames - 1, frames.end() - 1);
  std::string text;
  for (const auto& [path, line] : frames) {
    text += fmt::format("{}{}:{}{}", text.empty() ? "" : "\n    called from ", path, line,
                        text_of_line(path, line));
  }
  return text;
}

bool leads_to(const Kernel& kernel, Site from, Site to) {
  std::vector<bool> is_seen(kernel.steps.size());
  for (std::vector<Site> open{from}; !open.empty();) {
    const Site site = open.back();
    open.pop_back();
    if (site == to) return true;
    if (is_seen[site]) continue;
    is_seen[site] = true;
    const Step& step = kernel.steps[site];
    if (step.flow == Step::Flow::branch) open.push_back(step.target);
    if (step.is_guarded || (step.flow != Step::Flow::branch && step.flow != Step::Flow::exit))
      open.push_back(site + 1);
  }
  return false;
}

std::string short_name(std::string name) {
  constexpr std::size_t kMostBytes = 160;
  if (name.starts_with("void ")) name.erase(0, 5);
  for (int depth = 0; name.ends_with(')') || (depth > 0 && !name.empty()); name.pop_back())
    depth += name.back() == ')' ? 1 : name.back() == '(' ? -1 : 0;
  return name.size() > kMostBytes ? name.substr(0, kMostBytes) + "..." : name;
}

std::vector<Index> parameter_sizes(const Kernel& kernel) {
  std::vector<Index> sizes;
  sizes.reserve(kernel.parameters.size());
  for (const Kernel::Place& parameter : kernel.parameters) sizes.push_back(parameter.bytes);
  return sizes;
}

std::string demangled(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

}  // namespace kernvet::cuda::ptx
