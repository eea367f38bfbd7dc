#include "properties/op/own_op.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <mutex>

#include "properties/op/case.h"
#include "properties/op/fields.h"
#include "properties/op/mistake.h"
#include "properties/op/sampling.h"
#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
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
  if (option.value("sampling", false)) return spec.implicit().as(OptionSpec::Use::sampling);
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

// A case's outputs are planned a dozen times on its way through a check. This remembers the latest
// answers by where the inputs lie, so that they need not be sent to Python each time.
class Plans {
 public:
  explicit Plans(Ask ask) : ask_(std::move(ask)) {}

  // `known` is the answer, if Python has given it already.
  json of(const Case& call, const json& known = {}) {
    Case inputs = call.inputs_only();
    for (const OptionSpec& of_kernel : with_kernel_options({}))
      inputs.options.reset(of_kernel.name);
    const Parcel question = question_about(inputs, {{"ask", "plan"}});
    Plan plan{question.json};
    for (const auto& [name, tensor] : inputs.tensors) {
      plan.key += fmt::format("{} {} {} {} {}", name, tensor.data, name_of(tensor.dtype),
                              to_string(tensor.shape), to_string(tensor.strides));
      plan.owners.push_back(tensor.owner);
    }
    {
      const std::lock_guard lock(guard_);
      std::erase_if(latest_, [](const Plan& each) {
        return std::ranges::any_of(each.owners, &std::weak_ptr<void>::expired);
      });
      const auto found = std::ranges::find(latest_, plan.key, &Plan::key);
      if (found != latest_.end()) return found->answer;
    }
    plan.answer = known.is_null() ? json::parse(checked(ask_(question)).json) : known;
    const std::lock_guard lock(guard_);
    return latest_.emplace_back(std::move(plan)).answer;
  }

 private:
  struct Plan {
    std::string key;
    std::vector<std::weak_ptr<void>> owners;  // Other inputs may take the place of freed ones.
    json answer;
  };

  Ask ask_;
  std::mutex guard_;
  std::deque<Plan> latest_;
};

OutputSlot slot_in(const json& tensor) {
  OutputSlot slot{tensor.at("name"), dtype_named(tensor.at("dtype").get<std::string>()).value()};
  for (const json& size : tensor.at("shape")) slot.shape.push_back(size.get<Index>());
  return slot;
}

void generate_by(const Ask& ask, const std::shared_ptr<Plans>& plans, const Descriptor& descriptor,
                 Case& call) {
  json fields = json::object();
  for (const std::string_view name : descriptor.fields.names())
    fields[std::string(name)] = descriptor.fields.text(name);
  const json question{{"ask", "generate"}, {"fields", fields}, {"case", to_string(descriptor)}};
  const Parcel answer = checked(ask(question_about(call, question)));
  const json about = json::parse(answer.json);
  call.tensors = answer.tensors;
  call.options.merge_json(about.at("options").dump());
  if (!is_hollow(descriptor)) return;
  // Such tensors are too large to send, so the outputs are planned in the same answer.
  for (const json& tensor : about.at("unfilled")) {
    const OutputSlot input = slot_in(tensor);
    call.tensors[input.name] = untouched_zeros(input.dtype, input.shape);
  }
  plans->of(call, about);
}

