if(NOT KERNVET_WITH_CUDA)
  kernvet_library(gpu SOURCES no_gpu_device.cpp LEVEL -Og PUBLIC kernvet::cuda PRIVATE ${CMAKE_DL_LIBS})
  return()
endif()

# One PTX is assembled for every target, which spares two of three passes through the front end.
function(kernvet_device_code name sources virtual real)
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR} ${KERNVET_GENERATED})
  # The linters read the host's build of the same files.
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF EXPORT_COMPILE_COMMANDS OFF)
  # Without contraction, a GPU rounds as the emulator does.
  target_compile_options(${name} PRIVATE
    --expt-relaxed-constexpr -fmad=false -Xptxas=--warn-on-spills
    $<$<BOOL:${KERNVET_WERROR}>:-Werror=all-warnings>
    "--generate-code=arch=${virtual},code=[${real},${virtual}]")
endfunction()

set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(fp8_kernels ${kernels})
list(FILTER fp8_kernels INCLUDE REGEX "_fp8\\.cu$")
list(REMOVE_ITEM kernels ${fp8_kernels})
kernvet_device_code(device_code "${kernels}" compute_80 sm_80,sm_89,sm_90)
kernvet_device_code(fp8_device_code "${fp8_kernels}" compute_89 sm_89,sm_90)

kernvet_library(gpu
  SOURCES cublaslt.cpp gpu_device.cpp 
  PUBLIC kernvet::cuda
  PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
target_sources(kernvet_gpu PRIVATE $<TARGET_OBJECTS:device_code> $<TARGET_OBJECTS:fp8_device_code>)
