#include <algorithm>
#include <filesystem>
#include <limits>

#include "cli/check_json.h"
#include "cli/check_text.h"
#include "cli/commands.h"
#include "cli/own_ops.h"
#include "cli/shard.h"
#include "cli/text.h"
#include "properties/draw/narrow.h"
#include "properties/judge/verdict_text.h"
#include "properties/op/values.h"
#include "properties/run/check.h"
#include "properties/trial/crew.h"
#include "properties/worker/interrupt.h"
#include "reference/spec/checks.h"

namespace kernvet::cli {
namespace {

std::pair<std::string, std::string> split_assignment(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    reject("--option is {}, expected KEY=VALUE, such as causal=true", in_quotes(assignment));
  }
  return {assignment.substr(0, equals), assignment.substr(equals + 1)};
}

// A pin applies to the ops that know its name, and there must be one.
void add_pin(const std::string& assignment, const std::vector<const Op*>& ops, Limits& limits) {
  const auto [name, value] = split_assignment(assignment);
  Names known;
  for (const Op* op : ops) {
    Descriptor descriptor(*op);
    for (const Options* group : {&descriptor.fields, &descriptor.options}) {
      if (group->knows(name)) check_pin(*op, name, value);
      for (const std::string_view each : group->names()) {
        if (!contains(known, each)) known.push_back(each);
      }
    }
  }
  if (!contains(known, name)) reject_unknown("size or option", name, known);
  limits.pinned[name].push_back(value);
}

CheckSettings settings_of(const CheckArguments& arguments, const std::vector<const Op*>& ops) {
  CheckSettings settings{
      // Shards cannot agree on a random seed.
      .seed = parse_seed(arguments.seed.empty() && !arguments.shard.empty() ? "0" : arguments.seed),
      .timeout = parse_duration("--timeout", timeout_of(arguments)),
      .shrink_budget = parse_duration("--shrink-budget", arguments.shrink_budget)};
  settings.keep_going = arguments.keep_going;
  settings.jobs = arguments.jobs;
  if (settings.jobs < 1 || settings.jobs > Crew::kMost)
    reject("--jobs is {}, expected 1 to {}", settings.jobs, Crew::kMost);
  settings.limits.large = arguments.large;
  settings.limits.small = arguments.small;
  if (!arguments.shard.empty()) settings.shard = parse_shard(arguments.shard);

  if (!arguments.budget.empty()) {
    settings.budget = parse_duration("--budget", arguments.budget);
    settings.cases = std::numeric_limits<Index>::max();
  }
  settings.cases = arguments.cases.value_or(settings.cases);
  if (settings.cases < 0)
    reject("{} is {}, expected 0 or more", setting("--cases"), settings.cases);
  if (settings.timeout <= Seconds(0)) reject("{} must be more than 0", setting("--timeout"));
  if (settings.keep_going && settings.shrink_budget <= Seconds(0))
    reject("{} must shrink each failure, so {} must be more than 0", setting("--keep-going"),
           setting("--shrink-budget"));
  settings.limits.dtypes = parse_dtypes(arguments.dtypes);
  for (const std::string& assignment : arguments.options) add_pin(assignment, ops, settings.limits);
  return settings;
}

// Two kernels may share a name and a case, so what they wrote is in the file's name too.
std::uint64_t fingerprint_of(const Finding& finding, const std::string& backend) {
  std::uint64_t hash =
      Stream(0, backend + to_string(finding.replay) + finding.trial.problem).bits(0);
  const Case& result = finding.trial.result;
  for (const std::string_view name : result.stored_outputs()) {
    const TensorView output = result[name];
    hash = Stream(hash, {static_cast<const char*>(output.data),
                         static_cast<std::size_t>(output.elements() * size_of(output.dtype))})
               .bits(0);
  }
  return hash;
}

void save(const Finding& finding, const CheckArguments& arguments, const BackendInfo& backend) {
  const std::string replay = to_string(finding.replay);
  const std::filesystem::path path =
      std::filesystem::path(arguments.save_dir) /
      fmt::format("{}-{:08x}.safetensors", finding.trial.result.op->name,
                  fingerprint_of(finding, arguments.backend + backend.name) >> 32);
  std::error_code ignored;  // writing says what is wrong
  std::filesystem::create_directories(arguments.save_dir, ignored);
  try {
    write_case(path, finding.trial.result,
               {.metadata = {{"descriptor", replay}, {"backend", arguments.backend}}});
    fmt::print("  saved:  {}\n", path.string());
  } catch (const InvalidInput& error) {  // the verdict stands without the file
    fmt::print("  not saved: {}\n", error.what());
  }
}

Exit print_result(const CheckResult& result, const CheckArguments& arguments,
                  const BackendInfo& backend) {
  fmt::print("{}", describe_result(result, arguments.keep_going));
  if (arguments.counts && result.findings.empty()) fmt::print("{}", describe_counts(result));
  int number = 0;
  for (const Finding& finding : result.findings) {
    if (arguments.keep_going)
      fmt::print(" fault {} ({}), in case {}\n", ++number, finding.kind(), finding.index + 1);
    fmt::print("{}", describe_finding(finding, arguments));
    if (!arguments.no_save) save(finding, arguments, backend);
  }
  if (!result.findings.empty()) return Exit::failed;
  if (result.interrupted) return Exit::interrupted;
  return result.ok() ? Exit::passed : Exit::nothing_checked;
}

void write_files(const CheckArguments& arguments, const CheckSettings& settings,
                 const std::vector<CheckResult>& results) {
  if (arguments.json.empty() && arguments.junit.empty()) return;
  report::CheckRun run{arguments.backend, settings.seed, "check", settings.shard, interrupted()};
  const auto add = [&](std::string_view flag, const std::vector<std::string>& values) {
    for (const std::string& value : values)
      run.settings += value.empty() ? "" : fmt::format(" {}{}", flag, value);
  };
  add("", arguments.ops);
  add("--cases ", {arguments.cases ? std::to_string(*arguments.cases) : ""});
  add("--budget ", {arguments.budget});
  add("--dtype ", arguments.dtypes);
  add("--option ", arguments.options);
  add("--device ", {arguments.device});
  add("--model ", {arguments.model});
  add("--case ", {arguments.replay.value_or("")});
  add("", {arguments.large ? "--large" : ""});
  add("", {arguments.keep_going ? "--keep-going" : ""});
  add("", {arguments.small ? "--small" : ""});
  for (const CheckResult& result : results)
    run.ops.push_back(report::OpResult::of(arguments.backend, result));
  if (!arguments.json.empty()) write_json(arguments.json, run);
  if (!arguments.junit.empty()) write_junit(arguments.junit, run);
}

Exit replay_command(const CheckArguments& arguments, const std::vector<const Op*>& named,
                    Worker& worker) {
  Replay replay = parse_descriptors(arguments.replay.value_or(""));
  std::vector<const Op*> ops;
  for (Descriptor& descriptor : replay) {
    if (!named.empty() && std::ranges::count(named, descriptor.op) == 0) {
      reject("{} is a case of {}, which is not among the ops named", setting("--case"),
             descriptor.op->name);
    }
    for (const std::string& assignment : arguments.options) {
      const auto [name, value] = split_assignment(assignment);
      descriptor.set_text(name, value);
    }
    ops.push_back(descriptor.op);
  }
  const CheckSettings settings = settings_of(arguments, ops);
  std::string outputs;
  const auto list = [&](const Descriptor&, const Trial& trial, const CheckResult&) {
    outputs = trial.failed() ? "" : describe_outputs(trial.verdict, "  ");
  };
  const CheckResult result = check_replay(worker, replay, settings, {list});
  const Exit status = print_result(result, arguments, worker.info());
  fmt::print("{}", outputs);
  write_files(arguments, settings, {result});
  return status;
}

CheckResult check_with_progress(Worker& worker, const Op& op, const CheckSettings& settings) {
  ProgressLine line;
  const bool endless = settings.cases == std::numeric_limits<Index>::max();
  const std::string total =
      endless
          ? ""
          : fmt::format("/{}", (settings.cases - settings.shard.index + settings.shard.count - 1) /
                                   settings.shard.count);
  const auto judged = [&](const Descriptor&, const Trial&, const CheckResult& result) {
    line.update(fmt::format("{}: {}{} cases, largest error/allowance {:.3g}", op.name,
                            result.cases(), total, result.worst_ratio));
  };
  const auto shrinking = [&] {
    line.show(fmt::format("{}: a case failed; shrinking it", op.name));
  };
  return check(worker, op, settings, {judged, shrinking});
}

Exit search_command(const CheckArguments& arguments, std::vector<const Op*> ops, Worker& worker) {
  const bool named = !ops.empty();
  CheckSettings settings = settings_of(arguments, named ? ops : all_ops());
  const auto lacks = [&](const Op* op) {
    return std::ranges::count(worker.info().ops, op->name) == 0 || !can_draw(*op, settings.limits);
  };
  if (!named) {
    ops = all_ops();
    std::erase_if(ops, [&](const Op* op) {
      return lacks(op) || worker.info().support_for(*op).only_when_named;
    });
  }
  if (ops.empty()) throw Unsupported("the backend has no op that takes these types");
  fmt::print("backend {} ({}), seed {}{}\n", worker.info().name, worker.info().summary,
             settings.seed, arguments.shard.empty() ? "" : ", shard " + arguments.shard);
  for (const Op* op : ops) fmt::print("{}", warning_if_slow(*op));
  const Model model = Model::read(arguments.model, arguments.options);
  for (const std::string& line : model.account) fmt::print("{}\n", line);
  for (const auto& [op, reason] : model.too_large) {
    if (!named && std::erase(ops, &op_named(op)) > 0) fmt::print("left out {}: {}\n", op, reason);
  }

  Exit status = Exit::passed;
  const Clock::time_point start = Clock::now();
  const Seconds budget = settings.budget;
  const Limits limits = settings.limits;
  std::vector<CheckResult> results;
  for (std::size_t i = 0; i < ops.size() && !interrupted(); ++i) {
    const auto incomplete = model.incomplete.find(ops[i]->name);
    if (lacks(ops[i]) || incomplete != model.incomplete.end()) {
      fmt::print(
          "NOT CHECKED {}: {}\n", ops[i]->name,
          lacks(ops[i]) ? "the backend has no kernel for it in these types" : incomplete->second);
      status = worse(status, Exit::nothing_checked);
      results.push_back({ops[i]});
      continue;
    }
    settings.budget = (budget - (Clock::now() - start)) / static_cast<double>(ops.size() - i);
    settings.limits = sized_as(model, *ops[i], limits);
    const Limits own_limits = narrowed(settings.limits, *ops[i], worker.info());
    fmt::print("{}", describe_unfollowed(*ops[i], settings.limits, own_limits));
    if (!arguments.cases && arguments.budget.empty())
      settings.cases = default_cases(*ops[i], own_limits);
    const CheckResult& result =
        results.emplace_back(check_with_progress(worker, *ops[i], settings));
    status = worse(status, print_result(result, arguments, worker.info()));
    if (result.ok()) fmt::print("{}", describe_coverage(result, own_limits, arguments.coverage));
  }
  write_files(arguments, settings, results);
  return interrupted() ? worse(status, Exit::interrupted) : status;
}

}  // namespace

