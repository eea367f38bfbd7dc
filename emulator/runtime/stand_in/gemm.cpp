#include "emulator/runtime/stand_in/gemm.h"

#include <fmt/core.h>

#include <Eigen/Core>
#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "emulator/machine/encodings.h"
#include "emulator/machine/fault.h"
#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {
namespace {

template <class Sum>
using GemmBlock = Eigen::Matrix<Sum, Eigen::Dynamic, Eigen::Dynamic>;

// Calls `use` with the host's pointer to the data, as one to the type's elements, or to FP8's
// codes.
template <class Use>
auto with_elements(const void* data, BlasType type, Use use) {
  void* first = host_pointer(data);
  switch (type) {
    case BlasType::e4m3:
    case BlasType::e5m2: return use(static_cast<std::uint8_t*>(first));
    case BlasType::f16: return use(static_cast<Eigen::half*>(first));
    case BlasType::bf16: return use(static_cast<Eigen::bfloat16*>(first));
    case BlasType::f32: return use(static_cast<float*>(first));
    default: return use(static_cast<double*>(first));
  }
}

// A product that is being computed, and the bytes that it has touched.
struct RunningGemm : Gemm {
  std::vector<Footprint::Span> touched;

  void touch(Address first, Index element_bytes, const BlasMatrix& matrix) {
    const Footprint::Use use = &matrix == &d ? Footprint::Use::write : Footprint::Use::read;
    const Index rows_at_once = matrix.row_stride == 1 ? matrix.rows : 1;
    const Index columns_at_once =
        rows_at_once == 1 && matrix.column_stride == 1 ? matrix.columns : 1;
    for (Index j = 0; j < matrix.columns; j += columns_at_once) {
      for (Index i = 0; i < matrix.rows; i += rows_at_once) {
        const Address begin =
            first + (i * matrix.row_stride + j * matrix.column_stride) * element_bytes;
        touched.push_back({begin, begin + rows_at_once * columns_at_once * element_bytes, use});
      }
    }
  }
};

// Calls visit(element, row, column) for one batch of the matrix, which must be in device memory.
template <class Visit>
void visit_operand(RunningGemm& gemm, const BlasMatrix& matrix, const char* name, Index batch,
                   Visit visit) {
  const DeviceMemory& memory = device().memory;
  const void* data = matrix.data;
  if (matrix.is_list) {
    const void* const* pointer = static_cast<const void* const*>(data) + batch;
    memory.check_range(static_cast<const void*>(pointer), sizeof data,
                       fmt::format("{}'s pointer to {}", gemm.call, name));
    data = *reinterpret_cast<const void* const*>(host_pointer(static_cast<const void*>(pointer)));
  }
  with_elements(data, matrix.type, [&](auto* first) {
    constexpr auto kBytes = static_cast<Index>(sizeof *first);
    const char* on_device = static_cast<const char*>(data) + batch * matrix.batch_stride * kBytes;
    first += batch * matrix.batch_stride;
    // Only a vector's stride may be negative, so the first and last elements bound the others.
    const Index last =
        (matrix.rows - 1) * matrix.row_stride + (matrix.columns - 1) * matrix.column_stride;
    memory.check_range(on_device + std::min<Index>(last, 0) * kBytes, (std::abs(last) + 1) * kBytes,
                       fmt::format("{}'s operand {}", gemm.call, name));
    gemm.touch(reinterpret_cast<Address>(on_device), kBytes, matrix);
    for (Index j = 0; j < matrix.columns; ++j) {
      for (Index i = 0; i < matrix.rows; ++i)
        visit(first[i * matrix.row_stride + j * matrix.column_stride], i, j);
    }
  });
}

template <class Sum>
Sum read_scale(const Gemm& gemm, const void* scale, const char* name) {
  if (scale == nullptr) throw Error::invalid_value;
  const auto range = device().memory.range_of(scale);
  if (!gemm.has_scales_on_device && range && range->kind == DeviceMemory::Kind::device) {
    throw Fault(Fault::Kind::memory,
                fmt::format("{}'s {} is in device memory, but the pointer mode is the host's",
                            gemm.call, name));
  }
  return with_elements(scale, gemm.scale_type, [&](auto* value) {
    if (gemm.has_scales_on_device)
      device().memory.check_range(scale, sizeof *value, fmt::format("{}'s {}", gemm.call, name));
    return static_cast<Sum>(*value);
  });
}

// A program that lets tensor cores narrow its f32 factors gets that error here too.
float narrowed_factor(float value, BlasCompute compute) {
  if (compute == BlasCompute::f32_from_f16) return static_cast<float>(Eigen::half(value));
  if (compute == BlasCompute::f32_from_bf16) return static_cast<float>(Eigen::bfloat16(value));
  if (compute != BlasCompute::f32_from_tf32 || !std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000) & ~0x1FFFU);
}

