# The emulator without any kernel. kernvet::emulator adds ours.
kernvet_library(machine SOURCES machine/*.cpp LEVEL -O2 PUBLIC kernvet::cuda)

# Registers are rows of bytes that each step reads as its own type.
kernvet_library(ptx
  SOURCES ptx/*.cpp ptx/ops/*.cpp runtime/*.cpp EXCEPT "/fuzz_" LEVEL -O2 PUBLIC kernvet::machine PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(kernvet_ptx PRIVATE -fno-strict-aliasing -fno-math-errno -fno-trapping-math)

kernvet_test(machine SOURCES machine/*_test.cpp LINK kernvet::machine kernvet::matcher)
if(KERNVET_TESTS)
  set_target_properties(machine_test PROPERTIES UNITY_BUILD OFF)  # CuTe's names meet the emulator's
  target_compile_options(machine_test PRIVATE -Wno-unknown-pragmas)
  file(GLOB packaged ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/cutlass_library/source/include)
  find_path(KERNVET_CUTLASS cute/tensor.hpp HINTS ${packaged})
  if(KERNVET_CUDA_HEADERS AND KERNVET_CUTLASS)
    target_include_directories(machine_test SYSTEM PRIVATE ${KERNVET_CUTLASS} ${KERNVET_CUDA_HEADERS})
  endif()
endif()
