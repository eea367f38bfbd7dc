#include "properties/op/own_op.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "properties/op/case.h"
#include "properties/op/fields.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

using nlohmann::json;

// The result refers to the description's text, until make_op copies it.
Names names_in(const json& list) {
  Names names;
  for (const json& each : list) names.push_back(each.get_ref<const std::string&>());
  return names;
}

OptionSpec option_in(const json& option) {
  const auto& name = option.at("name").get_ref<const std::string&>();
  const json &kind = option.at("kind"), &first = option.at("default");
  OptionSpec spec = OptionSpec::list(name);
  if (kind == "flag") spec = OptionSpec::flag(name, first.get<bool>());
  if (kind == "real") spec = OptionSpec::real(name, first.get<double>());
  if (kind == "word") spec = OptionSpec::word(name, names_in(option.at("words")));
  if (kind == "integer") {
    spec = OptionSpec::integer(name, first.is_null() ? OptionValue() : first.get<Index>(),
                               option.value("least", std::numeric_limits<Index>::min()));
  }
  return option.value("implicit", false) ? spec.implicit().as(OptionSpec::Use::detail) : spec;
}

Schema schema_in(const json& tensors) {
  const std::map<std::string, Role> roles{{"input", Role::input},
                                          {"upstream", Role::upstream_gradient},
                                          {"output", Role::output},
                                          {"gradient", Role::gradient}};
  std::vector<TensorSpec> specs;
  for (const json& tensor : tensors) {
    const Role role = roles.at(tensor.at("role"));
    specs.push_back({.name = tensor.at("name"),
                     .role = role,
                     .gradient_of = tensor.value("of", ""),
                     .is_optional = role == Role::upstream_gradient,
                     .is_operand = tensor.value("operand", false),
                     .holds_integers = tensor.value("integers", false)});
  }
  return Schema(specs);
}

Parcel question_about(const Case& call, json question) {
  question["options"] = json::parse(with_defaults_resolved(call).options.to_json());
  return {question.dump(), call.tensors};
}

void generate_by(const Ask& ask, const Descriptor& descriptor, Case& call) {
  json fields = json::object();
  for (const std::string_view name : descriptor.fields.names())
    fields[std::string(name)] = descriptor.fields.text(name);
  const json question{{"ask", "generate"}, {"fields", fields}, {"case", to_string(descriptor)}};
  const Parcel answer = checked(ask(question_about(call, question)));
  call.tensors = answer.tensors;
  call.options.merge_json(json::parse(answer.json).at("options").dump());
}

std::vector<OutputSlot> plan_by(const Ask& ask, const Case& call) {
  const json answer =
      json::parse(checked(ask(question_about(call.inputs_only(), {{"ask", "plan"}}))).json);
  const Checks check(call.op->name);
  std::vector<OutputSlot> slots;
  for (const json& output : answer.at("outputs")) {
    OutputSlot& slot = slots.emplace_back(
        OutputSlot{output.at("name"), dtype_named(output.at("dtype").get<std::string>()).value()});
    for (const json& size : output.at("shape")) slot.shape.push_back(size.get<Index>());
    slot.exact = !is_float(slot.dtype) || is_fp8(slot.dtype);
    const TensorView stored = call[slot.name];
    if (stored && stored.shape != slot.shape) {
      check.fail("{} has shape {}, expected {}", slot.name, to_string(stored.shape),
                 to_string(slot.shape));
    }
    if (stored && !slot.exact && !is_float(stored.dtype))
      check.fail("{} is stored as {}, expected a float type", slot.name, name_of(stored.dtype));
  }
  for (const std::string_view name : call.stored_outputs()) {
    if (std::ranges::count(slots, name, &OutputSlot::name) == 0)
      check.fail("{} needs the upstream gradient of each output", name);
  }
  return slots;
}

reference::Expectations expect_by(const Ask& ask, const Case& call,
                                  const reference::Precision& precision) {
  const Parcel answer = checked(
      ask(question_about(call, {{"ask", "expect"}, {"values_only", precision.values_only}})));
  const json about = json::parse(answer.json);
  reference::Expectations expectations;
  for (const json& output : about.at("outputs")) {
    const std::string name = output.at("name");
    const auto part = [&](const char* which) {
      const auto found = answer.tensors.find(name + " " + which);
      return found == answer.tensors.end() ? Tensor() : found->second;
    };
    expectations[name] = {.value = part("value"),
                          .variance = part("variance"),
                          .drift = part("drift"),
                          .exact = output.at("exact"),
                          .alternative = part("alternative"),
                          .rounds_independently = false,
                          .undecided = output.at("undecided"),
                          .notes = about.at("notes")};
  }
  return expectations;
}

std::shared_ptr<OwnOp> own_op_in(const json& description) {
  auto own = std::make_shared<OwnOp>(OwnOp{.description = description.dump(),
                                           .outline = description.at("outline").dump(),
                                           .address = description.at("address"),
                                           .how_to_shrink = description.at("how_to_shrink"),
                                           .least_seconds = description.at("least_seconds"),
                                           .domain = description.at("domain"),
                                           .usual = description.at("usual"),
                                           .dtypes = description.at("dtypes"),
                                           .is_dense = description.at("dense"),
                                           .aimed = description.at("aimed"),
                                           .real = description.at("real"),
                                           .largest = description.at("largest"),
                                           .plain = description.at("plain"),
                                           .random_cases = description.at("random_cases")});
  for (const json& cost : description.at("costs"))
    own->costs.push_back({cost.at("elements"), cost.at("nanoseconds"), cost.at("powers")});
  return own;
}

}  // namespace

const OwnOp* as_own(const Op& op) { return op.own.get(); }

Parcel checked(Parcel answer) {
  const json about = json::parse(answer.json);
  if (about.contains("invalid")) throw InvalidInput(about.at("invalid").get<std::string>());
  if (about.contains("unsupported")) throw Unsupported(about.at("unsupported").get<std::string>());
  if (about.contains("unfit")) throw UnfitDraw(about.at("unfit").get<std::string>());
  return answer;
}

Op make_own_op(const std::string& description, const Ask& ask) {
  const json described = json::parse(description);
  Op op{.name = described.at("name"),
        .schema = schema_in(described.at("tensors")),
        .reference = [ask](const Case& call,
                           const reference::Precision& with) { return expect_by(ask, call, with); },
        .has_stages = true,  // how long it works on an allowance depends on the outputs
        .plan = [ask](const Case& call) { return plan_by(ask, call); },
        .generate = [ask](const Descriptor& each, Case& call) { generate_by(ask, each, call); },
        .own = own_op_in(described)};
  for (const json& option : described.at("options")) op.options.push_back(option_in(option));
  for (const std::string_view size : names_in(described.at("sizes")))
    op.fields.push_back(width_field(size));
  for (const json& field : described.at("fields")) op.fields.push_back(option_in(field));
  op.fields = with_common_fields(op.fields, names_in(described.at("families")));
  for (const json& each : described.at("fixtures"))
    op.examples.fixtures.push_back({each.at("name"), each.at("fields")});
  op.examples.workload.fields = described.at("workload");
  Op made = make_op(std::move(op));
  for (const auto* pins : {&as_own(made)->domain, &as_own(made)->usual}) {
    for (const auto& [name, pin] : *pins) {
      for (const std::string& word : pin) check_pin(made, name, word);
    }
  }
  return made;
}

}  // namespace kernvet