template <class Sum>
GemmBlock<Sum> read_factor(RunningGemm& gemm, const BlasMatrix& matrix, const char* name,
                           Index batch) {
  GemmBlock<Sum> block(matrix.rows, matrix.columns);
  visit_operand(gemm, matrix, name, batch, [&]<class T>(T value, Index i, Index j) {
    if constexpr (std::is_same_v<T, float>) value = narrowed_factor(value, gemm.compute);
    if constexpr (std::is_same_v<T, std::uint8_t>) {
      block(i, j) = float_of(matrix.type == BlasType::e4m3 ? decoded<kE4m3Encoding>(value)
                                                           : decoded<kE5m2Encoding>(value));
    } else {
      block(i, j) = static_cast<Sum>(value);
    }
  });
  return block;
}

// cuBLASLt's GELU is the approximation with tanh.
template <class Sum>
Sum activated(Sum x, Gemm::Activation activation) {
  if (activation == Gemm::Activation::none) return x;
  if (activation == Gemm::Activation::relu) return x < 0 ? 0 : x;
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return static_cast<Sum>(0.5 * x * (1 + std::tanh(inner)));
}

template <class Sum>
void run_gemm_in(RunningGemm& gemm) {
  const Sum alpha = read_scale<Sum>(gemm, gemm.alpha, "alpha");
  const Sum beta = read_scale<Sum>(gemm, gemm.beta, "beta");
  for (Index batch = 0; batch < gemm.batches; ++batch) {
    GemmBlock<Sum> sums = GemmBlock<Sum>::Zero(gemm.d.rows, gemm.d.columns);
    // An operand whose scale is zero is not read, so it may hold NaN.
    if (alpha != 0 && gemm.a.columns > 0) {
      const GemmBlock<Sum> a = read_factor<Sum>(gemm, gemm.a, "A", batch);
      sums.noalias() = a * read_factor<Sum>(gemm, gemm.b, "B", batch);
      for (const void* scale : gemm.factor_scales) {
        if (scale == nullptr) continue;
        visit_operand(gemm, {scale, BlasType::f32, 1, 1}, "scale", 0,
                      [&](auto value, Index, Index) { sums *= static_cast<Sum>(value); });
      }
      sums *= alpha;
    }
    if (beta != 0) {
      visit_operand(gemm, gemm.c, "C", batch, [&](auto value, Index i, Index j) {
        sums(i, j) += beta * static_cast<Sum>(value);
      });
    }
    if (gemm.bias.data != nullptr) {
      visit_operand(gemm, gemm.bias, "bias", batch, [&](auto value, Index i, Index) {
        for (Index j = 0; j < sums.cols(); ++j) sums(i, j) += static_cast<Sum>(value);
      });
    }
    const char* result = gemm.d.data == gemm.c.data ? "C" : "D";
    visit_operand(gemm, gemm.d, result, batch, [&]<class T>(T& value, Index i, Index j) {
      value = static_cast<T>(activated(sums(i, j), gemm.activation));
    });
  }
}

