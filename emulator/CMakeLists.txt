# The emulator without any kernel. kernvet::emulator adds ours.
kernvet_library(ptx
  SOURCES ptx/*.cpp machine/*.cpp isa/*.cpp runtime/*.cpp EXCEPT "/fuzz_" LEVEL -O2
  HOT machine/*_memory.cpp machine/global_r*.cpp machine/region.cpp machine/footprint.cpp machine/lane_access.cpp machine/shared_patterns.cpp
      machine/ordering.cpp
      machine/signals.cpp machine/async_work.cpp machine/tensor_core.cpp machine/tensor_sums.cpp
      machine/row_products.cpp machine/tensor_memory.cpp
  HOT_LEVEL -O2
  PUBLIC kernvet::support PRIVATE OpenMP::OpenMP_CXX)
# Registers are rows of bytes that each step reads as its own type, which strict aliasing forbids.
# The HOT files do not, and are faster with it.
target_compile_options(kernvet_ptx PRIVATE -fno-strict-aliasing)
# These let loops over a warp's lanes be vectorized. Threading their jumps would prevent that.
foreach(unit kernvet_ptx kernvet_ptx_hot)
  target_compile_options(${unit} PRIVATE -fno-math-errno -fno-trapping-math
                         "$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic;-fno-thread-jumps>")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    # GCC would copy a few hundred bytes with `rep movs`, which is slow to start.
    target_compile_options(${unit} PRIVATE -mstringop-strategy=libcall)
  endif()
endforeach()
# Optimizing instrumented code takes longer than it saves in the tests.
target_compile_options(kernvet_ptx PRIVATE $<$<CONFIG:Sanitize>:-O0>)

add_subdirectory(runtime/stand_in)

if(NOT KERNVET_TESTS)
  return()
endif()

# CI also builds this under ASan, so it takes only the one file of the reference that it needs.
kernvet_test(ptx
  SOURCES isa/*_test.cpp machine/findings_test.cpp machine/global_memory_test.cpp machine/warp_test.cpp
          ../reference/numerics/number_format.cpp
  LINK kernvet::ptx kernvet::spec)

# This compares the tensor cores with recordings from GPUs, and their layouts with CuTe's.
kernvet_test(tensor_core SOURCES machine/tensor_sums_test.cpp machine/cute_test.cpp LINK kernvet::ptx kernvet::matcher)
set_target_properties(tensor_core_test PROPERTIES UNITY_BUILD OFF)  # CuTe's names meet the emulator's
target_compile_options(tensor_core_test PRIVATE -Wno-unknown-pragmas)
file(GLOB packaged ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/cutlass_library/source/include)
find_path(KERNVET_CUTLASS cute/tensor.hpp HINTS ${packaged})
if(KERNVET_CUDA_HEADERS AND KERNVET_CUTLASS)
  target_include_directories(tensor_core_test SYSTEM PRIVATE ${KERNVET_CUTLASS} ${KERNVET_CUDA_HEADERS})
endif()

# Compiled here so that it keeps building; scripts/fuzz_ptx.sh links it with libFuzzer.
add_library(fuzz_ptx OBJECT runtime/fuzz_ptx.cpp)
target_link_libraries(fuzz_ptx PRIVATE kernvet::ptx)