Exit check_command(const CheckArguments& given) {
  CheckArguments arguments = given;
  const std::vector<const Op*> ops = parse_ops(arguments.ops);
  const bool may_split = arguments.shard.empty() && !arguments.replay && arguments.caller < 0;
  if (const Shard shard = may_split ? launcher_shard() : Shard(); shard.count > 1) {
    // Every rank has the same command line.
    arguments.shard = fmt::format("{}/{}", shard.index, shard.count);
    arguments.json = path_for(shard, arguments.json);
    arguments.junit = path_for(shard, arguments.junit);
  }
  catch_interrupts();
  Worker worker(arguments.backend, arguments.caller);
  try {
    return arguments.replay ? replay_command(arguments, ops, worker)
                            : search_command(arguments, ops, worker);
  } catch (const CallerLost&) {
    fmt::print(stderr,
               "kernvet: the Python process ended during this case:\n  {}\n"
               "  To survive the crash and shrink it: {} check {} --backend {}\n"
               "  (@kernvet.declare gives the function its settings there)\n",
               worker.in_flight, program_name(),
               as_own(*ops.at(0)) != nullptr ? address_of(*ops[0]).substr(1) : arguments.ops[0],
               for_shell(arguments.backend));
    return Exit::failed;
  }
}

}  // namespace kernvet::cli
