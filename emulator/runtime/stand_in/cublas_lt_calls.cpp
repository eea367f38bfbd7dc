// cuBLASLt's descriptors and its product. A descriptor is an array of its attributes, by their
// numbers in cublasLt.h, and fits the opaque struct that a program may keep it in.
#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstring>

#include "emulator/machine/fault.h"
#include "emulator/runtime/stand_in/calls.h"
#include "emulator/runtime/stand_in/gemm.h"
#include "support/names.h"

namespace kernvet::cuda::ptx {
namespace {

// These two descriptors each have the names of their attributes, and the sizes of those we have.
struct LtLayout {
  enum { type, order, rows, columns, leading, batches, batch_stride };
  static constexpr std::string_view kPrefix = "CUBLASLT_MATRIX_LAYOUT_";
  static constexpr std::string_view kNames =
      "TYPE ORDER ROWS COLS LD BATCH_COUNT STRIDED_BATCH_OFFSET PLANE_OFFSET BATCH_MODE";
  static constexpr std::array<std::size_t, 8> kBytes{4, 4, 8, 8, 8, 4, 8};
  std::array<Index, kBytes.size()> values{};
};

struct LtOperation {
  enum {
    compute,
    scale_type,
    pointer_mode,
    operation_a,
    operation_b,
    operation_c,
    epilogue = 7,
    bias,
    bias_batch_stride = 10,
    multiprocessors = 15,
    a_scale = 17,
    b_scale,
    bias_type = 26
  };
  static constexpr std::string_view kPrefix = "CUBLASLT_MATMUL_DESC_";
  static constexpr std::string_view kNames =
      "COMPUTE_TYPE SCALE_TYPE POINTER_MODE TRANSA TRANSB TRANSC FILL_MODE EPILOGUE BIAS_POINTER 9 "
      "BIAS_BATCH_STRIDE EPILOGUE_AUX_POINTER EPILOGUE_AUX_LD EPILOGUE_AUX_BATCH_STRIDE "
      "ALPHA_VECTOR_BATCH_STRIDE SM_COUNT_TARGET 16 A_SCALE_POINTER B_SCALE_POINTER "
      "C_SCALE_POINTER D_SCALE_POINTER AMAX_D_POINTER EPILOGUE_AUX_DATA_TYPE "
      "EPILOGUE_AUX_SCALE_POINTER EPILOGUE_AUX_AMAX_POINTER FAST_ACCUM BIAS_DATA_TYPE 27 28 29 30 "
      "A_SCALE_MODE B_SCALE_MODE C_SCALE_MODE D_SCALE_MODE";
  static constexpr auto kBytes = [] {
    std::array<std::size_t, 32> bytes{4, 4, 4, 4, 4, 4};
    bytes[epilogue] = bytes[multiprocessors] = bytes[bias_type] = 4;
    bytes[bias] = bytes[bias_batch_stride] = bytes[a_scale] = bytes[b_scale] = 8;
    return bytes;
  }();
  std::array<Index, kBytes.size()> values{};
};

// Its attributes only guide the choice of an algorithm, and we have one.
struct LtPreference {};

struct LtAlgorithm {
  std::uint64_t opaque[8];
  std::size_t workspace_bytes;
  BlasStatus status;
  float waves;
  int reserved[4];
};

template <class Descriptor>
Index& lt_attribute(Descriptor* descriptor, unsigned number, const void* value, std::size_t bytes) {
  if (number >= Descriptor::kBytes.size() || Descriptor::kBytes[number] == 0) {
    const auto names = split(Descriptor::kNames, " ");
    throw Lacking(
        fmt::format("the emulator lacks cuBLASLt's attribute {}{}", Descriptor::kPrefix,
                    number < names.size() ? std::string(names[number]) : std::to_string(number)));
  }
  if (descriptor == nullptr || value == nullptr || bytes != Descriptor::kBytes[number])
    throw Error::invalid_value;
  return descriptor->values[number];
}

template <class Descriptor>
BlasStatus set_lt_attribute(Descriptor* descriptor, unsigned number, const void* from,
                            std::size_t bytes) {
  return guarded_blas([&] {
    Index& value = lt_attribute(descriptor, number, from, bytes);
    std::memcpy(&value, from, bytes);
    if (bytes == 4) value = static_cast<std::int32_t>(value);
  });
}

// With no room, it only gives the attribute's size.
template <class Descriptor>
BlasStatus get_lt_attribute(Descriptor* descriptor, unsigned number, void* to, std::size_t room,
                            std::size_t* bytes) {
  return guarded_blas([&] {
    const std::size_t needed = number < Descriptor::kBytes.size() ? Descriptor::kBytes[number] : 0;
    const Index& value = room == 0 ? lt_attribute(descriptor, number, bytes, needed)
                                   : lt_attribute(descriptor, number, to, room);
    if (room > 0) std::memcpy(to, &value, room);
    give(bytes, needed);
  });
}

template <class Descriptor>
BlasStatus create_lt(Descriptor** to) {
  if (to == nullptr) return BlasStatus::invalid_value;
  *to = new Descriptor;
  return BlasStatus::success;
}

template <class Descriptor>
BlasStatus destroy_lt(Descriptor* descriptor) {
  delete descriptor;
  return BlasStatus::success;
}

BlasMatrix lt_matrix(const LtLayout* layout, Index operation, Index batches) {
  if (layout == nullptr) throw Error::invalid_value;
  const auto& own = layout->values;
  const Index order = own[LtLayout::order];  // by columns, by rows, or in tiles
  if (order != 0 && order != 1) throw Lacking("the emulator lacks cuBLASLt's tiled layouts");
  if (own[LtLayout::batches] != batches)
    throw Lacking("the emulator lacks cublasLtMatmul of operands whose batch counts differ");
  Index rows = own[LtLayout::rows], columns = own[LtLayout::columns];
  if (order == 1) std::swap(rows, columns);
  return BlasMatrix::by_columns(nullptr, static_cast<BlasType>(own[LtLayout::type]), rows, columns,
                                own[LtLayout::leading], own[LtLayout::batch_stride])
      .after(static_cast<int>(order))
      .after(static_cast<int>(operation));
}

void add_lt_epilogue(Gemm& gemm, const LtOperation& operation) {
  constexpr Index kNone = 1, kRelu = 2, kBias = 4, kGelu = 32;
  const auto& own = operation.values;
  const Index epilogue = own[LtOperation::epilogue], activation = epilogue & ~kBias;
  if (epilogue == kNone) return;
  if (activation != 0 && activation != kRelu && activation != kGelu) {
    throw Lacking(fmt::format(
        "the emulator lacks cuBLASLt's epilogue {}: it has only bias, ReLU and GELU", epilogue));
  }
  if (activation != 0)
    gemm.activation = activation == kRelu ? Gemm::Activation::relu : Gemm::Activation::gelu;
  if ((epilogue & kBias) == 0) return;
  if (gemm.d.row_stride != 1)
    throw Lacking("the emulator lacks cuBLASLt's bias with CUBLASLT_ORDER_ROW");
  const Index type = own[LtOperation::bias_type];
  gemm.bias = {std::bit_cast<const void*>(own[LtOperation::bias]),
               type < 0 ? gemm.d.type : static_cast<BlasType>(type),
               gemm.d.rows,
               1,
               1,
               0,
               own[LtOperation::bias_batch_stride]};
}

// The product that the descriptors describe, without its pointers.
Gemm lt_gemm(const LtOperation* operation, const LtLayout* a, const LtLayout* b, const LtLayout* c,
             const LtLayout* d) {
  if (operation == nullptr || d == nullptr) throw Error::invalid_value;
  const auto& own = operation->values;
  if (own[LtOperation::pointer_mode] > 1)
    throw Lacking("the emulator lacks cuBLASLt's pointer modes with a vector of alphas");
  if (own[LtOperation::operation_c] != 0)
    throw Lacking("the emulator lacks cuBLASLt's attribute CUBLASLT_MATMUL_DESC_TRANSC");
  const Index batches = d->values[LtLayout::batches];
  Gemm gemm{.call = "cublasLtMatmul",
            .compute = static_cast<BlasCompute>(own[LtOperation::compute]),
            .scale_type = static_cast<BlasType>(own[LtOperation::scale_type]),
            .has_scales_on_device = own[LtOperation::pointer_mode] == 1,
            .a = lt_matrix(a, own[LtOperation::operation_a], batches),
            .b = lt_matrix(b, own[LtOperation::operation_b], batches),
            .c = lt_matrix(c != nullptr ? c : d, 0, batches),
            .d = lt_matrix(d, 0, batches),
            .batches = batches,
            .factor_scales = {std::bit_cast<const void*>(own[LtOperation::a_scale]),
                              std::bit_cast<const void*>(own[LtOperation::b_scale])}};
  add_lt_epilogue(gemm, *operation);
  return gemm;
}

}  // namespace

extern "C" {

BlasStatus cublasLtMatrixLayoutInit_internal(LtLayout* layout, std::size_t, int type, Index rows,
                                             Index columns, Index leading) {
  if (layout == nullptr) return BlasStatus::invalid_value;
  layout->values = {type, 0, rows, columns, leading, 1};
  return BlasStatus::success;
}
BlasStatus cublasLtMatrixLayoutCreate(LtLayout** to, int type, Index rows, Index columns,
                                      Index leading) {
  if (create_lt(to) != BlasStatus::success) return BlasStatus::invalid_value;
  return cublasLtMatrixLayoutInit_internal(*to, sizeof **to, type, rows, columns, leading);
}
BlasStatus cublasLtMatrixLayoutDestroy(LtLayout* layout) { return destroy_lt(layout); }
BlasStatus cublasLtMatrixLayoutSetAttribute(LtLayout* layout, unsigned number, const void* from,
                                            std::size_t bytes) {
  return set_lt_attribute(layout, number, from, bytes);
}
BlasStatus cublasLtMatrixLayoutGetAttribute(LtLayout* layout, unsigned number, void* to,
                                            std::size_t room, std::size_t* bytes) {
  return get_lt_attribute(layout, number, to, room, bytes);
}

BlasStatus cublasLtMatmulDescInit_internal(LtOperation* operation, std::size_t, int compute,
                                           int scale_type) {
  if (operation == nullptr) return BlasStatus::invalid_value;
  operation->values = {compute, scale_type};
  operation->values[LtOperation::epilogue] = 1;    // none
  operation->values[LtOperation::bias_type] = -1;  // that of the result
  return BlasStatus::success;
}
BlasStatus cublasLtMatmulDescCreate(LtOperation** to, int compute, int scale_type) {
  if (create_lt(to) != BlasStatus::success) return BlasStatus::invalid_value;
  return cublasLtMatmulDescInit_internal(*to, sizeof **to, compute, scale_type);
}
BlasStatus cublasLtMatmulDescDestroy(LtOperation* operation) { return destroy_lt(operation); }
BlasStatus cublasLtMatmulDescSetAttribute(LtOperation* operation, unsigned number, const void* from,
                                          std::size_t bytes) {
  return set_lt_attribute(operation, number, from, bytes);
}
BlasStatus cublasLtMatmulDescGetAttribute(LtOperation* operation, unsigned number, void* to,
                                          std::size_t room, std::size_t* bytes) {
  return get_lt_attribute(operation, number, to, room, bytes);
}

BlasStatus cublasLtMatmulPreferenceInit_internal() { return BlasStatus::success; }
BlasStatus cublasLtMatmulPreferenceCreate(LtPreference** to) { return create_lt(to); }
BlasStatus cublasLtMatmulPreferenceDestroy(LtPreference* preference) {
  return destroy_lt(preference);
}
BlasStatus cublasLtMatmulPreferenceSetAttribute() { return BlasStatus::success; }

BlasStatus cublasLtMatmulAlgoGetHeuristic(void*, const LtOperation* operation, const LtLayout* a,
                                          const LtLayout* b, const LtLayout* c, const LtLayout* d,
                                          const LtPreference*, int room, LtAlgorithm* algorithms,
                                          int* count) {
  if (room < 1 || algorithms == nullptr || count == nullptr) return BlasStatus::invalid_value;
  *count = 0;
  return guarded_blas([&] {
    check_gemm(lt_gemm(operation, a, b, c, d));
    algorithms[(*count)++] = {.status = BlasStatus::success, .waves = 1};
  });
}

BlasStatus cublasLtMatmul(void* handle, const LtOperation* operation, const void* alpha,
                          const void* a, const LtLayout* a_layout, const void* b,
                          const LtLayout* b_layout, const void* beta, const void* c,
                          const LtLayout* c_layout, void* d, const LtLayout* d_layout,
                          const void* /*algorithm*/, void* /*workspace*/,
                          std::size_t /*workspace_bytes*/, Stream stream) {
  if (handle == nullptr) return BlasStatus::not_initialized;
  return guarded_blas([&] {
    Gemm gemm = lt_gemm(operation, a_layout, b_layout, c_layout, d_layout);
    if (gemm.bias.rows > 0 && gemm.bias.data == nullptr) throw Error::invalid_value;
    gemm.alpha = alpha;
    gemm.beta = beta;
    gemm.a.data = a;
    gemm.b.data = b;
    gemm.c.data = c;
    gemm.d.data = d;
    run_gemm(gemm, stream);
  });
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
