#include "properties/ops/scaled_matmul/op.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/fp8_inputs.h"
#include "properties/ops/common/product_terms.h"
#include "reference/numerics/fp4.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/scaled_matmul.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace ops::scaled_matmul {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  return {{"out", dtype_of(call.options, "out_dtype", DType::f32),
           validate(scaled_matmul_args(call)).out_shape}};
}

// Bytes of two random codes each. mx's scales are powers of two. nvfp4's are E4M3 values, a few of
// them 0, and leave their overall size to the global scale.
void add_fp4_matrix(const Descriptor& d, const std::string& name, Index rows, Case& call) {
  const Index depth = d.size("K");
  if (depth % 2 != 0)
    reject("scaled_matmul: {} has the odd width {}, but e2m1 packs two codes to a byte", name,
           depth);
  const Distribution distribution = common_family(d.family());
  const Stream codes(d, name), scales(d, name + "_scale");
  const double gain = d.family() == "small" ? 200 : 2;
  const auto code = [&](Index i) { return reference::encode_fp4(gain * distribution(codes, i)); };
  call.tensors[name] = fill(d, name, DType::u8, {rows, depth / 2},
                            [&](Index i) { return code(2 * i) + 16 * code(2 * i + 1); });

  const std::string& rule = d.fields.word("scale_rule");
  const bool spread = d.fields.word("scales") == "spread",
             has_global = d.fields.flag(name + "_global_scale");
  const Index reach = !spread ? 1 : d.dtype() == DType::f16 || rule == "nvfp4" ? 4 : 20;
  const Shape shape = block_of(d.options, name + "_block").scale_shape(rows, depth);
  call.tensors[name + "_scale"] = tabulate(DType::f32, shape, [&](Index i) {
    const double power = two_to(scales.below(~i, 2 * reach + 1) - reach + (has_global ? 4 : -2));
    if (rule == "mx") return power;
    const double wide = power * (0.5 + scales.uniform(i));
    if (rule != "nvfp4") return wide;
    return spread && scales.chance(shape.elements() + i, 0.05)
               ? 0
               : reference::round_to(DType::e4m3, wide);
  });
}

// The reference reads the global scales at once, so the copy need not outlive it.
std::vector<reference::Sheet> sheets_of(Case call, const reference::Precision& precision) {
  for (const char* name : {"a_global_scale", "b_global_scale"}) {
    if (call.has(name) && call.has_convention("inverse_global_scale"))
      call.tensors[name] = reciprocal_of(call[name]);
  }
  return reference::scaled_matmul_sheets(scaled_matmul_args(call), precision);
}

// A rule for the scales means its own block. An FP4 kernel that names neither has the block of MX,
// or of NVFP4 if it takes a global scale: one scale for the tensor would show nothing of it.
void imply(Op::FixedValues& fixed, const std::function<bool(std::string_view)>& takes) {
  const auto is = [&](const char* name, const char* word) {
    return fixed.contains(name) && fixed[name] == std::vector<std::string>{word};
  };
  for (const std::string name : {"a", "b"}) {
    if (is("scale_rule", "nvfp4")) fixed.try_emplace(name + "_format", 1, "e2m1");
    if (is((name + "_format").c_str(), "e2m1") && !takes(name + "_block") &&
        !fixed.contains(name + "_block"))
      fixed.try_emplace("scale_rule", 1,
                        takes("a_global_scale") || takes("b_global_scale") ? "nvfp4" : "mx");
  }
  // mx leaves an FP8 operand's scales as they are, which no kernel for MXFP8 could take.
  for (const char* format : {"a_format", "b_format"}) {
    if (is("scale_rule", "mx") && fixed.contains(format) && !is(format, "e2m1"))
      fixed["scale_rule"] = {"e8m0"};
  }
  if (!is("scale_rule", "mx") && !is("scale_rule", "e8m0") && !is("scale_rule", "nvfp4")) return;
  for (const char* block : {"a_block", "b_block"})
    fixed.try_emplace(block, 1, is("scale_rule", "nvfp4") ? "1,16" : "1,32");
}

// A scale of 0 has no inverse, so it becomes 1.
std::string_view suit_conventions(Case& call) {
  std::string_view reason;
  for (const char* name : {"a_scale", "b_scale"}) {
    if (!call.has_convention("inverse_scale")) break;
    const TensorView view = call[name];
    const std::vector<double> scales = reference::read_all(view);
    if (std::ranges::count(scales, 0) == 0) continue;
    call.tensors[name] =
        tabulate(view.dtype, view.shape, [&](Index i) { return scales[i] == 0 ? 1 : scales[i]; });
    reason = "inverse_scale";
  }
  return reason;
}

void generate_inputs(const Descriptor& d, Case& call) {
  for (const auto& [name, rows] :
       {std::pair<std::string, Index>("a", d.size("M")), {"b", d.size("N")}}) {
    const bool is_fp4 = d.options.word(name + "_format") == "e2m1";
    is_fp4 ? add_fp4_matrix(d, name, rows, call)
           : add_fp8_matrix(d, name, {rows, d.size("K")}, call);
    if (d.fields.word("scale_rule") == "e8m0") {
      const TensorView view = call[name + "_scale"];
      const std::vector<double> scales = reference::read_all(view);
      call.tensors[name + "_scale"] =
          tabulate(view.dtype, view.shape, [&](Index i) { return two_to(std::ilogb(scales[i])); });
    }
    if (!d.fields.flag(name + "_global_scale")) continue;
    const double global = (0.5 + Stream(d, name + "_global_scale").uniform(0)) / (is_fp4 ? 64 : 1);
    call.tensors[name + "_global_scale"] = tabulate(DType::f32, {}, [&](Index) { return global; });
  }
  set_out_dtype(d, call);
}

