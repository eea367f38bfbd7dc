// How kernels are usually tested: normal values at friendly shapes, dense, with every option still
// drawn, under three common rules. A catch counts only if the rule passes the sound kernel on the
// same case.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "properties/faults/catalogue.h"
#include "properties/run/check.h"

namespace kernvet::faults {

inline constexpr std::array<std::string_view, 3> kUsualRules{"allclose", "nmse", "2x eager"};
using RuleResults = std::array<bool, kUsualRules.size()>;

class UsualPractice {
 public:
  static constexpr Index kCases = 24;

  // Which rules catch the backend's fault in any of the cases.
  RuleResults catches(Worker& faulty, const Op& op, DType dtype);

  // The same rules on the cases of a `check`: the first kCases of them that kernvet fails.
  RuleResults catches_within(Worker& faulty, const Op& op, const CheckSettings& settings);

  // Of the sound kernel, over all the cases so far.
  Index sound_cases() const { return sound_cases_; }
  const std::array<Index, kUsualRules.size()>& false_alarms() const { return false_alarms_; }

 private:
  struct Baseline {
    Case inputs;
    reference::Expectations exact;
    Case eager;
    RuleResults alarms{};
  };
  const std::vector<Baseline>& baselines(const Op& op, DType dtype);
  Baseline baseline_of(const Descriptor& descriptor, DType dtype);
  static void add_catches(const Trial& faulty, const Baseline& baseline, DType dtype,
                          RuleResults& caught);

  Worker sound_{"sound:tensor_core"}, eager_{"sound:eager"};

  std::map<std::pair<const Op*, DType>, std::vector<Baseline>> baselines_;
  Index sound_cases_ = 0;
  std::array<Index, kUsualRules.size()> false_alarms_{};
};

}  // namespace kernvet::faults
