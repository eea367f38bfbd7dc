#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "properties/diagnosis/mistakes.h"
#include "properties/draw/variants.h"
#include "properties/explain/causes.h"
#include "reference/numerics/number_format.h"
#include "support/error.h"

namespace kernvet {
namespace {

// Reading a wrong address gives errors of at least this many allowances. A smaller error may only
// mean that strided tensors take another path, which rounds more.
constexpr double kWrongAddress = 20;

class Experiments {
 public:
  Experiments(const Finding& finding, Worker& worker, const ShrinkSettings& settings)
      : finding_(finding), shrunk_(finding.replay.back()), worker_(worker), settings_(settings) {}

  // Blames the strides if the same values pass in dense tensors.
  std::optional<Cause> of_strides() const {
    if (shrunk_.strides.empty() || grossness_of(finding_.trial) < kWrongAddress)
      return std::nullopt;
    int in_favour = 0;
    std::vector<Descriptor> cases = reseeded(shrunk_, 2);
    cases.push_back(shrunk_);
    for (const Descriptor& each : cases) {
      if (!passes(run(each, [](CallSettings& call) { call.strides.clear(); }))) return std::nullopt;
      in_favour += run(each, [](CallSettings&) {}).failed() ? 1 : 0;
    }
    if (in_favour < 2) return std::nullopt;
    Names tensors;
    bool far = true, unaligned = true;
    for (const auto& [tensor, layout] : shrunk_.strides) {
      tensors.push_back(tensor);
      far = far && layout.starts_with("far");
      unaligned = unaligned && layout == "unaligned";
    }
    const auto gapped = [](CallSettings& call) {
      for (auto& [tensor, layout] : call.strides) layout = "padded+spaced";
    };
    if (far && passes(run(shrunk_, gapped))) {
      return Cause{"32-bit offset",
                   fmt::format("it follows the strides of {} unless they are huge", join(tensors))};
    }
    return Cause{"strides mishandled",
                 fmt::format("the same values pass if {} is {}; a Python kernel that needs that "
                             "declares strides=False",
                             join(tensors), unaligned ? "aligned" : "dense")};
  }

  // Blames an unwritten output if the wrong element depends on what the outputs held before the
  // call.
  std::optional<Cause> of_old_outputs() const {
    if (finding_.kind() != "non_finite") return std::nullopt;
    const OutputVerdict& wrong = *finding_.trial.verdict.first_failure();
    bool untouched = true;
    for (const std::byte fill : {std::byte{0x3C}, std::byte{0x41}}) {
      const Trial trial = run(shrunk_, [&](CallSettings& call) { call.output_fill = fill; });
      const TensorView output = trial.result[wrong.name];
      if (!output) return std::nullopt;
      const std::byte* element = output.address(wrong.worst.position);
      if (!std::isfinite(reference::read_element(output.dtype, element))) return std::nullopt;
      untouched = untouched && std::count(element, element + size_of(output.dtype), fill) ==
                                   size_of(output.dtype);
    }
    return Cause{"output not overwritten",
                 untouched ? "part of " + wrong.name + " keeps what it held before the call"
                           : wrong.name + " depends on what the outputs held before the call"};
  }

  // Blames the layout if the kernel raises on most cases, and passes them in the other layout.
  std::optional<Cause> of_layout(const OtherCases& others) const {
    constexpr int kEnough = 3;
    constexpr Index kMostCases = 6;
    const std::string other = other_layout_of(shrunk_.options);
    if (other.empty() || finding_.trial.failure == Failure::wrong_values ||
        worker_.info().support_for(*shrunk_.op).takes("layout"))
      return std::nullopt;
    // The other layout is tried only if most cases fail, since it could crash a kernel that is
    // nearly right.
    std::vector<Descriptor> failing{shrunk_};
    for (Index i = 1; i <= kMostCases; ++i) {
      if (tried(worker_, others(i), settings_).failed()) failing.push_back(others(i));
    }
    if (std::ssize(failing) <= kEnough) return std::nullopt;
    int in_favour = 0;
    for (Descriptor& descriptor : failing) {
      descriptor.set("layout", other);
      const Trial trial = run(descriptor, [](CallSettings& call) { call.unlimited = true; });
      if (trial.failed()) return std::nullopt;
      in_favour += trial.verdict.telling() ? 1 : 0;
    }
    if (in_favour < kEnough) return std::nullopt;
    return Cause{kOtherLayout, "it passes when the tensors are " + other, false, "layout=" + other};
  }

 private:
  static bool passes(const Trial& trial) { return !trial.failed() && !trial.skipped; }

  Trial run(const Descriptor& descriptor, const std::function<void(CallSettings&)>& change) const
      try {
    worker_.forget_results();
    return tried_in_time(settings_, [&](Seconds timeout) {
      CallSettings call = settings_for(descriptor, timeout);
      change(call);
      Trial trial = execute(worker_, inputs_for(descriptor, worker_.info()), call);
      trial.sampling = sampling_of(descriptor);
      return trial;
    });
  } catch (const Unsupported& reason) {
    return {.result = Case(*descriptor.op), .skipped = reason.what()};
  }

  const Finding& finding_;
  const Descriptor& shrunk_;
  Worker& worker_;
  const ShrinkSettings& settings_;
};

}  // namespace

std::optional<Cause> cause_by_experiment(const Finding& finding, Worker& worker,
                                         const OtherCases& others, const ShrinkSettings& settings) {
  if (finding.trial.failure == Failure::missing_output ||
      finding.trial.failure == Failure::broken_property || !finding.trial.earlier_cases.empty())
    return std::nullopt;
  if (finding.replay.size() > 1) {
    // Three rounds tell stale state from a race, which would sometimes fail alone or pass after the
    // others.
    for (int round = 0; round < 3; ++round) {
      worker.stop();
      if (tried(worker, finding.replay.back(), settings).failed()) return std::nullopt;
      worker.stop();
      Trial last;
      for (const Descriptor& each : finding.replay) last = tried(worker, each, settings);
      if (!last.failed()) return std::nullopt;
    }
    return Cause{"stale state",
                 "the last call passes in a fresh process, and fails after the others"};
  }
  const Experiments experiments(finding, worker, settings);
  std::optional<Cause> cause = experiments.of_strides();
  if (!cause) cause = experiments.of_old_outputs();
  return cause ? cause : experiments.of_layout(others);
}

}  // namespace kernvet
