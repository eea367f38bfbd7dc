#include <fmt/core.h>

#include "cli/commands.h"
#include "properties/trial/trial.h"
#include "support/duration.h"
#include "support/error.h"

namespace kernvet::cli {

namespace {

// The case's own, and whatever the backend declares that `verify` must allow for.
Options options_to_store(Options options, const BackendInfo& backend) {
  Options declared(options.specs());
  declared.merge_json(backend.declared_options);
  for (const char* name : {"precision", "conventions"}) {
    for (const std::string_view word : split(declared.word(name), "+")) {
      if (options.has_word(name, word) || contains({"default", "f32", "f64_angles"}, word))
        continue;
      options.set(name, join(split(options.word(name) + "+" + std::string(word), "+"), "+"));
    }
  }
  return options;
}

// A saved failure may need more than its inputs, and would then seem to be mended.
void warn_of_unrepeated_settings(const RunArguments& arguments, const io::TensorFile& others) {
  const auto descriptor = others.metadata.find("descriptor");
  if (descriptor == others.metadata.end()) return;
  for (const char* sign : {" strides.", " requires_grad=", " relation=", ";"}) {
    if (descriptor->second.find(sign) == std::string::npos) continue;
    return fmt::print(
        stderr,
        "kernvet: {}: run makes one plain call on contiguous tensors, unlike the case "
        "that this file was saved from. To repeat that case, use its replay line.\n",
        arguments.file);
  }
}

}  // namespace

Exit run_command(const RunArguments& arguments) {
  const Seconds timeout = duration_in("--timeout", arguments.timeout);
  const CaseFile file = read_case(arguments.file, arguments.overrides);
  for (const std::string& warning : file.warnings) {
    fmt::print(stderr, "kernvet: {}: {}\n", arguments.file, warning);
  }
  warn_of_unrepeated_settings(arguments, file.others);
  const Case& given = file.contents;
  Worker worker(arguments.backend);
  Trial trial =
      execute(worker, given.inputs_only(),
              {.timeout = timeout,
               .extras = arguments.extras ? given.op->schema.outputs() : given.stored_outputs()});
  if (trial.skipped) {
    throw Unsupported(
        fmt::format("backend {} cannot run this case: {}", arguments.backend, *trial.skipped));
  }
  if (trial.failed()) {
    fmt::print("FAIL {}\n{}", arguments.file, describe(trial, "  "));
    return Exit::failed;
  }
  trial.result.options = options_to_store(given.options, worker.info());
  io::TensorFile others = file.others;
  others.metadata["backend"] = arguments.backend;
  write_case(arguments.output, trial.result, others);
  for (const auto& [name, tensor] : others.foreign) {
    if (tensor.type.empty())
      fmt::print(stderr, "kernvet: {}: tensor {} is left out, as safetensors has no type for it\n",
                 arguments.output, in_quotes(name));
  }
  fmt::print("wrote {}: {} from backend {}\n", arguments.output,
             join(trial.result.stored_outputs()), arguments.backend);
  return Exit::passed;
}

}  // namespace kernvet::cli
