#include "properties/run/request.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <random>

#include "properties/trial/crew.h"
#include "reference/spec/checks.h"
#include "support/duration.h"

namespace kernvet {
namespace {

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

}  // namespace

std::string timeout_of(const CheckRequest& request) {
  return !request.timeout.empty() ? request.timeout : request.large ? "20m" : "60s";
}

CheckSettings settings_of(const CheckRequest& request, const std::vector<const Op*>& ops,
                          const Caller& caller) {
  CheckSettings settings{
      // Shards cannot agree on a random seed.
      .seed = parse_seed(caller.setting("seed"),
                         request.seed.empty() && !request.shard.empty() ? "0" : request.seed),
      .timeout = duration_in(caller.setting("timeout"), timeout_of(request)),
      .shrink_budget = duration_in(caller.setting("shrink_budget"), request.shrink_budget)};
  settings.keep_going = request.keep_going;
  settings.jobs = request.jobs;
  if (settings.jobs < 1 || settings.jobs > Crew::kMost)
    reject("{} is {}, expected 1 to {}", caller.setting("jobs"), settings.jobs, Crew::kMost);
  if (request.large && request.small)
    reject("{} and {} exclude each other", caller.setting("small"), caller.setting("large"));
  settings.limits.large = request.large;
  settings.limits.small = request.small;
  if (!request.shard.empty()) settings.shard = parse_shard(request.shard);

  if (!request.budget.empty()) {
    settings.budget = duration_in(caller.setting("budget"), request.budget);
    settings.cases = std::numeric_limits<Index>::max();
  }
  settings.cases = request.cases.value_or(settings.cases);
  if (settings.cases < 0)
    reject("{} is {}, expected 0 or more", caller.setting("cases"), settings.cases);
  if (settings.timeout <= Seconds(0)) reject("{} must be more than 0", caller.setting("timeout"));
  if (settings.keep_going && settings.shrink_budget <= Seconds(0))
    reject("{} must shrink each failure, so {} must be more than 0", caller.setting("keep_going"),
           caller.setting("shrink_budget"));
  settings.limits.dtypes = parse_dtypes(request.dtypes);
  for (const std::string& assignment : request.options) add_pin(assignment, ops, settings.limits);
  return settings;
}

std::pair<std::string, std::string> split_assignment(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    reject("--option is {}, expected KEY=VALUE, such as causal=true", in_quotes(assignment));
  }
  return {assignment.substr(0, equals), assignment.substr(equals + 1)};
}

std::uint64_t parse_seed(std::string_view setting, std::string_view text) {
  if (text.empty()) return std::random_device()() % 1'000'000'000;
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size()) {
    reject("{} is {}, expected an integer from 0 to 2^64 - 1", setting, in_quotes(text));
  }
  return seed;
}

std::vector<const Op*> parse_ops(const std::vector<std::string>& names) {
  std::vector<const Op*> ops;
  for (const std::string& name : names) {
    if (std::ranges::count(ops, &op_named(name)) == 0) ops.push_back(&op_named(name));
  }
  return ops;
}

std::vector<DType> parse_dtypes(const std::vector<std::string>& names) {
  std::vector<DType> dtypes;
  for (const std::string& name : names) {
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype || !(is_float(*dtype) || is_code(*dtype)))
      reject_unknown("dtype", name,
                     {"f32", "f16", "bf16", "f64", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1"});
    dtypes.push_back(*dtype);
  }
  return dtypes;
}

Shard parse_shard(std::string_view text) {
  const auto number = [](std::string_view digits) {
    Index value = -1;
    const char* end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, value).ptr == end ? value : -1;
  };
  const std::size_t slash = text.find('/');
  const Shard shard{number(text.substr(0, slash)),
                    slash == std::string_view::npos ? 0 : number(text.substr(slash + 1))};
  if (shard.index < 0 || shard.index >= shard.count || shard.count > Shard::kMost)
    reject("the shard is {}, expected I/N with I from 0 to N - 1, such as 0/4", in_quotes(text));
  return shard;
}

}  // namespace kernvet
