# Sets KERNVET_WITH_CUDA. The emulator is built either way; AUTO spares a machine with no GPU the
# minutes that nvcc takes.
set(KERNVET_CUDA AUTO CACHE STRING
    "Build the kernels for GPUs: ON, OFF, AUTO (if there is one, and nvcc), or PTX (for the emulator only)")
set(KERNVET_WITH_CUDA ${KERNVET_CUDA})
find_program(KERNVET_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
# The PTX of our kernels needs nvcc, but no GPU.
set(KERNVET_PTX OFF)
if(KERNVET_NVCC AND KERNVET_CUDA)
  execute_process(COMMAND ${KERNVET_NVCC} --version OUTPUT_VARIABLE nvcc_version)
  if(nvcc_version MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.4)
    set(KERNVET_PTX ON)
  endif()
endif()
if(KERNVET_CUDA STREQUAL "PTX")
  if(NOT KERNVET_PTX)
    message(FATAL_ERROR "The PTX of our kernels needs nvcc 12.4 or later, on PATH or in CUDA_HOME")
  endif()
  set(KERNVET_WITH_CUDA OFF)
elseif(KERNVET_CUDA STREQUAL AUTO AND NOT (KERNVET_NVCC AND (EXISTS /dev/nvidiactl OR EXISTS /dev/dxg)))
  set(KERNVET_WITH_CUDA OFF)
endif()

if(KERNVET_WITH_CUDA)
  if(KERNVET_NVCC AND NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${KERNVET_NVCC})
  endif()
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  # CMake knows nvcc's flag only from 3.25.2.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  find_package(CUDAToolkit 12.4 REQUIRED)  # the first with mma.sync for FP8
endif()