bool has_known_types(const Gemm& gemm) {
  const BlasType factors = gemm.a.type, result = gemm.d.type;
  const auto is_half = [](BlasType type) {
    return type == BlasType::f16 || type == BlasType::bf16;
  };
  const auto are_all = [&](BlasType type) {
    return factors == type && result == type && gemm.scale_type == type;
  };
  if (gemm.c.type != result ||
      (gemm.bias.data != nullptr && gemm.bias.type != result && gemm.bias.type != BlasType::f32))
    return false;
  using enum BlasCompute;
  const std::set<BlasType> both{factors, gemm.b.type};
  if (both == std::set{BlasType::e4m3} || both == std::set{BlasType::e4m3, BlasType::e5m2}) {
    return gemm.compute == f32 && gemm.scale_type == BlasType::f32 &&
           (is_half(result) || result == BlasType::f32);
  }
  if (both.size() > 1 || gemm.factor_scales[0] != nullptr || gemm.factor_scales[1] != nullptr)
    return false;
  switch (gemm.compute) {
    case f16:
    case f16_pedantic: return are_all(BlasType::f16);
    case f64:
    case f64_pedantic: return are_all(BlasType::f64);
    case f32:
    case f32_pedantic:
    case f32_from_f16:
    case f32_from_bf16:
    case f32_from_tf32:
      return (is_half(factors) || factors == BlasType::f32) && gemm.scale_type == BlasType::f32 &&
             (result == factors || result == BlasType::f32);
  }
  return false;
}

std::string name_of_blas_type(BlasType type) {
  static constexpr std::pair<int, const char*> kNames[] = {
      {0, "R_32F"}, {1, "R_64F"},  {2, "R_16F"},   {3, "R_8I"},       {4, "C_32F"},
      {5, "C_64F"}, {10, "R_32I"}, {14, "R_16BF"}, {28, "R_8F_E4M3"}, {29, "R_8F_E5M2"}};
  for (const auto& [number, name] : kNames) {
    if (number == static_cast<int>(type)) return fmt::format("CUDA_{}", name);
  }
  return fmt::format("cudaDataType {}", static_cast<int>(type));
}

}  // namespace

BlasMatrix BlasMatrix::by_columns(const void* data, BlasType type, Index rows, Index columns,
                                  Index leading, Index batch_stride) {
  if (rows < 0 || columns < 0 || leading < std::max<Index>(rows, 1)) throw Error::invalid_value;
  return {data, type, rows, columns, 1, leading, batch_stride};
}

BlasMatrix BlasMatrix::after(int operation) const {
  if (operation < 0 || operation > 2) throw Error::invalid_value;
  if (operation == 0) return *this;
  return {data, type, columns, rows, column_stride, row_stride, batch_stride, is_list};
}

void check_gemm(const Gemm& gemm) {
  const BlasMatrix &a = gemm.a, &b = gemm.b, &c = gemm.c, &d = gemm.d;
  if (gemm.batches < 0 || a.columns != b.rows || a.rows != d.rows || b.columns != d.columns ||
      c.rows != d.rows || c.columns != d.columns)
    throw Error::invalid_value;
  if (has_known_types(gemm)) return;
  throw Lacking(fmt::format("the emulator lacks {} of {} and {} into {}, with the compute type {}",
                            gemm.call, name_of_blas_type(a.type), name_of_blas_type(b.type),
                            name_of_blas_type(d.type), static_cast<int>(gemm.compute)));
}

void run_gemm(const Gemm& gemm, Stream stream) {
  check_gemm(gemm);
  if (gemm.d.rows == 0 || gemm.d.columns == 0 || gemm.batches == 0) return;
  // A GPU would overwrite a factor while other blocks still read it.
  if (gemm.a.columns > 0 && gemm.d.data != nullptr &&
      (gemm.d.data == gemm.a.data || gemm.d.data == gemm.b.data))
    throw Fault(Fault::Kind::race, fmt::format("{} writes its result over a factor", gemm.call));
  const auto size = [](Index count) { return static_cast<double>(count); };
  if (device().skips(size(gemm.batches) * size(gemm.d.rows) *
                     size(gemm.d.columns * gemm.a.columns)))
    return;
  RunningGemm running{gemm};
  gemm.d.type == BlasType::f64 ? run_gemm_in<double>(running) : run_gemm_in<float>(running);
  device().streams.submit(stream, std::string(gemm.call), std::move(running.touched));
}

BlasStatus guarded_blas(const std::function<void()>& body) {
  switch (guarded(body)) {
    case Error::none: return BlasStatus::success;
    case Error::invalid_handle: return BlasStatus::not_initialized;
    case Error::invalid_value: return BlasStatus::invalid_value;
    case Error::not_supported: return BlasStatus::not_supported;
    default: return BlasStatus::execution_failed;
  }
}

}  // namespace kernvet::cuda::ptx
