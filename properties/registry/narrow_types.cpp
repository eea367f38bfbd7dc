#include "properties/registry/narrow_types.h"

#include <cmath>

#include "properties/op/case.h"
#include "properties/op/tensor_names.h"
#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "reference/spec/checks.h"

namespace kernvet {

Tensor from_e8m0(const TensorView& bytes) {
  const std::vector<double> exponents = reference::read_all(bytes.retyped(DType::u8));
  return tabulate(DType::f32, bytes.shape, [&](Index i) {
    return exponents[i] == 255 ? std::nan("")
                               : std::ldexp(1.0, static_cast<int>(exponents[i]) - 127);
  });
}

void read_narrow_types(const Op& op, io::TensorFile& file) {
  std::erase_if(file.foreign, [&](const auto& named) {
    const auto& [name, tensor] = named;
    const bool is_fp4 = tensor.type == "F4";
    const TensorSpec* spec = op.schema.find(canonical_name(op, name, DType::none));
    if (spec == nullptr ||
        (is_fp4 ? spec->format_option.empty() : tensor.type != "F8_E8M0" || spec->scale_of.empty()))
      return false;
    // F4's shape counts codes, not bytes.
    if (is_fp4 && (tensor.shape.rank() == 0 || tensor.shape[-1] % 2 != 0))
      reject("tensor {} is F4 {}, whose width is odd", in_quotes(name), to_string(tensor.shape));
    const Shape shape = is_fp4 ? tensor.shape.with(-1, tensor.shape[-1] / 2) : tensor.shape;
    const double needed = io::claimed_bytes("tensor " + in_quotes(name), DType::u8, shape);
    if (needed != static_cast<double>(tensor.bits.elements())) {
      reject("tensor {} is {} {}, which takes {} bytes, but it is given {}", in_quotes(name),
             tensor.type, to_string(tensor.shape), needed, tensor.bits.elements());
    }
    const Tensor bytes =
        tensor.bits.viewed_as(TensorView::dense(tensor.bits.data, DType::e2m1, shape));
    file.tensors[name] = is_fp4 ? bytes : from_e8m0(bytes);
    return true;
  });
}

void widen_e4m3_scales(Case& call) {
  for (auto& [name, tensor] : call.tensors) {
    if (tensor.dtype == DType::e4m3 && !call.op->schema.at(name).scale_of.empty())
      tensor = reference::converted(tensor, DType::f32);
  }
}

}  // namespace kernvet