std::vector<reference::Terms> terms(const Case& call, std::string_view /*output*/,
                                    const std::vector<Shape>& positions) {
  const ScaledMatmulArgs args = scaled_matmul_args(call);
  const ScaledMatmulProblem problem = validate(args);
  const Tensor a = reference::unpacked(args.a), b = reference::unpacked(args.b);
  std::vector<reference::Terms> all =
      product_terms(Factor(a, problem.a), Factor(b, problem.b), problem.out_shape, positions);
  double alpha = args.options.alpha;
  for (const TensorView& global : {args.a_global_scale, args.b_global_scale}) {
    if (global)
      alpha *= std::pow(reference::read_all(global)[0],
                        call.has_convention("inverse_global_scale") ? -1 : 1);
  }
  for (std::size_t n = 0; n < all.size() && alpha != 0; ++n) {
    for (double& term : all[n].values) term *= alpha;
    // Before alpha, and before the scales too.
    const double scales = read_real(problem.a.scale, {positions[n][0] / problem.a.block.rows, 0}) *
                          read_real(problem.b.scale, {positions[n][1] / problem.b.block.rows, 0});
    all[n].factors = {{1}, {1 / alpha}, {1 / (alpha * (scales == 0 ? 1 : scales))}};
  }
  return all;
}

std::vector<Mistake> mistakes(const Case& call) {
  std::vector<Mistake> all;
  for (const Names& names : {Names{"a"}, Names{"b"}, Names{"a", "b"}}) {
    Mistake mistake{"FNUZ read as OCP", "e4m3fnuz codes are decoded as e4m3, whose bias is 1 less",
                    call};
    bool applies = true;
    for (const std::string_view name : names) {
      applies = applies && call[name].dtype == DType::e4m3fnuz;
      Tensor& codes = mistake.instead.tensors[std::string(name)];
      codes = codes.viewed_as(codes.retyped(DType::e4m3));
      mistake.instead.options.reset(std::string(name) + "_format");
    }
    if (applies) all.push_back(mistake);
  }
  if ((call.has("a_global_scale") || call.has("b_global_scale")) &&
      !call.has_convention("inverse_global_scale")) {
    all.push_back(declarable(call, "inverse global scale", "the global scales divide",
                             "conventions",
                             call.options.word("conventions") + "+inverse_global_scale"));
  }
  for (const std::string name : {"a", "b"}) {
    if (call[name].dtype != DType::e2m1) continue;
    all.push_back({"FP4 halves swapped",
                   "one operand's first code of a pair is read from the high half of its byte",
                   call});
    const Tensor swapped = all.back().instead.tensors[name] = Tensor::dense_copy(call[name]);
    for (std::uint8_t& byte : std::span(swapped.as<std::uint8_t>(), swapped.elements()))
      byte = std::rotl(byte, 4);
  }
  return all;
}

}  // namespace
}  // namespace ops::scaled_matmul

ScaledMatmulArgs scaled_matmul_args(const Case& call) {
  const Options& options = call.options;
  return {.a = call["a"],
          .b = call["b"],
          .a_scale = call["a_scale"],
          .b_scale = call["b_scale"],
          .out = call["out"],
          .options = {block_of(options, "a_block"), block_of(options, "b_block"),
                      options.real("alpha")},
          .a_global_scale = call["a_global_scale"],
          .b_global_scale = call["b_global_scale"]};
}

Op scaled_matmul_definition() {
  using namespace ops::scaled_matmul;
  return {
      .name = "scaled_matmul",
      .schema = {input("a", "M K").as_operand().fp8_by("a_format"),
                 input("b", "N K").as_operand().fp8_by("b_format"),
                 input("a_scale", "blocks").scaling("a"), input("b_scale", "blocks").scaling("b"),
                 input("a_global_scale", "").optional("a_global_scale").added(),
                 input("b_global_scale", "").optional("b_global_scale").added(),
                 output("out", "M N")},
      .options = {format_option("a_format").with_added_choices({"e2m1"}),
                  format_option("b_format").with_added_choices({"e2m1"}), block_option("a_block"),
                  block_option("b_block"), OptionSpec::real("alpha", 1.0),
                  dtype_option("out_dtype")},
      .fields = with_common_fields(
          {count_field("M"), width_field("K"), width_field("N"), scales_field(),
           OptionSpec::word("scale_rule", {"amax", "mx", "nvfp4", "e8m0"}),
           OptionSpec::flag("a_global_scale").added(), OptionSpec::flag("b_global_scale").added()},
          with_common_families({})),
      .sheets = sheets_of,
      .plan = plan,
      .generate = generate_inputs,
      .mistakes = mistakes,
      .terms = terms,
      .flops =
          [](const Case& call, bool) {
            const ScaledMatmulProblem problem = validate(scaled_matmul_args(call));
            return 2.0 * problem.out_shape.elements() * problem.depth;
          },
      .examples = scaled_matmul_examples(),
      .model_sizes = {{"K", ModelSize::hidden}, {"N", ModelSize::kv_width}},
      .python = {.positional = 4, .guessed_first = true},
      .suit_conventions = suit_conventions,
      .imply = imply};
}

}  // namespace kernvet
