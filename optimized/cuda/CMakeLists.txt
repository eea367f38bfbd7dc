# kernvet::cuda is the host code of every op. It runs on kernvet::gpu or on kernvet::emulator.
kernvet_library(cuda
  SOURCES
    attention.cpp layer.cpp linear.cpp quantize.cpp rmsnorm.cpp rope.cpp scaled_matmul.cpp swiglu.cpp
    device.cpp elementwise.cpp gemm.cpp gpu.cpp probe.cpp tile_plan.cpp views.cpp
  PUBLIC kernvet::optimized)

set(kernels
  attention_backward attention_forward attention_passes elementwise gemm probe quantize rmsnorm rope table)
set(fp8_kernels gemm_fp8)
foreach(group kernels fp8_kernels)
  list(TRANSFORM ${group} REPLACE "(.+)" "${CMAKE_CURRENT_SOURCE_DIR}/kernels/\\1.cu")
endforeach()

add_subdirectory(emulator)
add_subdirectory(native)

kernvet_test(cuda
  SOURCES emulator/cute_test.cpp emulator/emulator_test.cpp tile_plan_test.cpp LINK kernvet::emulator)
if(KERNVET_TESTS)
  target_compile_options(cuda_test PRIVATE -Wno-unknown-pragmas)
  find_package(CUDAToolkit QUIET)
  file(GLOB packaged ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/cutlass_library/source/include)
  find_path(KERNVET_CUTLASS cute/tensor.hpp HINTS ${packaged})
  if(CUDAToolkit_FOUND AND KERNVET_CUTLASS)
    list(GET CUDAToolkit_INCLUDE_DIRS 0 headers)
    target_include_directories(cuda_test SYSTEM PRIVATE ${KERNVET_CUTLASS} ${headers} ${headers}/cccl)
  endif()
endif()
