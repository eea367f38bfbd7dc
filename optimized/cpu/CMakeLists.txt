# Highway includes a file of vector loops again for each SIMD target, so those are compiled alone.
kernvet_library(cpu
  SOURCES runtime/*.cpp blocks/*.cpp ops/*.cpp ops/*/*.cpp
  APART blocks/convert.cpp blocks/row_math.cpp blocks/*_product.cpp
        ops/attention/score_tile.cpp ops/*/*_simd.cpp
  PUBLIC kernvet::optimized
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
# Sizeless SVE and RVV vectors cannot fill the micro-kernels' arrays, so Arm runs NEON. SSSE3 would
# only lengthen the build.
target_compile_definitions(kernvet_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3)")

kernvet_include_all(cpu_ops.h ops/*.h)
# The manual's example project of release 0.2.0 includes this path, so its copies do too.
kernvet_generate(optimized/cpu/swiglu.h "#include <kernvet/cpu_kernels.h>\n")

# The kernels' results are judged in properties/, against the reference.
kernvet_test(cpu SOURCES */*_test.cpp LINK kernvet::cpu kernvet::reference)
