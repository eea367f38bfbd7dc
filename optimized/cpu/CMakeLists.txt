find_package(hwy REQUIRED)

kernvet_library(cpu
  SOURCES
    attention_backward.cpp attention_bias_gradient.cpp attention_forward.cpp
    attention_gradient_tile.cpp attention_tile.cpp score_tile.cpp
    layer.cpp linear.cpp quantize.cpp rmsnorm.cpp rope.cpp scaled_matmul.cpp swiglu.cpp
    convert.cpp gemm.cpp matrix_view.cpp row_math.cpp runtime.cpp tile_product.cpp
  PUBLIC kernvet::optimized
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
# Sizeless SVE and RVV vectors cannot fill the micro-kernels' arrays, so Arm runs NEON. SSSE3 would
# only lengthen the build.
target_compile_definitions(kernvet_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3)")

# The kernels' results are judged in properties/, against the reference.
kernvet_test(cpu SOURCES convert_test.cpp layer_test.cpp LINK kernvet::cpu kernvet::reference)
