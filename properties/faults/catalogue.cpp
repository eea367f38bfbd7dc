#include "properties/faults/catalogue.h"

#include <fmt/core.h>

#include <algorithm>

#include "properties/faults/small_kernels.h"
#include "support/error.h"

namespace kernvet::faults {
namespace {

struct Control {
  std::string_view name;
  Style style;
  std::string_view precision;
};

constexpr Control kControls[] = {{"sound:tensor_core", Style::tensor_core, "default"},
                                 {"sound:two_pass", Style::two_pass, "f32"},
                                 {"sound:split_keys", Style::split_keys, "default+reciprocal"},
                                 {"sound:eager", Style::eager, "eager"}};

// With every op, or with `only` that one.
Backend small_backend(std::string_view name, const Control& control, std::string_view fault,
                      const Op* only) {
  Backend backend{
      {.name = std::string(name),
       .summary = fault.empty() ? "a small sound kernel" : "a small kernel with a planted fault",
       .declared_options =
           fmt::format(R"({{"precision":"{}","deterministic":true}})", control.precision)}};
  for (const Op* op : all_ops()) {
    if (!small_kernels().contains(op->name) || (only != nullptr && only != op)) continue;
    const Kernel kernel = [run = small_kernels().at(op->name).run,
                           variant = Variant{control.style, fault}](const Case& call) {
      const auto is_f64 = [](const auto& named) { return named.second.dtype == DType::f64; };
      if (std::ranges::any_of(call.tensors, is_f64))
        throw Unsupported("the small kernels sum in f32");
      run(call, variant);
    };
    backend.add(op->name, kernel, {.additions = true});
  }
  return backend;
}

}  // namespace

std::span<const Fault> catalogue() {
  static const std::vector<Fault> all = [] {
    std::vector<Fault> faults;
    for (const auto& [op, kernel] : small_kernels())
      faults.insert(faults.end(), kernel.faults.begin(), kernel.faults.end());
    std::ranges::stable_sort(faults, {}, &Fault::kind);
    return faults;
  }();
  return all;
}

Names sound_backend_names() {
  Names names;
  for (const Control& control : kControls) names.push_back(control.name);
  return names;
}

Backend load_backend(std::string_view name) {
  for (const Control& control : kControls) {
    if (name == control.name) return small_backend(name, control, {}, nullptr);
  }
  if (name.starts_with("sound:")) reject_unknown("backend", name, sound_backend_names());
  if (!name.starts_with("fault:")) return load_builtin_backend(name);
  Names known;
  for (const Fault& fault : catalogue()) {
    if (name.substr(6) == fault.name) {
      return small_backend(name, kControls[0], fault.name.substr(fault.name.find('.') + 1),
                           &fault.op());
    }
    known.push_back(fault.name);
  }
  throw InvalidInput(
      fmt::format("unknown fault {}; the nearest is '{}' (`kernvet faults --list` names them all)",
                  in_quotes(name.substr(6)), nearest_name(name.substr(6), known)));
}

}  // namespace kernvet::faults
