# Decides what nvcc builds. It sets KERNVET_PTX if it builds our kernels' PTX, for the emulator, and
# KERNVET_WITH_CUDA if it also builds them for GPUs. That takes minutes, so AUTO asks for a GPU.
set(KERNVET_CUDA AUTO CACHE STRING
    "What nvcc builds: ON (PTX and GPU code), PTX, OFF, or AUTO (what this machine can use)")

# KERNVET_NVCC is the first nvcc that has mma.sync for FP8, which came in 12.4. NVIDIA's packages
# from PyPI come last: pip's are at the end of PATH, and ./run keeps its own in .venv.
set(from_pypi "/nvidia/cu13/bin/nvcc$")
function(kernvet_find_nvcc)
  string(REPLACE ":" ";" folders "$ENV{CUDA_HOME}/bin:/usr/local/cuda/bin:$ENV{PATH}")
  foreach(folder ${folders} ${PROJECT_SOURCE_DIR}/.venv/nvcc/nvidia/cu13/bin)
    execute_process(COMMAND ${folder}/nvcc --version OUTPUT_VARIABLE version ERROR_QUIET)
    if(version MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.4)
      set(KERNVET_NVCC ${folder}/nvcc CACHE FILEPATH "nvcc 12.4 or later" FORCE)
      return()
    endif()
  endforeach()
endfunction()
# One from PyPI gives way to a toolkit that was installed since.
if(NOT EXISTS "${KERNVET_NVCC}" OR KERNVET_NVCC MATCHES "${from_pypi}")
  kernvet_find_nvcc()
endif()
if(EXISTS "${KERNVET_NVCC}")
  file(REAL_PATH ${KERNVET_NVCC} toolkit)
  get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)
  set(KERNVET_CUDA_HEADERS ${toolkit}/include ${toolkit}/include/cccl)
endif()

set(KERNVET_PTX OFF)
set(KERNVET_WITH_CUDA OFF)
if(NOT KERNVET_CUDA OR (KERNVET_CUDA STREQUAL "AUTO" AND NOT EXISTS "${KERNVET_NVCC}"))
  return()
elseif(NOT EXISTS "${KERNVET_NVCC}")
  message(FATAL_ERROR "KERNVET_CUDA=${KERNVET_CUDA} needs nvcc 12.4 or later, on PATH or in CUDA_HOME")
endif()
set(KERNVET_PTX ON)

# PyPI's packages are not a whole toolkit, so they build only the PTX.
string(REGEX MATCH "${from_pypi}" is_from_pypi ${KERNVET_NVCC})
if(KERNVET_CUDA STREQUAL "PTX" OR
   (KERNVET_CUDA STREQUAL "AUTO" AND (is_from_pypi OR NOT (EXISTS /dev/nvidiactl OR EXISTS /dev/dxg))))
  return()
elseif(is_from_pypi)
  message(FATAL_ERROR "GPU code needs the CUDA toolkit, and ${KERNVET_NVCC} is only its compiler")
endif()
set(KERNVET_WITH_CUDA ON)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${KERNVET_NVCC})
endif()
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# CMake knows nvcc's flag only from 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12.4 REQUIRED)
