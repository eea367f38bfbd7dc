# Every .cu file is built twice: here for the emulator, and in ../native for a GPU.
kernvet_files(kernels *.cu)
list(TRANSFORM kernels REPLACE ".*/(.+)\\.cu" "\\1" OUTPUT_VARIABLE names)
list(REMOVE_ITEM names table)
kernvet_list(cuda_files.h KERNVET_EACH_CUDA_FILE ${names})
# Those for Hopper are built only by nvcc.
kernvet_files(hopper_kernels hopper/*.cu)
list(TRANSFORM hopper_kernels REPLACE ".*/(.+)\\.cu" "\\1" OUTPUT_VARIABLE hopper_names)
kernvet_list(hopper_files.h KERNVET_EACH_HOPPER_FILE ${hopper_names})

set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
kernvet_library(emulator SOURCES *.cpp *.cu LEVEL -O1 PUBLIC kernvet::ptx)
target_compile_options(kernvet_emulator PRIVATE -Wno-unknown-pragmas)

add_subdirectory(../native ${PROJECT_BINARY_DIR}/optimized/cuda/native)

kernvet_test(cuda
  SOURCES ../*/*_test.cpp ${PROJECT_SOURCE_DIR}/emulator/machine/*_test.cpp
  LINK kernvet::emulator kernvet::matcher)
if(KERNVET_TESTS)
  set_target_properties(cuda_test PROPERTIES UNITY_BUILD OFF)  # CuTe's names meet the emulator's
  target_compile_options(cuda_test PRIVATE -Wno-unknown-pragmas)
  find_package(CUDAToolkit QUIET)
  file(GLOB packaged ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/cutlass_library/source/include)
  find_path(KERNVET_CUTLASS cute/tensor.hpp HINTS ${packaged})
  if(CUDAToolkit_FOUND AND KERNVET_CUTLASS)
    list(GET CUDAToolkit_INCLUDE_DIRS 0 headers)
    target_include_directories(cuda_test SYSTEM PRIVATE ${KERNVET_CUTLASS} ${headers} ${headers}/cccl)
  endif()
endif()
