#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "properties/diagnosis/diagnosis.h"
#include "properties/judge/effort.h"
#include "properties/judge/tightest.h"
#include "properties/judge/verdict_text.h"
#include "properties/op/own_op.h"
#include "support/error.h"

namespace kernvet::cli {
namespace {

Exit verify(const std::string& title, const CaseFile& file, const Sampling& sampling) {
  for (const std::string& warning : file.warnings)
    fmt::print(stderr, "kernvet: {}: {}\n", title, warning);
  const Case& contents = file.contents;
  if (contents.stored_outputs().empty()) {
    fmt::print("NOT CHECKED {}: it holds no output of {} ({})\n", title, contents.op->name,
               join(contents.op->schema.outputs()));
    return Exit::nothing_checked;
  }
  try {
    refuse_to_judge_if_too_large(contents, sampling, "--sample");
  } catch (const Unsupported& reason) {
    fmt::print("NOT CHECKED {}: {}\n", title, reason.what());
    return Exit::nothing_checked;
  }
  const Verdict verdict = judge(contents, sampling);
  const Exit status = !verdict.ok()    ? Exit::failed
                      : verdict.weak() ? Exit::nothing_checked
                                       : Exit::passed;
  const std::string_view label = !verdict.ok() ? "FAIL" : verdict.weak() ? "NOT CHECKED" : "PASS";
  fmt::print("{} {} ({})\n{}", label, title, contents.op->name, describe_outputs(verdict, "  "));
  if (!verdict.absent.empty()) {
    fmt::print("  absent, so not judged: {}\n",
               join({verdict.absent.begin(), verdict.absent.end()}));
  }
  if (status == Exit::passed && as_own(*contents.op) != nullptr) {
    std::vector<std::string> passing;
    keep_passing_precisions(contents, sampling, passing);
    fmt::print("  note: {}\n", describe_tightest(passing));
  }
  if (const OutputVerdict* failure = verdict.first_failure()) {
    fmt::print("{}", describe_failure(*failure, "  "));
    fmt::print("{}", describe(diagnose(contents, sampling), "  "));
  }
  return status;
}

}  // namespace

Exit verify_command(const VerifyArguments& arguments) {
  const Sampling sampling = arguments.sample ? kRequestedSample : Sampling();
  const auto is_array = [](const std::string& argument) {
    std::error_code ignored;
    return argument.ends_with(".npy") ||
           (argument.find('=') != std::string::npos && !std::filesystem::exists(argument, ignored));
  };
  if (std::ranges::any_of(arguments.files, is_array))
    return verify("the arrays", read_loose_case(arguments.files, arguments.overrides), sampling);

  Exit status = Exit::passed;
  std::map<Exit, int> counts;
  for (const std::string& path : arguments.files) {
    Exit own = Exit::bad_usage;
    try {
      own = verify(path, read_case(path, arguments.overrides), sampling);
    } catch (const InvalidInput& error) {
      fmt::print(stderr, "kernvet: {}\n", error.what());
    }
    ++counts[own];
    status = worse(status, own);
  }
  if (arguments.files.size() > 1) {
    fmt::print("{} files: {} passed, {} failed, {} not checked, {} bad\n", arguments.files.size(),
               counts[Exit::passed], counts[Exit::failed], counts[Exit::nothing_checked],
               counts[Exit::bad_usage]);
  }
  return status;
}

}  // namespace kernvet::cli
