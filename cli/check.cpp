#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/junit.h"
#include "cli/shard.h"
#include "cli/text.h"
#include "emulator/runtime/environment.h"
#include "properties/op/own_op.h"

namespace kernvet::cli {
namespace {

class CommandLine : public Caller {
 public:
  explicit CommandLine(const CheckRequest& request) : request_(request) {}

  std::string setting(std::string_view name) const override {
    std::string flag = "--" + std::string(name);
    std::ranges::replace(flag, '_', '-');
    return flag;
  }
  std::string switch_on(std::string_view name) const override { return setting(name); }
  std::string declaration(std::string_view assignment) const override {
    return std::string(assignment);
  }

  std::string replay(const Finding& finding) const override {
    std::vector<std::string> arguments;
    if (const OwnOp* own = as_own(*finding.replay.back().op)) arguments = own->address;
    const auto add = [&](const char* flag, const std::string& value) {
      if (!value.empty()) arguments.insert(arguments.end(), {flag, value});
    };
    add("--backend", request_.backend);
    add("--device", request_.device);
    for (const std::string& line : request_.suppress) add("--suppress", line);
    if (finding.trial.failure == Failure::hang) add("--timeout", timeout_of(request_));
    add("--case", to_string(finding.replay));
    std::string command = program_name() + " check";
    for (const std::string& argument : arguments) command += " " + for_shell(argument);
    return command;
  }

  void print(const std::string& text) override { fmt::print("{}", text); }

 private:
  const CheckRequest& request_;
};

}  // namespace

Exit check_command(CheckArguments arguments) {
  CheckRequest& request = arguments.request;
  const bool may_split = request.shard.empty() && !request.replay;
  if (const Shard shard = may_split ? launcher_shard() : Shard(); shard.count > 1) {
    // Every rank has the same command line, so each takes its own shard and files.
    request.shard = fmt::format("{}/{}", shard.index, shard.count);
    arguments.json = path_for(shard, arguments.json);
    arguments.junit = path_for(shard, arguments.junit);
  }
  request.heat_maps = !arguments.json.empty();
  cuda::ptx::suppress(request.suppress);
  CommandLine caller(request);
  const RunResult result = run_check(request, caller);
  if (!arguments.json.empty()) io::write_versioned_json(arguments.json, result.record);
  if (!arguments.junit.empty()) write_junit(arguments.junit, result.record);
  return result.status;
}

}  // namespace kernvet::cli
