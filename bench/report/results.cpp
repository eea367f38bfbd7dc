#include "bench/report/results.h"

#include <algorithm>

namespace kernvet::report {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AccuracyRow, backend, op, output, dtype, ratio, ulps, rms, bias,
                                   rms_by_case)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fp8Row, format, scaling, values, operand_loss, product_loss,
                                   kernel_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SpeedRow, backend, op, dtype, descriptor, series, length, flops,
                                   bytes, rms, seconds, share_of_peak, untimed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, cpu, simd, system, compiler, threads, peak_flops,
                                   copy_bandwidth)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Comparison, compared, losses, notes)

void to_json(json& to, const Report& r) {
  constexpr const char* kOutcomes[] = {"passed", "failed", "incomplete"};
  to = {{"verdict", kOutcomes[static_cast<int>(outcome_of(r))]},
        {"version", r.version},
        {"command", r.command},
        {"date", r.date},
        {"seed", r.seed},
        {"machine", r.machine},
        {"backends", json::array()},
        {"checks", r.checks},
        {"accuracy", r.accuracy},
        {"fp8", r.fp8},
        {"speed", r.speed},
        {"gaps", r.gaps},
        {"notes", r.notes},
        {"comparison", r.comparison}};
  for (const auto& [name, summary] : r.backends)
    to["backends"].push_back({{"name", name}, {"summary", summary}});
}

Report read_report(const std::string& path) {
  return io::read_versioned_json(path, "a report.json", [](const json& from) {
    Report report{from.at("version"),
                  from.at("command"),
                  from.at("date"),
                  from.at("seed"),
                  from.at("machine"),
                  {},
                  from.at("checks"),
                  from.at("accuracy"),
                  from.at("fp8"),
                  from.at("speed"),
                  from.at("gaps"),
                  from.at("notes"),
                  from.at("comparison").get<std::optional<Comparison>>()};
    for (const json& backend : from.at("backends"))
      report.backends.emplace_back(backend.at("name"), backend.at("summary"));
    return report;
  });
}

Outcome outcome_of(const Report& report) {
  const auto& comparison = report.comparison;
  if (std::ranges::any_of(report.checks,
                          [](const OpResult& op) { return op.failure.has_value(); }) ||
      (comparison && !comparison->losses.empty())) {
    return Outcome::failed;
  }
  const bool whole = report.gaps.empty() && !report.checks.empty() &&
                     std::ranges::all_of(report.checks, &OpResult::ok);
  return whole && (!comparison || comparison->compared > 0) ? Outcome::passed : Outcome::incomplete;
}

}  // namespace kernvet::report
