#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "bench/report/measure.h"
#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "support/interrupt.h"

namespace kernvet::report {
namespace {

struct Sample {
  std::string key;  // of the case
  Accuracy accuracy;
  double ratio;
  std::string type;  // of the operands, and of the output if that differs
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void add_samples(const Descriptor& descriptor, const Trial& trial, std::vector<Sample>& samples) {
  const std::string key = fmt::format("{:08x}", Stream(0, to_string(descriptor)).bits(0) >> 32);
  const DType operands = trial.result[descriptor.op->schema.operands()[0]].dtype;
  for (const Accuracy& output : trial.accuracy) {
    const double ratio =
        std::ranges::find(trial.verdict.outputs, output.output, &OutputVerdict::name)->ratio;
    const std::string type = output.dtype == operands
                                 ? std::string(name_of(operands))
                                 : fmt::format("{} to {}",
                                               is_fp8(operands)          ? "FP8"
                                               : operands == DType::e2m1 ? "FP4"
                                                                         : name_of(operands),
                                               name_of(output.dtype));
    samples.push_back({key, output, ratio, type});
  }
}

void add_rows(const std::string& backend, const Op& op, const std::vector<Sample>& samples,
              Report& report) {
  for (const std::string_view output : op.schema.outputs()) {
    std::map<std::string, std::vector<const Sample*>> by_type;
    for (const Sample& sample : samples) {
      if (sample.accuracy.output == output) by_type[sample.type].push_back(&sample);
    }
    for (const auto& [type, own] : by_type) {
      AccuracyRow row{backend, std::string(op.name), std::string(output), type};
      std::vector<double> errors, biases;
      for (const Sample* sample : own) {
        row.ratio = std::max(row.ratio, sample->ratio);
        row.ulps = std::max(row.ulps, sample->accuracy.largest_ulps);
        row.rms_by_case[sample->key] = errors.emplace_back(sample->accuracy.rms);
        biases.push_back(sample->accuracy.bias);
      }
      row.rms = median(errors);
      row.bias = median(biases);
      report.accuracy.push_back(row);
    }
  }
}

std::vector<double> exact_out(const Case& call) {
  return reference::read_all(run_reference(call, reference::float64_precision()).at("out").value);
}

// Adds an operand of scaled_matmul, and returns its dequantized values.
std::vector<double> quantize_into(Case& product, const std::string& name, const Tensor& x,
                                  const std::string& format, const Integers& block) {
  Case call(op_named("quantize"));
  call.options.set("format", format);
  call.options.set("block", block);
  if (block == Integers{1, 32}) call.options.set("scale_rule", "e8m0");
  call.tensors["x"] = x;
  const reference::Expectations exact = run_reference(call, reference::float64_precision());
  const Tensor &codes = exact.at("codes").value, &scale = exact.at("scale").value;
  product.tensors[name] = reference::converted(codes, dtype_named(format).value());
  product.tensors[name + "_scale"] = reference::converted(scale, DType::f32);
  product.options.set(name + "_block", block);
  std::vector<double> values = reference::read_all(codes);
  const Index width = x.shape[1], block_rows = x.shape[0] / scale.shape[0],
              block_columns = width / scale.shape[1];
  for (Index i = 0; i < std::ssize(values); ++i)
    values[i] *= read_real(scale, {i / width / block_rows, i % width / block_columns});
  return values;
}

}  // namespace

void measure_accuracy(Session& session, const Op& op, Seconds budget) {
  const std::vector<const Contestant*> able = session.having(op);
  const CheckSettings settings{.seed = session.plan.seed,
                               .cases = session.plan.cases,
                               .budget = budget / able.size(),
                               .timeout = session.plan.timeout,
                               .limits = session.limits_for(op),
                               .measures = true};
  std::map<const Contestant*, std::vector<Sample>> samples;
  for (const Contestant* each : able) {
    session.progress(fmt::format("accuracy of {} on {}", op.name, each->name));
    std::vector<Sample> own;
    const auto judged = [&](const Descriptor& descriptor, const Trial& trial, const CheckResult&) {
      if (!trial.failed() && !trial.skipped) add_samples(descriptor, trial, own);
    };
    const CheckResult result = check(*each->worker, op, settings, {judged});
    session.report.checks.push_back(OpResult::of(each->name, result));
    if (result.interrupted) throw Interrupted();
    if (result.ok()) samples[each] = own;
  }
  // Only the cases that every right backend ran, so that rows can be compared.
  std::map<std::string, std::set<const Contestant*>> runners;
  for (const auto& [each, own] : samples) {
    for (const Sample& sample : own) runners[sample.key].insert(each);
  }
  for (auto& [each, own] : samples) {
    std::erase_if(
        own, [&](const Sample& sample) { return runners[sample.key].size() < samples.size(); });
    add_rows(each->name, op, own, session.report);
  }
}

void measure_fp8(Session& session) {
  const std::pair<const char*, Integers> scalings[] = {
      {"per tensor", {0, 0}}, {"per row", {1, 0}}, {"MXFP8", {1, 32}}};
  const Op& op = op_named("scaled_matmul");
  session.progress("FP8 losses");
  for (const char* values : {"normal", "outliers"}) {
    const Case wide =
        generate(parse_descriptor(fmt::format("linear T=64 K=512 N=64 values={}", values)));
    const std::vector<double> unquantized = exact_out(wide);
    for (const std::string format : {"e4m3", "e5m2"}) {
      for (const auto& [scaling, block] : scalings) {
        Case product(op);
        const std::vector<double> a =
            quantize_into(product, "a", wide.tensors.at("x"), format, block);
        quantize_into(product, "b", wide.tensors.at("weight"), format, block);
        const std::vector<double> exact = exact_out(product);
        Fp8Row row{format, scaling, values, relative_rms(a, reference::read_all(wide["x"])),
                   relative_rms(exact, unquantized)};
        for (const Contestant* each : session.having(op)) {
          const Trial trial = execute(*each->worker, product, {.timeout = session.plan.timeout});
          if (trial.returned())
            row.kernel_error[each->name] =
                relative_rms(reference::read_all(trial.result["out"]), exact);
        }
        session.report.fp8.push_back(row);
      }
    }
  }
}

}  // namespace kernvet::report
