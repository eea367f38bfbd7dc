#include "properties/ops/common/common_inputs.h"

namespace kernvet {

Shape rows_shape(const Descriptor& descriptor, Index width) {
  const Shape rows{descriptor.size("T"), width};
  return descriptor.fields.is_set("B") ? rows.inserted(0, descriptor.size("B")) : rows;
}

void add_d_out(const Descriptor& descriptor, const Shape& shape, Case& call) {
  if (!descriptor.fields.flag("backward")) return;
  call.tensors["d_out"] = draw_tensor(descriptor, "d_out", descriptor.dtype(), shape,
                                      common_family(descriptor.family()));
}

void add_rope_tables(const Descriptor& descriptor, DType dtype, const Shape& shape,
                     const std::string& prefix, Case& call) {
  const Stream stream(descriptor, "angles");
  const auto tangent = [&](Index i) { return 2 * stream.normal(i); };  // of half the angle
  call.tensors[prefix + "cos"] =
      tabulate(dtype, shape, [&](Index i) { return 2 / (1 + tangent(i) * tangent(i)) - 1; });
  call.tensors[prefix + "sin"] = tabulate(
      dtype, shape, [&](Index i) { return 2 * tangent(i) / (1 + tangent(i) * tangent(i)); });
}

void set_out_dtype(const Descriptor& descriptor, Case& call) {
  if (!call.options.is_set("out_dtype"))
    call.options.set("out_dtype", descriptor.fields.word("dtype"));
}

}  // namespace kernvet
