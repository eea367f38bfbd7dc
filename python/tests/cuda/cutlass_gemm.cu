// linear by CUTLASS's warp-specialized GEMM, in the form that a macro names: CLUSTERED_HOPPER,
// BLACKWELL or BLACKWELL_PAIRS. With none, it is Hopper's for single blocks.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <kernvet/plugin.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using Element = cutlass::bfloat16_t;
#if defined(BLACKWELL) || defined(BLACKWELL_PAIRS)
using Arch = cutlass::arch::Sm100;
#else
using Arch = cutlass::arch::Sm90;
#endif
#if defined(BLACKWELL_PAIRS)
using Tile = cute::Shape<cute::_256, cute::_128, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_2, cute::_1>;
using Schedule = cutlass::gemm::KernelTmaWarpSpecialized2SmSm100;
using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecialized2Sm;
#elif defined(BLACKWELL)
using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
using Schedule = cutlass::gemm::KernelTmaWarpSpecialized1SmSm100;
using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecialized1Sm;
#else
using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
#ifdef CLUSTERED_HOPPER
using Cluster = cute::Shape<cute::_2, cute::_2, cute::_1>;
#else
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
#endif
using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
#endif
using ByRows = cutlass::layout::RowMajor;
constexpr int kAlignment = 8;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, cutlass::arch::OpClassTensorOp, Tile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, ByRows, kAlignment,
    Element, ByRows, kAlignment, EpilogueSchedule>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, cutlass::arch::OpClassTensorOp, Element, ByRows, kAlignment, Element,
    cutlass::layout::ColumnMajor, kAlignment, float, Tile, Cluster,
    cutlass::gemm::collective::StageCount<3>, Schedule>::CollectiveOp;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>>;

static int linear(const kernvet_call* call) {
  const kernvet_tensor* x = call->tensor(call, "x");
  const kernvet_tensor* weight = call->tensor(call, "weight");
  const auto n = static_cast<int>(weight->shape[0]), k = static_cast<int>(weight->shape[1]);
  int m = 1;
  for (int axis = 0; axis < x->rank - 1; ++axis) m *= static_cast<int>(x->shape[axis]);
  if (m == 0) return KERNVET_OK;
  const auto rows_of = [](std::int64_t length) {
    return cute::make_stride(length, cute::_1(), std::int64_t{0});
  };
  const Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k},
      {static_cast<Element*>(x->data), rows_of(k), static_cast<Element*>(weight->data), rows_of(k)},
      {{},
       nullptr,
       rows_of(n),
       static_cast<Element*>(call->tensor(call, "out")->data),
       rows_of(n)}};
  return Gemm()(arguments) == cutlass::Status::kSuccess ? KERNVET_OK : -1;
}

// CuTe's headers make a missing initializer an error.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

const kernvet_plugin* kernvet_plugin_v1() {
  static const kernvet_kernel kernel = {.op = "linear",
                                        .accepts = "x weight",
                                        .outputs = "out",
                                        .dtypes = "bf16",
                                        .fixed = "K=8:4096:8 N=8:4096:8",
                                        .run = linear};
  static const kernvet_plugin plugin = {
      .name = "cutlass", .flags = KERNVET_CUDA_POINTERS, .kernel_count = 1, .kernels = &kernel};
  return &plugin;
}
