#include "properties/run/record.h"

#include <algorithm>
#include <cmath>

#include "reference/spec/checks.h"
#include "support/interrupt.h"

namespace kernvet {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shard, index, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Reach, judged, unjudged, unused, types, largest,
                                                notes, sampled_cases, sampled_from,
                                                sampled_elements, counts, variants, lacking,
                                                resolution, largest_launched, most_launched)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeatMap, output, shape, descriptor, cells)

void to_json(json& to, const FailureResult& failure) {
  to = {{"case", failure.descriptor},
        {"message", failure.message},
        {"diagnosis", failure.diagnosis},
        {"causes", failure.causes},
        {"heat_map", failure.heat_map}};
  if (failure.kind.empty()) return;  // it was read from a file that lacks these
  to["kind"] = failure.kind;
  to["passes_with"] = failure.passes_with;
}
void from_json(const json& from, FailureResult& failure) {
  failure = {from.at("case"),
             from.at("message"),
             from.value("diagnosis", ""),
             from.at("causes"),
             from.value("heat_map", json()).get<std::optional<HeatMap>>(),
             from.value("kind", ""),
             from.value("passes_with", std::vector<std::string>())};
}

void to_json(json& to, const OpResult& op) {
  to = {{"backend", op.backend},
        {"op", op.op},
        {"ok", op.ok},
        {"interrupted", op.interrupted},
        {"passed", op.passed},
        {"failed", op.failures().size()},
        {"skipped", op.skipped},
        {"weak", op.weak},
        {"worst_ratio", op.worst_ratio},
        {"seconds", op.seconds},
        {"failure", op.failure},
        {"replaced", op.replaced},
        {"left_out", op.left_out},
        {"refused", op.refused},
        {"further_failures", op.further_failures}};
  to.update(json(op.reach));
}
void from_json(const json& from, OpResult& op) {
  op = {from.value("backend", ""),
        from.at("op"),
        from.at("ok"),
        from.value("interrupted", false),
        from.at("passed"),
        from.at("skipped"),
        from.at("weak"),
        from.at("worst_ratio"),
        from.at("seconds"),
        from.at("failure").get<std::optional<FailureResult>>(),
        from.value("replaced", Index{0}),
        from.value("left_out", Index{0}),
        from.value("refused", std::vector<std::string>()),
        from.get<Reach>(),
        from.value("further_failures", std::vector<FailureResult>())};
}

void to_json(json& to, const CheckRun& run) {
  to = {{"backend", run.backend},         {"seed", run.seed},
        {"settings", run.settings},       {"shard", run.shard},
        {"interrupted", run.interrupted}, {"ops", run.ops}};
}

CheckRun read_check_run(const std::string& path) {
  return io::read_versioned_json(path, "a result of check --json", [](const json& from) {
    CheckRun run{from.at("backend"),
                 from.at("seed"),
                 from.value("settings", ""),
                 from.value("shard", Shard()),
                 from.value("interrupted", false),
                 from.at("ops")};
    if (run.shard.index < 0 || run.shard.index >= run.shard.count || run.shard.count > Shard::kMost)
      reject("it claims to be shard {} of {}", run.shard.index, run.shard.count);
    return run;
  });
}

std::optional<HeatMap> HeatMap::of(const Trial& failed, const std::string& descriptor) try {
  constexpr Index kMostRows = 48, kMostColumns = 64;
  const OutputVerdict* wrong = failed.verdict.first_failure();
  if (wrong == nullptr) return std::nullopt;
  const TensorView got = failed.result[wrong->name];

  const Index width = got.rank() == 0 ? 1 : got.shape[-1], height = got.elements() / width;
  const Index rows = std::min(height, kMostRows), columns = std::min(width, kMostColumns);
  HeatMap map{wrong->name, to_string(got.shape), descriptor,
              std::vector(rows, std::vector<double>(columns))};
  for_each_evidence(
      failed.result, precision_of(failed.result), failed.sampling, [&](const Evidence& evidence) {
        if (evidence.piece.output != wrong->name) return;
        const std::vector<double> ratios = ratios_of(evidence.got, evidence.piece.expected);
        for (Index i = 0; i < std::ssize(ratios); ++i) {
          const Index at = evidence.piece.offset_of(i);
          double& cell = map.cells[at / width * rows / height][at % width * columns / width];
          cell = std::max(cell, std::ceil(std::min(ratios[i], 1e30) * 100) / 100);
        }
      });
  return map;
} catch (const Interrupted&) {
  return std::nullopt;
}

OpResult OpResult::of(const std::string& backend, const CheckResult& result, bool heat_maps) {
  OpResult op{backend,
              std::string(result.op->name),
              result.ok() && !result.interrupted,
              result.interrupted,
              result.passed,
              result.skipped,
              result.weak,
              result.worst_ratio,
              result.seconds,
              std::nullopt,
              result.replaced,
              result.left_out,
              result.refused,
              result.reach};
  for (const Finding& finding : result.findings) {
    FailureResult failure{.descriptor = to_string(finding.replay),
                          .message = describe(finding.trial, ""),
                          .causes = finding.cause_names(),
                          .kind = std::string(finding.kind())};
    // The heat map is from before shrinking, where there are enough errors to show a pattern.
    if (heat_maps && finding.time_left > Seconds(0) && !kernvet::interrupted())
      failure.heat_map = HeatMap::of(finding.first_trial, to_string(finding.first_case));
    if (finding.diagnosis) {
      failure.diagnosis = describe(*finding.diagnosis, "");
      for (const Remedy& remedy : finding.diagnosis->remedies)
        failure.passes_with.push_back(remedy.word);
    }
    (op.failure ? op.further_failures.emplace_back() : op.failure.emplace()) = failure;
  }
  return op;
}

std::vector<FailureResult> OpResult::failures() const {
  std::vector<FailureResult> all = further_failures;
  if (failure) all.insert(all.begin(), *failure);
  return all;
}

}  // namespace kernvet
