#include "properties/diagnosis/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "properties/op/definition.h"
#include "support/error.h"

namespace kernvet {
namespace {

// With fewer, a match of one output alone could be chance.
constexpr Index kConvincingElements = 16;

enum class Fit { no, undecided, yes };

Fit fit_of(const Mistake& mistake, const OutputVerdict& failure, const Sampling& sampling) {
  Verdict verdict;
  try {
    verdict = judge(mistake.instead, sampling);
  } catch (const InvalidInput&) {  // the mistake cannot be made on this case
    return Fit::no;
  }
  const auto own = std::ranges::find(verdict.outputs, failure.name, &OutputVerdict::name);
  if (own == verdict.outputs.end() || own->wrong > 0) return Fit::no;
  if (own->weak) return Fit::undecided;
  // A mistake in one pass leaves the other pass's outputs fitting neither version.
  return verdict.ok() || (failure.wrong >= kConvincingElements && !own->zero) ? Fit::yes : Fit::no;
}

std::vector<Mistake> inverted_scales(const Case& call) {
  const bool declared = call.has_convention("inverse_scale");
  Names conventions = split(call.options.word("conventions"), "+");
  std::erase(conventions, "inverse_scale");
  if (!declared) conventions.emplace_back("inverse_scale");
  std::vector<Mistake> mistakes;
  for (const auto& [name, tensor] : call.tensors) {
    const TensorSpec* declared_as = schema_of(*call.op).find(name);
    if (declared_as == nullptr || declared_as->scale_of.empty()) continue;
    if (mistakes.empty()) {
      mistakes.push_back(with_option(
          call, "inverse scale",
          declared
              ? "scales dequantize, but conventions=inverse_scale is declared"
              : "scales are taken as 1/scale; if that is meant, declare conventions=inverse_scale",
          "conventions", join(conventions, "+")));
    }
    if (!contains(call.op->inputs, name)) continue;
    mistakes.push_back({"inverse scale", fmt::format("{0} is taken as 1/{0}", name), call});
    mistakes.back().instead.tensors[name] = reciprocal_of(tensor);
  }
  return mistakes;
}

// Each option and optional input in turn, left out.
std::vector<Mistake> omissions(const Case& call) {
  const Schema& schema = schema_of(*call.op);
  std::vector<Mistake> mistakes;
  for (const std::string_view name : call.options.names()) {
    if (call.options.is_default(name) ||
        contains({"precision", "conventions", "deterministic", "sample_rows"}, name))
      continue;
    mistakes.push_back({fmt::format("{} ignored", name),
                        fmt::format("the result is that of the default {}", name), call});
    mistakes.back().instead.options.reset(name);
  }
  for (const std::string_view name : call.op->inputs) {
    if (!call.has(name) || schema.has_role(name, Role::upstream_gradient)) continue;
    mistakes.push_back({fmt::format("{} ignored", name),
                        fmt::format("the result is that without the tensor {}", name), call});
    mistakes.back().instead.tensors.erase(std::string(name));
    if (const TensorSpec* gradient = schema.gradient_of(name))
      mistakes.back().instead.tensors.erase(gradient->name);
  }
  return mistakes;
}

void try_mistakes(const std::vector<Mistake>& mistakes, const OutputVerdict& failure,
                  const Sampling& sampling, Diagnosis& diagnosis) {
  for (const Mistake& mistake : mistakes) {
    if (std::ranges::count(diagnosis.causes, mistake.name, &Cause::name) > 0) continue;
    const Fit fit = fit_of(mistake, failure, sampling);
    if (fit == Fit::yes) diagnosis.causes.push_back({mistake.name, mistake.explanation});
    if (fit == Fit::undecided) diagnosis.undecided.push_back(mistake.name);
  }
}

}  // namespace

Mistake with_option(const Case& call, std::string name, std::string explanation,
                    std::string_view option, OptionValue value) {
  Mistake mistake{std::move(name), std::move(explanation), call};
  mistake.instead.options.set(option, std::move(value));
  return mistake;
}

Diagnosis diagnose(const Case& call) { return diagnose(call, Sampling()); }

Diagnosis diagnose(const Case& call, const Sampling& sampling) {
  struct Seen {
    ErrorPlaces places;
    Evidence worst;
    double ratio = -1;
  };
  std::map<std::string, Seen> seen;
  const Verdict verdict =
      judge(call, sampling, [&](const Evidence& evidence, const OutputVerdict& own) {
        Seen& output = seen[own.name];
        if (own.wrong > 0) output.places.add(evidence, call[own.name].shape);
        if (own.ratio > output.ratio) output.worst = evidence;
        output.ratio = std::max(output.ratio, own.ratio);
      });
  const OutputVerdict* failure = verdict.first_failure();
  if (failure == nullptr) return {};
  Diagnosis diagnosis{seen[failure->name].places.describe(call, *failure)};

  // In a large case, mistakes are tried on a sample that holds the worst element.
  Sampling tried_on =
      sampling.is_whole() && !comes_whole(call, sampling) ? kRequestedSample : sampling;
  const Shape strides = call[failure->name].shape.dense_strides();
  tried_on.suspects[failure->name].push_back(std::inner_product(
      strides.begin(), strides.end(), failure->worst.position.begin(), Index{0}));
  if (failure->wrong > 0) {
    // Gradients cost more than the rest, and say nothing of a wrong forward pass in a large case.
    Case tried = call;
    const auto is_gradient = [&](std::string_view name) {
      return schema_of(*call.op).has_role(name, Role::gradient);
    };
    if (!is_gradient(failure->name) && failure->wrong >= kConvincingElements) {
      std::erase_if(tried.tensors, [&](const auto& named) { return is_gradient(named.first); });
      tried = without_unused_backward(tried);
    }
    std::vector<Mistake> mistakes = inverted_scales(tried);
    if (call.op->mistakes != nullptr)
      std::ranges::move(call.op->mistakes(tried), std::back_inserter(mistakes));
    try_mistakes(mistakes, *failure, tried_on, diagnosis);
    if (diagnosis.causes.empty()) try_mistakes(omissions(tried), *failure, tried_on, diagnosis);
  }
  if (diagnosis.causes.empty()) diagnosis.causes = rounding_causes(call, seen[failure->name].worst);
  return diagnosis;
}

std::string describe(const Diagnosis& diagnosis, std::string_view indent) {
  std::string text;
  if (!diagnosis.places.empty()) {
    text += fmt::format("{}where:  {}\n", indent,
                        join({diagnosis.places.begin(), diagnosis.places.end()}, "; "));
  }
  for (const Cause& cause : diagnosis.causes) {
    text += fmt::format("{}{} {}: {}\n", indent,
                        &cause == diagnosis.causes.data() ? "cause: " : "or:    ", cause.name,
                        cause.explanation);
  }
  if (diagnosis.causes.empty())
    text += fmt::format("{}cause:  no known mistake reproduces this output\n", indent);
  return text;
}

}  // namespace kernvet
