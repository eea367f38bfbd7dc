#include "properties/run/run.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <utility>

#include "properties/draw/narrow.h"
#include "properties/judge/verdict_text.h"
#include "properties/op/values.h"
#include "properties/registry/case_file.h"
#include "properties/run/own_ops.h"
#include "properties/run/text.h"
#include "reference/spec/checks.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

// Two kernels may have the same name and fail on the same case, so their outputs are hashed too.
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

// All that decides a run's cases, apart from its seed and shard. Shards must agree on it.
std::string settings_text(const CheckRequest& request) {
  std::string text = "check";
  const auto add = [&](std::string_view flag, const std::vector<std::string>& values) {
    for (const std::string& value : values)
      text += value.empty() ? "" : fmt::format(" {}{}", flag, value);
  };
  add("", request.ops);
  add("--cases ", {request.cases ? std::to_string(*request.cases) : ""});
  add("--budget ", {request.budget});
  add("--dtype ", request.dtypes);
  add("--option ", request.options);
  add("--device ", {request.device});
  add("--model ", {request.model});
  add("--case ", {request.replay.value_or("")});
  add("", {request.large ? "--large" : ""});
  add("", {request.keep_going ? "--keep-going" : ""});
  add("", {request.small ? "--small" : ""});
  return text;
}

class Run {
 public:
  Run(const CheckRequest& request, Caller& caller)
      : request_(request),
        caller_(caller),
        named_(parse_ops(request.ops)),
        worker_(request.backend, caller.kernel_socket) {}

  RunResult result() {
    request_.replay ? replay() : search();
    if (interrupted()) result_.status = worse(result_.status, Exit::interrupted);
    result_.record.backend = request_.backend;
    result_.record.seed = settings_.seed;
    result_.record.settings = settings_text(request_);
    result_.record.shard = settings_.shard;
    result_.record.interrupted = interrupted();
    return result_;
  }

 private:
  void replay() {
    Replay calls = parse_descriptors(*request_.replay);
    std::vector<const Op*> ops;
    for (Descriptor& descriptor : calls) {
      if (!named_.empty() && std::ranges::count(named_, descriptor.op) == 0) {
        reject("{} is a case of {}, which is not among the ops named", caller_.setting("case"),
               descriptor.op->name);
      }
      for (const std::string& assignment : request_.options) {
        const auto [name, value] = split_assignment(assignment);
        descriptor.set_text(name, value);
      }
      ops.push_back(descriptor.op);
    }
    settings_ = settings_of(request_, ops, caller_);
    std::string outputs;
    const auto list = [&](const Descriptor&, const Trial& trial, const CheckResult&) {
      outputs = trial.failed() ? "" : describe_outputs(trial.verdict, "  ");
    };
    const Clock::time_point start = Clock::now();
    const auto failed = [&](const CheckResult& result) { announce(result, start); };
    report(check_replay(worker_, calls, settings_, {list, failed}));
    caller_.print(outputs);
  }

  void search() {
    settings_ = settings_of(request_, named_.empty() ? all_ops() : named_, caller_);
    std::vector<const Op*> ops = named_;
    if (named_.empty()) {
      ops = all_ops();
      std::erase_if(ops, [&](const Op* op) {
        return !has_kernel(*op) || worker_.info().support_for(*op).only_when_named;
      });
    }
    if (ops.empty()) throw Unsupported("the backend has no op that takes these types");
    caller_.print(fmt::format("backend {} ({}), seed {}{}\n", worker_.info().name,
                              worker_.info().summary, settings_.seed,
                              request_.shard.empty() ? "" : ", shard " + request_.shard));
    for (const Op* op : ops) caller_.print(warning_if_slow(*op));
    const Model model = Model::read(request_.model, request_.options);
    for (const std::string& line : model.account) caller_.print(line + "\n");
    for (const auto& [op, reason] : model.too_large) {
      if (named_.empty() && std::erase(ops, &op_named(op)) > 0)
        caller_.print(fmt::format("left out {}: {}\n", op, reason));
    }
    const Clock::time_point start = Clock::now();
    for (std::size_t i = 0; i < ops.size() && !interrupted(); ++i) {
      const Seconds left = settings_.budget - (Clock::now() - start);
      search(*ops[i], model, left / static_cast<double>(ops.size() - i));
    }
  }

  void search(const Op& op, const Model& model, Seconds budget) {
    if (!has_kernel(op))
      return leave_unchecked(op, "the backend has no kernel for it in these types");
    if (const auto gap = model.incomplete.find(op.name); gap != model.incomplete.end())
      return leave_unchecked(op, gap->second);
    CheckSettings settings = settings_;
    settings.budget = budget;
    settings.limits = sized_as(model, op, settings.limits);
    const Limits of_kernel = narrowed(settings.limits, op, worker_.info());
    caller_.print(describe_unfollowed(op, settings.limits, of_kernel));
    if (!request_.cases && request_.budget.empty()) settings.cases = default_cases(op, of_kernel);
    settings.has_hollow_cases = !request_.cases && !request_.small && settings.shard.index == 0;
    const CheckResult result = check_with_progress(op, settings);
    report(result);
    if (result.ok())
      caller_.print(describe_coverage(result, of_kernel, request_.coverage, caller_));
  }

