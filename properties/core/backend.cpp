#include "properties/core/backend.h"

#include "optimized/cpu/runtime.h"
#include "properties/core/cpu_backend.h"
#include "reference/number_format.h"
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
  for (const Op* op : all_ops()) backend.add(op->name, reference_kernel);
  return backend;
}

}  // namespace

void Backend::add(std::string_view op, Kernel kernel) {
  if (kernels.insert_or_assign(std::string(op), std::move(kernel)).second)
    info.ops.emplace_back(op);
}

Names builtin_backend_names() { return {"reference", "cpu", "cuda", "cuda-emulated"}; }

Backend load_builtin_backend(std::string_view name) {
  if (name == "reference") return reference_backend();
  if (name == "cpu") return cpu_backend(name, cpu::simd_targets().front());
  if (name.starts_with("cpu:")) return cpu_backend(name, name.substr(4));
  if (contains(builtin_backend_names(), name)) {
    throw Unsupported("this version of kernvet has no CUDA kernels");
  }
  reject_unknown("backend", name, builtin_backend_names());
}

std::vector<OutputSlot> slots_for(const Case& inputs, const BackendInfo& backend,
                                  const std::function<bool(std::string_view)>& wanted) {
  std::vector<OutputSlot> slots = inputs.op->plan(inputs);
  std::erase_if(slots, [&](const OutputSlot& slot) { return slot.extra && !wanted(slot.name); });
  for (OutputSlot& slot : slots) {
    if (backend.writes_f64 && is_float(slot.dtype) && !slot.exact) slot.dtype = DType::f64;
  }
  return slots;
}

}  // namespace kernvet
