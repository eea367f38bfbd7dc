if(NOT KERNVET_WITH_CUDA)
  kernvet_library(gpu SOURCES no_gpu_device.cpp LEVEL -Og PUBLIC kernvet::cuda PRIVATE ${CMAKE_DL_LIBS})
  # Nothing links the host code for a GPU here, but it must still compile, and the linters read it.
  # Beside an nvcc from PyPI, cuBLASLt's header is the one that PyTorch brings.
  file(GLOB from_pytorch ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cu13/include)
  find_path(cublas cublasLt.h HINTS ${KERNVET_CUDA_HEADERS} ${from_pytorch} NO_CACHE)
  if(KERNVET_TESTS AND KERNVET_PTX AND cublas)
    add_library(gpu_host_code OBJECT cublaslt.cpp gpu_device.cpp)
    kernvet_set_up_unit(gpu_host_code -O0 kernvet::cuda "")
    target_include_directories(gpu_host_code SYSTEM PRIVATE ${KERNVET_CUDA_HEADERS} ${cublas})
  endif()
  return()
endif()

set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
add_library(device_code OBJECT ${kernels})
target_include_directories(device_code PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(device_code PROPERTIES CUDA_ARCHITECTURES OFF EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(device_code PRIVATE
  ${nvcc_options} -Xptxas=--warn-on-spills $<$<BOOL:${KERNVET_WERROR}>:-Werror=all-warnings>)
# One PTX is assembled for every GPU that can run it, so nvcc's front end runs once for each file.
set(gpus_from_80 sm_80,sm_89,sm_90)
set(gpus_from_89 sm_89,sm_90)
set(gpus_from_90a sm_90a)
foreach(source ${kernels})
  kernvet_oldest_gpu(arch ${source})
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS
    "--generate-code=arch=compute_${arch},code=[${gpus_from_${arch}},compute_${arch}]")
endforeach()

set(KERNVET_CUDA_RUNTIME cudart_static CACHE STRING "cudart_static, or cudart, which kernvet emulate can stand in for")
kernvet_library(gpu
  SOURCES cublaslt.cpp gpu_device.cpp PUBLIC kernvet::cuda PRIVATE CUDA::${KERNVET_CUDA_RUNTIME} ${CMAKE_DL_LIBS})
target_sources(kernvet_gpu PRIVATE $<TARGET_OBJECTS:device_code>)
