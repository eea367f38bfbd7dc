#include "properties/judge/effort.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "properties/op/case.h"
#include "properties/op/sampling.h"
#include "support/error.h"

namespace kernvet {
namespace {

constexpr double kSecondsPerFlop = 0.3e-9;
constexpr double kMostHours = 2;

// A limit anywhere above this process's own group holds too.
double control_group_limit(double least) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (auto group = std::filesystem::path(line.substr(line.rfind(':') + 1)).relative_path();;
         group = group.parent_path()) {
      double limit = 0;
      if (std::ifstream(root / group / (unified ? "memory.max" : "memory.limit_in_bytes")) >> limit)
        least = std::min(least, limit);
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

Effort effort_of(const Case& call) {
  const Op& op = *call.op;
  Effort effort;
  if (op.flops)
    effort.seconds = kSecondsPerFlop *
                     (op.flops(call, false) + (call.has_gradients() ? op.flops(call, true) : 0));
  if (const auto& adjust = op.adjust_effort) adjust(call, effort);
  for (const auto& [name, tensor] : call.tensors)
    effort.bytes += static_cast<double>(tensor.elements() * size_of(tensor.dtype));
  return effort;
}

double usable_bytes() {
  static const double bytes = [] {
    auto least = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
      rlimit limit{};
      if (getrlimit(resource, &limit) == 0)
        least = std::min(least, static_cast<double>(limit.rlim_cur));
    }
    return control_group_limit(least);
  }();
  return bytes;
}

void refuse_if_too_large(const Effort& effort) {
  if (effort.bytes > 0.9 * usable_bytes()) {
    throw Unsupported(fmt::format("it needs about {:.1f} GB, and this process may use {:.1f} GB",
                                  effort.bytes / 1e9, usable_bytes() / 1e9));
  }
  const double hours = effort.seconds / 3600 / std::max(std::thread::hardware_concurrency(), 1U);
  if (hours > kMostHours) throw Unsupported(fmt::format("it would take about {:.0f} hours", hours));
}

void refuse_to_judge_if_too_large(const Case& call, const Sampling& sampling,
                                  std::string_view how_to_sample) {
  const Effort effort = effort_of(call);
  refuse_if_too_large({.bytes = effort.bytes});
  const bool can_sample = call.op->pieces != nullptr;
  if (can_sample && !sampling.is_whole()) return;
  try {
    refuse_if_too_large(effort);
  } catch (const Unsupported& reason) {
    if (!can_sample) throw;
    throw Unsupported(fmt::format("{}; {} judges a part of it", reason.what(), how_to_sample));
  }
}

}  // namespace kernvet