std::vector<OutputSlot> slots_in(const json& answer, const Case& call) {
  const Checks check(call.op->name);
  std::vector<OutputSlot> slots;
  for (const json& output : answer.at("outputs")) {
    OutputSlot& slot = slots.emplace_back(slot_in(output));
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

// The piece of an output that has only these indices along one axis.
reference::Piece piece_along(const std::string& output, const Shape& shape, int axis,
                             const Integers& indices, reference::Expected expected) {
  const Index stride = shape.dense_strides()[axis], span = stride * shape[axis];
  reference::Piece piece{output};
  for (Index first = 0; first < shape.elements(); first += span) {
    if (stride == 1) piece.rows.push_back(first);
    for (const Index i : stride == 1 ? Integers() : indices)
      piece.rows.push_back(first + i * stride);
  }
  piece.columns = stride == 1 ? indices : reference::indices_below(stride);
  const Shape matrix{std::ssize(piece.rows), std::ssize(piece.columns)};
  for (Tensor* part :
       {&expected.value, &expected.variance, &expected.drift, &expected.alternative}) {
    if (*part) *part = part->viewed_as(TensorView::dense(part->data, part->dtype, matrix));
  }
  piece.expected = std::move(expected);
  return piece;
}

void visit_pieces(const Ask& ask, const Case& call, const reference::Precision& precision,
                  const Sampling& sampling, const reference::PieceVisitor& visit) {
  json question{{"ask", "expect"},
                {"values_only", precision.values_only},
                {"systematic_only", precision.systematic_only}};
  if (!sampling.is_whole()) question["sample_seed"] = sampling.seed;
  const Parcel answer = checked(ask(question_about(call, question)));
  const json about = json::parse(answer.json);
  for (const json& output : about.at("outputs")) {
    const std::string name = output.at("name");
    const Tensor& value = answer.tensors.at(name + " value");
    const auto part = [&](const char* which, bool is_needed) {
      const auto found = answer.tensors.find(name + " " + which);
      if (found != answer.tensors.end()) return found->second;
      return is_needed ? Tensor::zeros(DType::f64, value.shape) : Tensor();
    };
    const reference::Expected expected{.value = value,
                                       .variance = part("variance", true),
                                       .drift = part("drift", true),
                                       .exact = output.at("exact"),
                                       .alternative = part("alternative", false),
                                       .rounds_independently = output.at("rounds_independently"),
                                       .undecided = output.at("undecided"),
                                       .notes = about.at("notes"),
                                       .roughness = output.at("roughness"),
                                       .is_measured = true};
    visit(output.contains("axis") ? piece_along(name, call[name].shape, output.at("axis"),
                                                about.at("indices"), expected)
                                  : reference::Piece::whole(name, expected));
  }
}

reference::Expectations expect_by(const Ask& ask, const Case& call,
                                  const reference::Precision& precision) {
  reference::Expectations expectations;
  visit_pieces(ask, call, precision, {},
               [&](const reference::Piece& piece) { expectations[piece.output] = piece.expected; });
  return expectations;
}

std::vector<Mistake> mistakes_by(const Ask& ask, const Case& call) {
  const Parcel answer = checked(ask(question_about(call.inputs_only(), {{"ask", "mistakes"}})));
  const json about = json::parse(answer.json);
  std::vector<Mistake> mistakes;
  for (const json& each : about.at("mistakes")) {
    const std::string name = each.at("name");
    const auto predict = [answer, name](std::string_view output, const Shape& position, double) {
      const auto found = answer.tensors.find(fmt::format("{} {}", name, output));
      if (found == answer.tensors.end()) return Prediction();
      return Prediction{Prediction::Kind::value,
                        reference::read_element(DType::f64, found->second.address(position))};
    };
    mistakes.push_back({.name = name, .explanation = each.at("explanation"), .predict = predict});
  }
  return mistakes;
}

std::vector<OwnOp::Cost> costs_in(const json& list) {
  std::vector<OwnOp::Cost> costs;
  for (const json& cost : list)
    costs.push_back(
        {cost.at("nanoseconds"), cost.at("bytes"), cost.at("powers"), cost.at("is_loop")});
  return costs;
}

std::shared_ptr<OwnOp> own_op_in(const json& description) {
  return std::make_shared<OwnOp>(
      OwnOp{.description = description.dump(),
            .outline = description.at("outline").dump(),
            .address = description.at("address"),
            .forward_costs = costs_in(description.at("forward_costs")),
            .costs_with_backward = costs_in(description.at("costs_with_backward")),
            .how_to_shrink = description.at("how_to_shrink"),
            .least_seconds = description.at("least_seconds"),
            .domain = description.at("domain"),
            .usual = description.at("usual"),
            .dtypes = description.at("dtypes"),
            .is_dense = description.at("dense"),
            .independent_sizes = description.at("independent_sizes"),
            .presets = description.at("presets"),
            .edges = description.at("edges"),
            .workloads = description.at("workloads"),
            .whole_workloads = description.at("whole_workloads"),
            .plain = description.at("plain"),
            .for_long_sums = description.at("for_long_sums"),
            .for_variances = description.at("for_variances")});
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
  const auto plans = std::make_shared<Plans>(ask);
  Op op{.name = described.at("name"),
        .schema = schema_in(described.at("tensors")),
        .reference = std::bind_front(expect_by, ask),
        .pieces = std::bind_front(visit_pieces, ask),
        .has_stages = true,  // how long it works on an allowance depends on the outputs
        .plan = [plans](const Case& call) { return slots_in(plans->of(call), call); },
        .generate = std::bind_front(generate_by, ask, plans),
        .mistakes = std::bind_front(mistakes_by, ask),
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
