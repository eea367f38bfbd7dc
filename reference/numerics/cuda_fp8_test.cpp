// The FP8 and FP4 casts against the CUDA Toolkit's, which also compile for the host.
#include <cmath>

#include "reference/numerics/fp4.h"
#include "reference/numerics/number_format.h"
#include "testing/cast_inputs.h"
#include "testing/helpers.h"

#if __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#if __has_include(<cuda_fp4.h>)
#include <cuda_fp4.h>
#endif

namespace kernvet::testing {
namespace {

TEST(Fp8Casts, AgreeWithCudaOnEvery16BitValueAndEveryTie) {
#if __has_include(<cuda_fp8.h>)
  using namespace reference;
  for (const auto& [dtype, kind] :
       {std::pair(DType::e4m3, __NV_E4M3), std::pair(DType::e5m2, __NV_E5M2)}) {
    for (const float x : hard_cast_inputs(dtype)) {
      for (const bool saturate : {false, true}) {
        const std::uint32_t theirs =
            __nv_cvt_float_to_fp8(x, saturate ? __NV_SATFINITE : __NV_NOSAT, kind);
        const std::uint32_t ours = encode(dtype, x, saturate);
        ASSERT_TRUE(ours == theirs ||
                    (std::isnan(decode(dtype, ours)) && std::isnan(decode(dtype, theirs))))
            << name_of(dtype) << " of " << x << ": " << ours << ", theirs " << theirs;
      }
    }
  }
#else
  GTEST_SKIP() << "the CUDA Toolkit's headers are not here";
#endif
}

// The ties of E2M1 are E4M3 values, so their neighbours in f32 are added.
TEST(Fp4Casts, AgreeWithCudaOnEvery16BitValueAndEveryTie) {
#if __has_include(<cuda_fp4.h>)
  for (const float near : hard_cast_inputs(DType::e4m3)) {
    for (const float x : {near, std::nextafter(near, 0.0F), std::nextafter(near, 7.0F)})
      ASSERT_EQ(reference::encode_fp4(x), __nv_cvt_float_to_fp4(x, __NV_E2M1, cudaRoundNearest))
          << x;
  }
#else
  GTEST_SKIP() << "the CUDA Toolkit's headers are not here";
#endif
}

}  // namespace
}  // namespace kernvet::testing
