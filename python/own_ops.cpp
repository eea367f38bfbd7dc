#include "python/own_ops.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "fixtures/io/tensor_file.h"
#include "properties/judge/effort.h"
#include "properties/judge/judge.h"
#include "properties/op/own_op.h"
#include "properties/op/sampling.h"
#include "properties/op/values.h"
#include "properties/worker/parcels.h"
#include "python/tensors.h"
#include "reference/bounds/long_sums.h"
#include "reference/bounds/products.h"
#include "support/machine.h"

namespace kernvet {
namespace {

using reference::Matrix;
using reference::Precision;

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

Eigen::Map<Matrix> matrix_in(const Doubles<3>& batch, std::size_t i) {
  return {batch.data() + i * batch.shape(1) * batch.shape(2), static_cast<Index>(batch.shape(1)),
          static_cast<Index>(batch.shape(2))};
}

// The tensors are named as Expected's members, and the kernel's output is "got".
reference::Expected expected_in(TensorMap& parts, bool is_exact) {
  return {.value = parts["value"],
          .variance = parts["variance"],
          .drift = parts["drift"],
          .exact = is_exact,
          .alternative = parts["alternative"],
          .is_measured = true};
}

// The rules for precision and for sums. Each bound_* fills `bounds` with how far a sound kernel's
// sums may be off.
void define_precision(nb::module_& module) {
  using Text = const std::string&;
  using Batch = const Doubles<3>&;
  nb::class_<Precision>(module, "Precision")
      .def("__init__",
           [](Precision* precision, Text presets, Text operands) {
             const DType dtype = dtype_named(operands).value();
             new (precision)
                 Precision(dtype == DType::f64 ? reference::float64_precision()
                                               : reference::precision_of(presets, dtype, dtype));
           })
      .def_prop_ro("roundoff", &Precision::roundoff)
      .def_prop_ro("operand_roundoff", &Precision::operand_roundoff)
      .def_prop_ro("flushed_below", &Precision::accumulator_underflow)
      .def_prop_ro("truncates",
                   [](const Precision& own) { return !own.of_products().errs_independently; })
      .def_ro("tf32", &Precision::tf32)
      .def_ro("tanh_error", &Precision::tanh_error)
      .def_ro("sigmoid_by_tanh", &Precision::sigmoid_by_tanh)
      .def_ro("rounds_as_written", &Precision::rounds_as_written)
      .def_ro("rounds_every_step", &Precision::rounds_scores)
      .def_ro("rearranged", &Precision::rearranged)
      .def("bound_row_sums",
           [](const Precision& own, Batch terms, Batch bounds) {
             matrix_in(bounds, 0) =
                 reference::row_sum_error(matrix_in(terms, 0), own.of_plain_sums());
           })
      .def("bound_products",
           [](const Precision& own, Batch a, Batch b, Batch bounds) {
             for (std::size_t i = 0; i < a.shape(0); ++i) {
               const Matrix right = matrix_in(b, i);
               matrix_in(bounds, i) =
                   reference::matmul(matrix_in(a, i), reference::as_is(right), own).error.bound();
             }
           })
      // `sums` holds three rows: the totals, the sums of squares, and the numbers of terms.
      .def("bound_unseen_sums", [](const Precision& own, Batch sums, double chance_of_equal,
                                   bool are_products, double least_roundoff, Batch bounds) {
        reference::Accumulator accumulator = are_products ? own.of_products() : own.of_plain_sums();
        accumulator.roundoff = std::max(accumulator.roundoff, least_roundoff);
        const Matrix total = matrix_in(sums, 0), squares = matrix_in(sums, 1);
        matrix_in(bounds, 0) = reference::unseen_sum_error(total, squares, matrix_in(sums, 2),
                                                           chance_of_equal, accumulator);
        if (const double u = own.operand_roundoff(); are_products && u > 0)
          matrix_in(bounds, 0) +=
              reference::term_rounding(u, total + squares.sqrt(), squares).bound();
      });
}

// The judge's own rules, by which the reference decides whether its estimate needs more reruns.
void define_judge(nb::module_& module) {
  module.def("judge_output", [](const Given& given, bool is_exact) {
    TensorMap parts = borrowed(given);
    const OutputVerdict verdict = judge_output("", parts["got"], expected_in(parts, is_exact));
    return std::pair(verdict.ratio, verdict.wrong);
  });
  module.def("is_skewed", [](const Given& given) {
    TensorMap parts = borrowed(given);
    const ErrorStatistics statistics = statistics_of(parts["got"], expected_in(parts, false));
    return statistics.biased() || statistics.too_spread();
  });
  module.def("looks_random", [](const Given& given) {
    return std::ranges::all_of(borrowed(given),
                               [](const auto& named) { return looks_random(named.second); });
  });
  module.def("allowance", [](const Given& given, const std::string& stored, bool is_exact) {
    TensorMap parts = borrowed(given);
    Returned returned;
    // An exact output's allowance is its drift, which is only borrowed.
    add("",
        Tensor::dense_copy(allowance_of(expected_in(parts, is_exact), dtype_named(stored).value())),
        returned);
    return returned.at("");
  });
  module.def("sample_indices", sample_indices);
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
  module.def("allow_threads_after_fork", allow_threads_after_fork);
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
  define_precision(module);
  define_judge(module);
}

}  // namespace kernvet
