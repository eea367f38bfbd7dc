// The lines of source at which the user has findings passed over. The launch then goes on, so a
// fault at another line is still found.
#pragma once

#include <mutex>
#include <set>

#include "emulator/machine/fault.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

struct SourceLine {
  std::string file;  // its path, or the end of that
  Index line;

  static SourceLine of(std::string_view text);  // FILE:LINE; throws InvalidInput
};

class Suppressions {
 public:
  Suppressions(const Kernel& kernel, const std::vector<SourceLine>& lines);

  bool is_any() const { return !is_named_.empty(); }
  // Whether the step is at one of the lines, or was called from one.
  bool has(Site site) const { return site < is_named_.size() && is_named_[site]; }
  // Whether a finding that names these steps is passed over. Each pair counts once.
  bool passes_over(Site site, Site other);
  // Throws the fault of the step at `site`, unless it is passed over.
  void refuse(Site site, const Fault& fault);
  Index count() const { return std::ssize(passed_over_); }

 private:
  std::vector<bool> is_named_;  // by site
  std::mutex mutex_;
  std::set<std::pair<Site, Site>> passed_over_;
};

}  // namespace kernvet::cuda::ptx
