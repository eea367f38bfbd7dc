// What a user asks of a check, and how that text becomes settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "properties/run/check.h"
#include "properties/run/progress.h"

namespace kernvet {

// Each value is as the user wrote it, and run_check validates it. Empty text means the default.
struct CheckRequest {
  std::vector<std::string> ops;  // names or addresses; none means all that the backend has
  std::string workloads;
  std::string backend = "cpu";
  std::string device;
  std::optional<std::string> replay;  // descriptors to run, in place of drawn cases
  std::optional<Index> cases;
  std::string budget, seed, shard, model;
  std::vector<std::string> dtypes;
  std::vector<std::string> options;   // KEY=VALUE
  std::vector<std::string> suppress;  // FILE:LINE
  std::string timeout, shrink_budget = "20s";
  int jobs = 1;
  bool large = false, small = false, keep_going = false;

  // The rest decides only what is reported.
  bool coverage = false, counts = false, heat_maps = false;
  bool no_save = false;
  std::string save_dir = "kernvet-failures";
};

// Whoever makes a request. Messages tell users what to type, so each caller spells its own
// settings.
class Caller {
 public:
  virtual ~Caller() = default;

  // `name` is such as "shrink_budget". `switch_on` is empty for a switch that this caller lacks.
  virtual std::string setting(std::string_view name) const = 0;
  virtual std::string switch_on(std::string_view name) const = 0;
  // How a kernel declares KEY=VALUE, such as align=top_left.
  virtual std::string declaration(std::string_view assignment) const = 0;
  // What the user runs to see this finding again.
  virtual std::string replay(const Finding& finding) const = 0;

  // Gets the report piece by piece, as soon as each is known.
  virtual void print(const std::string& text) = 0;
  // The same for an op's first failure, which a user must see even if the run never ends.
  virtual void print_failure(const std::string& text) { print(text); }
  virtual ProgressLine progress_line() const { return {}; }

  // A caller whose own process holds the kernel, or the reference of its op, sets these sockets.
  int kernel_socket = -1, reference_socket = -1;
};

std::string timeout_of(const CheckRequest& request);

// All of these throw InvalidInput.
CheckSettings settings_of(const CheckRequest& request, const std::vector<const Op*>& ops,
                          const Caller& caller);
std::pair<std::string, std::string> split_assignment(const std::string& assignment);  // KEY=VALUE
std::vector<const Op*> parse_ops(const std::vector<std::string>& names);
std::vector<DType> parse_dtypes(const std::vector<std::string>& names);
// Empty text gives a random seed. `setting` names it in the message.
std::uint64_t parse_seed(std::string_view setting, std::string_view text);
Shard parse_shard(std::string_view text);  // "I/N", with I from 0

}  // namespace kernvet