  bool has_kernel(const Op& op) const {
    return std::ranges::count(worker_.info().ops, op.name) > 0 && can_draw(op, settings_.limits);
  }

  CheckResult check_with_progress(const Op& op, const CheckSettings& settings) {
    ProgressLine line = caller_.progress_line();
    const bool endless = settings.cases == std::numeric_limits<Index>::max();
    const std::string total = endless ? ""
                                      : fmt::format("/{}", (settings.cases - settings.shard.index +
                                                            settings.shard.count - 1) /
                                                               settings.shard.count);
    const auto judged = [&](const Descriptor&, const Trial&, const CheckResult& result) {
      line.update(fmt::format("{}: {}{} cases, largest error/allowance {:.3g}", op.name,
                              result.cases(), total, result.worst_ratio));
    };
    const Clock::time_point start = Clock::now();
    bool has_failed = false;
    const auto failed = [&](const CheckResult& result) {
      line.clear();
      if (!std::exchange(has_failed, true)) announce(result, start);
      line.show(fmt::format("{}: a case failed; shrinking it", op.name));
    };
    return check(worker_, op, settings, {judged, failed});
  }

  void announce(const CheckResult& result, Clock::time_point start) {
    caller_.print_failure(describe_first_failure(result, Seconds(Clock::now() - start).count()));
  }

  void leave_unchecked(const Op& op, const std::string& reason) {
    caller_.print(fmt::format("NOT CHECKED {}: {}\n", op.name, reason));
    record({&op});
  }

  void report(const CheckResult& result) {
    caller_.print(describe_result(result, request_.keep_going));
    if (request_.counts && result.findings.empty()) caller_.print(describe_counts(result));
    int number = 0;
    for (const Finding& finding : result.findings) {
      if (request_.keep_going) {
        caller_.print(fmt::format(" fault {} ({}), in case {}\n", ++number, finding.kind(),
                                  finding.index + 1));
      }
      caller_.print(describe_finding(finding, request_, caller_));
      if (!request_.no_save && !finding.trial.is_hollow) caller_.print(save(finding));
    }
    record(result);
  }

  void record(const CheckResult& result) {
    const Exit status = !result.findings.empty() ? Exit::failed
                        : result.interrupted     ? Exit::interrupted
                        : result.ok()            ? Exit::passed
                                                 : Exit::nothing_checked;
    result_.status = worse(result_.status, status);
    result_.record.ops.push_back(OpResult::of(request_.backend, result, request_.heat_maps));
  }

  // Returns the line that says where the case went.
  std::string save(const Finding& finding) const try {
    const std::filesystem::path path =
        std::filesystem::path(request_.save_dir) /
        fmt::format("{}-{:08x}.safetensors", finding.trial.result.op->name,
                    fingerprint_of(finding, request_.backend + worker_.info().name) >> 32);
    std::error_code ignored;  // writing says what is wrong
    std::filesystem::create_directories(request_.save_dir, ignored);
    write_case(
        path, finding.trial.result,
        {.metadata = {{"descriptor", to_string(finding.replay)}, {"backend", request_.backend}}});
    return fmt::format("  saved:  {}\n", path.string());
  } catch (const InvalidInput& error) {  // the verdict stands without the file
    return fmt::format("  not saved: {}\n", error.what());
  }

  const CheckRequest& request_;
  Caller& caller_;
  std::vector<const Op*> named_;
  Worker worker_;
  CheckSettings settings_;
  RunResult result_;
};

}  // namespace

Exit worse(Exit a, Exit b) {
  constexpr std::array kOrder{Exit::passed, Exit::nothing_checked, Exit::interrupted, Exit::failed,
                              Exit::bad_usage};
  return std::ranges::find(kOrder, a) > std::ranges::find(kOrder, b) ? a : b;
}

std::pair<Exit, std::string> current_complaint() try { throw; } catch (const Unsupported& reason) {
  return {Exit::nothing_checked, reason.what()};
} catch (const Interrupted&) {
  return {Exit::interrupted, "interrupted"};
} catch (const std::bad_alloc&) {
  return {Exit::bad_usage, "out of memory: the case is too large for this machine"};
} catch (const std::exception& error) {
  return {Exit::bad_usage, error.what()};
}

RunResult run_check(CheckRequest request, Caller& caller) {
  pass_device_to_workers(request.device, {request.backend});
  std::vector<std::string> sizes = request.options;
  sizes.insert(sizes.begin(), request.replay.value_or(""));
  const OwnOps own_ops(
      {places_of(request.ops), sizes, request.workloads, request.model, caller.reference_socket});
  catch_interrupts();
  return Run(request, caller).result();
}

}  // namespace kernvet
