#include "python/own_ops.h"

#include <nanobind/stl/vector.h>

#include "fixtures/io/tensor_file.h"
#include "properties/judge/effort.h"
#include "properties/op/own_op.h"
#include "properties/op/values.h"
#include "properties/worker/parcels.h"
#include "python/tensors.h"
#include "reference/bounds/long_sums.h"
#include "reference/bounds/products.h"

namespace kernvet {
namespace {

using reference::Matrix;

template <std::size_t Rank>
using Doubles = nb::ndarray<double, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

// `answer(json, tensors)` returns the same two. Copies of the result only refer to it, since they
// may end on a thread that does not hold the GIL.
Ask asking(nb::handle answer) {
  return [answer](const Parcel& question) {
    const nb::gil_scoped_acquire gil;
    Returned tensors;
    for (const auto& [name, tensor] : question.tensors) add(name, tensor, tensors);
    const auto [json, given] =
        nb::cast<std::pair<std::string, Given>>(answer(question.json, tensors));
    Parcel parcel{json};
    for (const auto& [name, tensor] : borrowed(given))
      parcel.tensors[name] = Tensor::dense_copy(tensor);
    return parcel;
  };
}

reference::Precision precision_for(const std::string& presets, const std::string& operands) {
  const DType dtype = dtype_named(operands).value();
  return dtype == DType::f64 ? reference::float64_precision()
                             : reference::precision_of(presets, dtype, dtype);
}

Eigen::Map<Matrix> matrix_in(const Doubles<3>& batch, std::size_t i) {
  return {batch.data() + i * batch.shape(1) * batch.shape(2), static_cast<Index>(batch.shape(1)),
          static_cast<Index>(batch.shape(2))};
}

}  // namespace

void define_own_ops(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Op>(module, "OwnOp")
      .def(
          "__init__",
          [](Op* op, Text description, const nb::callable& answer) {
            new (op) Op(make_own_op(description, asking(answer)));
          },
          nb::keep_alive<1, 3>());
  module.def("answer_questions", [](int socket, const nb::callable& answer) {
    const nb::gil_scoped_release released;
    answer_questions(Channel(socket), asking(answer));
  });
  module.def("usable_bytes", usable_bytes);
  module.def("read_tensors", [](Text path) {
    const io::TensorFile file = io::read_tensors(path, "");
    Returned tensors;
    for (const auto& [name, tensor] : file.tensors) add(name, Tensor::dense_copy(tensor), tensors);
    for (const auto& [name, tensor] : file.foreign) {  // FP4 comes as bytes, of two codes each
      if (tensor.type != "F4" || tensor.shape.rank() == 0) continue;
      const Shape shape = tensor.shape.with(-1, tensor.shape[-1] / 2);
      if (io::claimed_bytes(name, DType::u8, shape) != static_cast<double>(tensor.bits.elements()))
        continue;
      add(name, Tensor::dense_copy(TensorView::dense(tensor.bits.data, DType::u8, shape)), tensors);
    }
    return std::pair(std::map(file.metadata.begin(), file.metadata.end()), tensors);
  });

  // Fills `values` from a family that every op has, or uniformly from [0, 1).
  module.def("draw", [](std::uint64_t seed, Text name, Text family, const Doubles<1>& values) {
    const Stream stream(seed, name);
    const Distribution distribution = common_family(family);
    const bool is_uniform = family == "uniform";
    for (Index i = 0, count = static_cast<Index>(values.size()); i < count; ++i)
      values.data()[i] = is_uniform ? stream.uniform(i) : distribution(stream, i);
  });
  // These two fill `bounds` with how far a sound kernel's sums may be off.
  module.def("bound_row_sums",
             [](const Doubles<3>& terms, Text operands, const Doubles<3>& bounds) {
               matrix_in(bounds, 0) = reference::row_sum_error(
                   matrix_in(terms, 0), precision_for("", operands).of_plain_sums());
             });
  module.def("bound_products", [](const Doubles<3>& a, const Doubles<3>& b, Text presets,
                                  Text operands, const Doubles<3>& bounds) {
    const reference::Precision precision = precision_for(presets, operands);
    for (std::size_t i = 0; i < a.shape(0); ++i) {
      const Matrix right = matrix_in(b, i);
      matrix_in(bounds, i) =
          reference::matmul(matrix_in(a, i), reference::as_is(right), precision).error.bound();
    }
  });
}

}  // namespace kernvet
