#include "properties/search/trial.h"

#include <fmt/core.h>

#include "properties/core/verdict_text.h"

namespace kernvet {

Trial execute(Worker& worker, Case inputs, const CallSettings& settings) {
  const std::string own_options = inputs.options.to_json();
  inputs.options.merge_json(worker.info().declared_options);
  inputs.options.merge_json(own_options);
  for (auto& [name, tensor] : inputs.tensors) tensor = tensor.viewed_as(inputs[name]);  // U8 as FP8
  const auto wanted = [&](std::string_view name) { return contains(settings.extras, name); };
  PlacedCase placed(inputs, slots_for(inputs, worker.info(), wanted), settings.strides);
  const Outcome outcome = worker.call(placed, settings.timeout, settings.threads);
  switch (outcome.kind) {
    case Outcome::Kind::unsupported: return {.result = inputs, .skipped = outcome.message};
    case Outcome::Kind::error:
      return {inputs, Failure::error, "the kernel raised: " + outcome.message};
    case Outcome::Kind::crash:
      return {inputs, Failure::crash, "the kernel crashed: " + outcome.message};
    case Outcome::Kind::hang: return {inputs, Failure::hang, "the kernel hung: " + outcome.message};
    case Outcome::Kind::done: break;
  }
  auto [result, damage] = placed.collect();
  return {.result = std::move(result),
          .failure = damage.empty() ? Failure::none : Failure::damage,
          .problem = damage,
          .seconds = outcome.seconds};
}

Trial execute(Worker& worker, const Descriptor& descriptor, Seconds timeout) {
  const Names extras = descriptor.fields.flag("extras") ? descriptor.op->outputs : Names();
  return execute(worker, generate(descriptor), {timeout, descriptor.strides, extras});
}

void examine(Trial& trial) {
  if (!trial.returned()) return;
  trial.verdict = judge(trial.result);
  if (!trial.failed() && !trial.verdict.ok()) trial.failure = Failure::wrong_values;
}

std::string describe(const Trial& trial, std::string_view indent) {
  std::string text;
  for (const std::string_view line : split(trial.problem, "\n")) {
    text += fmt::format("{}{}\n", indent, line);
  }
  return text + describe_failures(trial.verdict, indent);
}

}  // namespace kernvet
