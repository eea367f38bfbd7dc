// Runs backends on the same cases: random ones for accuracy, and then large ones for speed.
#pragma once

#include <functional>
#include <memory>

#include "bench/report/results.h"
#include "properties/registry/model.h"

namespace kernvet::report {

struct Plan {
  std::vector<std::string> backends;
  std::vector<const Op*> ops;  // none: every one that some backend has
  std::vector<DType> dtypes;
  std::vector<Descriptor> workloads;  // to time, in place of the standard ones
  Model model;
  std::uint64_t seed = 0;
  Index cases = 0;
  Seconds budget, timeout;
};

using Progress = std::function<void(const std::string&)>;

// After an interrupt, it returns what it has.
Report measure(const Plan& plan, const Progress& progress);

// The parts of `measure`.
struct Contestant {
  std::string name;
  std::unique_ptr<Worker> worker;
};

struct Session {
  const Plan& plan;
  const Progress& progress;
  std::vector<Contestant> contestants;
  Report report;

  std::vector<const Contestant*> having(const Op& op) const;
  // Narrowed to what all of those take.
  Limits limits_for(const Op& op) const;
};

void measure_accuracy(Session& session, const Op& op, Seconds budget);
void measure_fp8(Session& session);
void measure_speed(Session& session, const std::vector<const Op*>& ops, Clock::time_point deadline);

}  // namespace kernvet::report
