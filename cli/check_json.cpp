#include "cli/check_json.h"

#include <nlohmann/json.hpp>

#include "fixtures/io/files.h"

namespace kernvet::cli {

using nlohmann::json;

void write_json(const std::string& path, const std::string& backend, std::uint64_t seed,
                const std::vector<CheckResult>& results) {
  json ops = json::array();
  for (const CheckResult& result : results) {
    json failure;
    if (const auto& finding = result.finding) {
      std::vector<std::string> causes;
      for (const Cause& cause : finding->diagnosis.value_or(Diagnosis()).causes)
        causes.push_back(cause.name);
      failure = {{"case", to_string(finding->replay)},
                 {"message", describe(finding->trial, "")},
                 {"causes", causes}};
    }
    ops.push_back({{"op", result.op->name},
                   {"ok", result.ok() && !result.interrupted},
                   {"passed", result.passed},
                   {"failed", result.finding ? 1 : 0},
                   {"skipped", result.skipped},
                   {"weak", result.weak},
                   {"worst_ratio", result.worst_ratio},
                   {"seconds", result.seconds},
                   {"failure", failure}});
  }
  const json report{{"kernvet", 1}, {"backend", backend}, {"seed", seed}, {"ops", ops}};
  const std::string text = report.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
  io::write_atomically(path, {io::bytes_of(text)});
}

}  // namespace kernvet::cli
