#include "properties/trial/trial.h"

#include <fmt/core.h>

#include <algorithm>

#include <cmath>
#include <limits>
#include "properties/draw/fitting.h"
#include "properties/draw/generator.h"
#include "properties/judge/verdict_text.h"
#include "properties/op/case.h"
#include "properties/op/own_op.h"
#include "properties/op/requires_grad.h"
#include "properties/op/values.h"
#include "support/error.h"

namespace kernvet {

namespace {

bool draws_own_mask(const Case& inputs, const BackendInfo& backend) {
  const auto is_unknown = generator_of(*inputs.op).has_unknown_mask;
  return is_unknown != nullptr && is_unknown(inputs, backend);
}

std::unique_ptr<PlacedCase> place(const BackendInfo& backend, const Case& inputs,
                                  const CallSettings& settings) {
  const auto wanted = [&](std::string_view name) { return contains(settings.extras, name); };
  const Support& support = backend.support_for(*inputs.op);
  StrideChoices strides = support.strides ? settings.strides : StrideChoices();
  for (const std::string& name : support.overwritten) {
    // Elements that share memory could not be written.
    if (strides.contains(name) && strides.at(name).find("broadcast") != std::string::npos)
      strides.erase(name);
  }
  std::vector<OutputSlot> slots = slots_for(inputs, backend, wanted);
  std::erase_if(slots, [&](const OutputSlot& slot) {
    return support.uses_autograd && contains(settings.unwanted_gradients, slot.name);
  });
  auto placed = std::make_unique<PlacedCase>(inputs, slots, strides);
  if (settings.output_fill) placed->fill_outputs(*settings.output_fill);
  return placed;
}

Case as_declared(Case inputs, const BackendInfo& backend) {
  const std::string own_options = inputs.options.to_json();
  inputs.options.merge_json(backend.declared_options);
  inputs.options.merge_json(own_options);
  for (auto& [name, tensor] : inputs.tensors) tensor = tensor.viewed_as(inputs[name]);  // U8 as FP8
  return inputs;
}

// The trial of a call that did not return its outputs.
Trial unfinished(const Case& inputs, const Outcome& outcome) {
  switch (outcome.kind) {
    case Outcome::Kind::lacking:
    case Outcome::Kind::unsupported: return {.result = inputs, .skipped = outcome.message};
    case Outcome::Kind::error:
      return {inputs, Failure::error, "the kernel raised: " + outcome.message};
    case Outcome::Kind::crash:
      return {inputs, Failure::crash, "the kernel crashed: " + outcome.message};
    case Outcome::Kind::hang: return {inputs, Failure::hang, "the kernel hung: " + outcome.message};
    case Outcome::Kind::race: return {inputs, Failure::race, outcome.message};
    default: return {inputs, Failure::damage, outcome.message};
  }
}

Trial call_once(Worker& worker, const Case& inputs, const CallSettings& settings, int variant) {
  const std::unique_ptr<PlacedCase> placed = place(worker.info(), inputs, settings);
  const Outcome outcome = worker.call(*placed, settings.timeout, settings.threads, 0, variant);
  if (outcome.kind != Outcome::Kind::done) {
    Trial trial = unfinished(inputs, outcome);
    trial.account = outcome.account;
    trial.earlier_cases = worker.cases_before(outcome.account.overwrote);
    return trial;
  }
  if (outcome.let_go) placed->allow_reuse();
  const Support& support = worker.info().support_for(*inputs.op);
  auto [result, damage] = placed->collect({support.overwritten.begin(), support.overwritten.end()});
  Trial trial{.result = std::move(result),
              .seconds = outcome.seconds,
              .notes = outcome.notes,
              .account = outcome.account};
  const bool asked_for_gradients = trial.result.has_gradients();
  for (const std::string_view name : trial.result.stored_outputs()) {
    if (contains({outcome.written.begin(), outcome.written.end()}, name)) continue;
    trial.result.tensors.erase(std::string(name));
    trial.withheld.push_back(name);
  }
  Names missing = trial.withheld;
  std::erase_if(missing,
                [&](std::string_view name) { return std::ranges::count(support.owed, name) == 0; });
  if (!damage.empty()) {
    trial.failure = Failure::damage;
    trial.problem = damage;
  } else if (!missing.empty() && !has_empty_operand(inputs)) {
    trial.failure = Failure::missing_output;
    trial.problem =
        fmt::format("the kernel did not return {}, which is among its outputs", join(missing));
  } else if (asked_for_gradients && !trial.result.has_gradients() && !has_empty_operand(inputs) &&
             support.owes_gradients) {
    trial.failure = Failure::missing_output;
    trial.problem =
        "the kernel takes d_out, but returned no gradient\n"
        "for a forward-only kernel, pass backward=False";
  }
  return trial;
}

Trial call_variant(Worker& worker, const Case& inputs, const CallSettings& settings, int variant) {
  Trial trial = call_once(worker, inputs, settings, variant);
  if (trial.returned() && !trial.failed() && draws_own_mask(inputs, worker.info())) {
    generator_of(*inputs.op).recover_mask(trial, [&](const Case& probe) {
      return call_once(worker, probe, settings, variant);
    });
  }
  return trial;
}

Trial refusal(const Op& op, const std::string& reason) {
  return {.result = Case(op), .skipped = reason, .refused = true};
}

constexpr const char* kOutOfMemory = "kernvet ran out of memory";

void refuse_before_making(const Descriptor& descriptor, const BackendInfo& backend) {
  constexpr double kEmulatorSlowdown = 5000;
  Effort effort = effort_of(descriptor);
  if (backend.emulated && descriptor.fields.flag("sample")) effort.seconds *= kEmulatorSlowdown;
  // A case this large that is not in a bulk family is refused by `generate`, with a more exact
  // message.
  if (!is_bulk(descriptor.family()) && descriptor.op->pieces != nullptr && !descriptor.op->own &&
      effort.bytes > 0x1p36) {
    return;
  }
  try {
    refuse_if_too_large(effort);
  } catch (const Unsupported& reason) {
    const OwnOp* own = as_own(*descriptor.op);
    if (own == nullptr || own->how_to_shrink.empty()) throw;
    throw Unsupported(fmt::format("{}; {}", reason.what(), own->how_to_shrink));
  }
}

// Only the emulator's findings fail a hollow case. The host's code may have seen values that were
// never computed, and a launcher may refuse such sizes, which is no silent fault. But it is one for
// a row to outgrow shared memory, which Triton reports as OutOfResources.
Trial execute_hollow(Worker& worker, const Descriptor& descriptor, Seconds timeout) {
  if (!worker.info().skims)
    throw Unsupported("values=hollow is for a Python function or a .cu file on an emulated GPU");
  const Case inputs = inputs_for(descriptor, worker.info());
  if (auto objection = worker.info().support_for(*inputs.op).objection(inputs))
    return {.result = Case(*inputs.op), .skipped = objection};
  const PlacedCase placed(inputs, slots_for(inputs, worker.info(), [](auto) { return false; }), {},
                          true);
  Outcome outcome = worker.call(placed, timeout);
  for (int variant = 1; outcome.kind == Outcome::Kind::done && variant < outcome.account.variants;
       ++variant)
    outcome = worker.call(placed, timeout, 0, 0, variant);
  Trial trial{.result = Case(*inputs.op)};
  if (outcome.kind != Outcome::Kind::done) trial = unfinished(trial.result, outcome);
  if (trial.failed() && !outcome.account.has_finding &&
      outcome.message.find("OutOfResources") == std::string::npos)
    trial = {.result = trial.result, .skipped = std::string(split(trial.problem, "\n").at(0))};
  trial.is_hollow = true;
  trial.account = outcome.account;
  trial.lacking = worker.lacking;
  return trial;
}

Relation relation_named(const Descriptor& descriptor) {
  Names known;
  for (const Relation& relation : relations_of(*descriptor.op)) {
    if (relation.name == descriptor.fields.word("relation")) return relation;
    known.push_back(relation.name);
  }
  reject_unknown("relation", descriptor.fields.word("relation"), known);
}

void execute_relation(Worker& worker, const Relation& relation, CallSettings settings,
                      Trial& trial) {
  const bool repeating = relation.predict == nullptr;
  if (!repeating) settings.strides.clear();
  for (const Case& inputs : relation.calls(trial.result.inputs_only())) {
    if (repeating) settings.threads = trial.related.empty() ? 1 : 3;
    const Trial other = execute(worker, inputs, settings);
    if (other.failed()) {
      trial.failure = other.failure;
      trial.earlier_cases = other.earlier_cases;
      trial.problem =
          fmt::format("{}\nthat was in the second call of: {}", other.problem, relation.claim);
    }
    if (other.failed() || other.skipped) return;
    trial.related.push_back(other.result);
  }
  if (!trial.related.empty()) trial.relation = relation;
}

void conclude(Trial& trial, Verdict verdict) {
  trial.verdict = std::move(verdict);
  if (!trial.failed() && !trial.verdict.ok()) trial.failure = Failure::wrong_values;
  if (trial.failed() || !trial.relation) return;
  trial.problem = violation_of(*trial.relation, trial.result, trial.related);
  if (!trial.problem.empty()) trial.failure = Failure::broken_property;
}

}  // namespace

std::unique_ptr<PlacedCase> place_for(const Worker& worker, const Case& inputs,
                                      const StrideChoices& strides) {
  return place(worker.info(), as_declared(inputs, worker.info()), {.strides = strides});
}

Trial execute(Worker& worker, Case inputs, const CallSettings& settings) {
  inputs = as_declared(std::move(inputs), worker.info());
  if (auto objection = worker.info().support_for(*inputs.op).objection(inputs);
      objection && !settings.unlimited)
    return {.result = inputs, .skipped = objection};
  if (const auto& suit = inputs.op->suit_conventions) {
    Case suited = inputs;
    if (const std::string_view convention = suit(suited); !convention.empty())
      return {.result = inputs, .skipped = fmt::format("it declares conventions={}", convention)};
  }
  // A kernel may have variants, such as an autotuner's configurations. The result is that of the
  // first variant that fails, or else of the last.
  std::map<std::string, Index> counts;
  for (int variant = 0;; ++variant) {
    Trial trial = call_variant(worker, inputs, settings, variant);
    for (const auto& [name, count] : trial.account.counts) counts[name] += count;
    trial.account.counts = counts;
    if (trial.failed() || !trial.returned() || variant + 1 >= trial.account.variants ||
        (variant > 0 && !settings.runs_every_variant) ||
        !judge(trial.result, settings.sampling).ok())
      return trial;
  }
}

// The time spent on judging a sample grows with the size of the case, up to a second.
Sampling sampling_of(const Descriptor& descriptor) {
  if (!descriptor.fields.flag("sample")) return {};
  return {.seconds = std::min(0.003 + 5e-12 * work_of(descriptor), 1.0),
          .seed = descriptor.fields.unsigned64("data")};
}

Case inputs_for(const Descriptor& descriptor, const BackendInfo& backend) {
  Case inputs = generate(descriptor);
  // An option that the kernel does not take stays unset, so that the kernel's conventions can
  // decide it.
  const Support& support = backend.support_for(*descriptor.op);
  for (const std::string_view name : inputs.options.names()) {
    if (!support.takes(*inputs.op, name) && !support.fixed.contains(name) &&
        !is_implicit(*inputs.op, name) && descriptor.options.is_default(name) &&
        inputs.options.is_default(name))
      inputs.options.reset(name);
  }
  if (backend.has_deterministic_mode && descriptor.fields.word("relation") == "repeat" &&
      !inputs.options.is_set("deterministic")) {
    inputs.options.set("deterministic", true);
  }
  inputs = as_declared(std::move(inputs), backend);
  if (const auto& suit = inputs.op->suit_conventions) suit(inputs);
  return inputs;
}

CallSettings settings_for(const Descriptor& descriptor, Seconds timeout) {
  return {.timeout = timeout,
          .strides = descriptor.strides,
          .extras = descriptor.fields.flag("extras") ? descriptor.op->schema.outputs() : Names(),
          .unwanted_gradients = gradients_left_out(descriptor),
          .sampling = sampling_of(descriptor)};
}

void leave_unjudged(Trial& trial, const std::vector<std::string>& outputs) {
  for (const std::string& name : outputs) {
    trial.result.tensors.erase(name);
    std::erase(trial.withheld, name);
  }
  if (trial.failure == Failure::missing_output && !outputs.empty() && trial.withheld.empty())
    trial.failure = Failure::none;
}

Trial execute(Worker& worker, const Descriptor& descriptor, Seconds timeout,
              bool runs_every_variant) try {
  worker.in_flight = to_string(descriptor);
  worker.seed = descriptor.fields.unsigned64("data");
  worker.requires_grad = descriptor.fields.word("requires_grad");
  worker.lacking.clear();
  if (is_hollow(descriptor)) return execute_hollow(worker, descriptor, timeout);
  refuse_before_making(descriptor, worker.info());
  CallSettings settings = settings_for(descriptor, timeout);
  settings.runs_every_variant = runs_every_variant;
  const Case inputs = inputs_for(descriptor, worker.info());
  Trial trial = execute(worker, inputs, settings);
  // A kernel with its own dropout RNG may draw another mask for the relation's other shape, so it
  // gets no relation.
  if (!descriptor.fields.is_default("relation") && trial.returned() && !trial.failed() &&
      !draws_own_mask(inputs, worker.info())) {
    execute_relation(worker, relation_named(descriptor), settings, trial);
  }
  trial.lacking = worker.lacking;
  trial.sampling = sampling_of(descriptor);
  if (trial.returned() && trial.sampling.is_whole()) refuse_if_too_large(effort_of(trial.result));
  return trial;
} catch (const UnfitDraw& reason) {
  return {.result = Case(*descriptor.op), .skipped = reason.what()};
} catch (const Unsupported& reason) {
  return refusal(*descriptor.op, reason.what());
} catch (const std::bad_alloc&) {
  return refusal(*descriptor.op, kOutOfMemory);
}

Trial execute_in_search(Worker& worker, const Descriptor& descriptor, Seconds timeout) {
  Trial trial = execute(worker, descriptor, timeout, false);
  const bool is_settled = trial.failed() || trial.is_hollow || trial.account.untried_variants == 0;
  return is_settled ? trial : execute(worker, descriptor, timeout);
}

void examine(Trial& trial, bool measure) try {
  if (!trial.returned()) return;
  if (measure) return examine(trial, expectations_of(trial.result), measure);
  conclude(trial, judge(trial.result, trial.sampling));
} catch (const Unsupported& reason) {  // an own op's sampled case is first seen whole here
  if (!trial.failed()) trial = {.result = Case(*trial.result.op), .skipped = reason.what()};
} catch (const std::bad_alloc&) {
  if (!trial.failed()) trial = refusal(*trial.result.op, kOutOfMemory);
}

void examine(Trial& trial, const reference::Expectations& expectations, bool measure) {
  if (measure) trial.accuracy = accuracy_of(trial.result, expectations);
  conclude(trial, judge(trial.result, expectations));
}

std::string_view kind_of(const Trial& failed) {
  switch (failed.failure) {
    case Failure::damage: return "memory";
    case Failure::race: return "race";
    case Failure::error: return "exception";
    case Failure::crash: return "crash";
    case Failure::hang: return "hang";
    case Failure::missing_output: return "missing_output";
    case Failure::broken_property:
      return failed.relation && failed.relation->predict == nullptr ? "race" : "value";
    default: break;
  }
  const OutputVerdict* wrong = failed.verdict.first_failure();
  return wrong != nullptr && wrong->wrong > 0 && !std::isfinite(wrong->worst.got) ? "non_finite"
                                                                                  : "value";
}

double grossness_of(const Trial& failed) {
  const OutputVerdict* wrong = failed.verdict.first_failure();
  return failed.failure == Failure::wrong_values && wrong != nullptr
             ? std::max(wrong->ratio, 1.0)
             : std::numeric_limits<double>::infinity();
}

bool has_empty_operand(const Case& call) {
  return std::ranges::any_of(call.op->schema.operands(),
                             [&](std::string_view name) { return call[name].elements() == 0; });
}

std::string describe(const Trial& trial, std::string_view indent) {
  std::string text;
  for (const std::string_view line : split(trial.problem, "\n")) {
    text += fmt::format("{}{}\n", indent, line);
  }
  if (!trial.account.variant.empty())
    text += fmt::format("{}with {}\n", indent, trial.account.variant);
  return text + describe_failures(trial.verdict, indent);
}

}  // namespace kernvet
