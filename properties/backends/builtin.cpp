// The backends that come with kernvet, by name.
#include "optimized/cpu/runtime/runtime.h"
#include "properties/backends/cpu_backend.h"
#include "properties/backends/cu_backend.h"
#include "properties/backends/cuda_backend.h"
#include "properties/backends/plugin_backend.h"
#include "reference/numerics/number_format.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

void reference_kernel(const Case& call) {
  // An op with stages would start each from the stored one before it, and none is written yet.
  Case whole = call.op->has_stages ? call.inputs_only() : call;
  whole.options.reset("sample_rows");
  const reference::Expectations expectations = run_reference(whole, reference::float64_precision());
  for (const std::string_view name : call.stored_outputs()) {
    reference::write_all(call[name], expectations.find(name)->second.value.as<double>());
  }
}

Backend reference_backend() {
  Backend backend{{.name = "reference",
                   .summary = "float64, the specification",
                   .declared_options = R"({"deterministic":true})",
                   .writes_f64 = true}};
  for (const Op* op : all_ops()) backend.add(op->name, reference_kernel, {.additions = true});
  return backend;
}

}  // namespace

void refuse_other_conventions(const Case& call) {
  for (const std::string_view convention : split(call.options.word("conventions"), "+")) {
    // These change only an option's default, or ask less of a kernel.
    if (!contains({"top_left", "no_saturate", "empty_nan", "finite_padding", "scores_fit",
                   "finite_input"},
                  convention))
      throw Unsupported(fmt::format("these kernels do not follow the convention {}", convention));
  }
}

Names builtin_backend_names() { return {"reference", "cpu", "cuda", "cuda-emulated", "cuda-ptx"}; }

Backend load_builtin_backend(std::string_view name) {
  if (name.ends_with(".cu")) return cu_backend(std::string(name));
  if (name.ends_with(".so") || name.find('/') != std::string_view::npos)
    return plugin_backend(std::string(name));
  if (name == "reference") return reference_backend();
  if (name == "cpu") return cpu_backend(name, cpu::simd_targets().front());
  if (name.starts_with("cpu:")) return cpu_backend(name, name.substr(4));
  if (name.starts_with("cuda") && contains(builtin_backend_names(), split(name, ":")[0]))
    return cuda_backend(name);
  reject_unknown("backend", name, builtin_backend_names());
}

}  // namespace kernvet
