#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "properties/search/trial.h"
#include "reference/spec/error.h"

namespace kernvet::cli {

Exit run_command(const RunArguments& arguments) {
  const Seconds timeout = parse_duration("--timeout", arguments.timeout);
  const CaseFile file = read_case(arguments.file, arguments.overrides);
  for (const std::string& warning : file.warnings) {
    fmt::print(stderr, "kernvet: {}: {}\n", arguments.file, warning);
  }
  const Case& given = file.contents;
  Worker worker(arguments.backend);
  Trial trial = execute(worker, given.inputs_only(),
                        {.timeout = timeout,
                         .extras = arguments.extras ? given.op->outputs : given.stored_outputs()});
  if (trial.skipped) {
    throw Unsupported(
        fmt::format("backend {} cannot run this case: {}", arguments.backend, *trial.skipped));
  }
  if (trial.failed()) {
    fmt::print("FAIL {}\n{}", arguments.file, describe(trial, "  "));
    return Exit::failed;
  }
  trial.result.options = given.options;
  io::TensorFile others = file.others;
  others.metadata["backend"] = arguments.backend;
  write_case(arguments.output, trial.result, others);
  fmt::print("wrote {}: {} from backend {}\n", arguments.output,
             join(trial.result.stored_outputs()), arguments.backend);
  return Exit::passed;
}

}  // namespace kernvet::cli
