# Without contraction, a GPU rounds as the emulator does.
set(nvcc_options --expt-relaxed-constexpr -fmad=false)

# The same code as PTX, for the backend cuda-ptx, which finds it from the command's own place.
if(KERNVET_PTX)
  set(ptx_folder ${PROJECT_BINARY_DIR}/share/kernvet/ptx)
  file(MAKE_DIRECTORY ${ptx_folder})
  foreach(name ${names} ${hopper_names})
    set(source ${PROJECT_SOURCE_DIR}/optimized/cuda/kernels/${name}.cu)
    set(arch 80)
    if(name MATCHES "_fp8$")
      set(arch 89)
    elseif(name IN_LIST hopper_names)
      set(source ${PROJECT_SOURCE_DIR}/optimized/cuda/kernels/hopper/${name}.cu)
      set(arch 90a)
    endif()
    add_custom_command(
      OUTPUT ${ptx_folder}/${name}.ptx DEPENDS ${source} DEPFILE ${name}.d VERBATIM
      COMMAND ${KERNVET_NVCC} -ptx -lineinfo -std=c++20 -O3 -DNDEBUG ${nvcc_options}
              -arch=compute_${arch} -I${PROJECT_SOURCE_DIR} -MD -MF ${name}.d
              ${source} -o ${ptx_folder}/${name}.ptx)
    list(APPEND ptx_files ${ptx_folder}/${name}.ptx)
  endforeach()
  add_custom_target(ptx_of_kernels ALL DEPENDS ${ptx_files})
  install(FILES ${ptx_files} DESTINATION share/kernvet/ptx OPTIONAL)
  install(FILES ${ptx_files} DESTINATION kernvet/share/kernvet/ptx ${KERNVET_IN_WHEEL})
endif()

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
  target_compile_options(${name} PRIVATE
    ${nvcc_options} -Xptxas=--warn-on-spills
    $<$<BOOL:${KERNVET_WERROR}>:-Werror=all-warnings>
    "--generate-code=arch=${virtual},code=[${real},${virtual}]")
endfunction()

set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(fp8_kernels ${kernels})
list(FILTER fp8_kernels INCLUDE REGEX "_fp8\\.cu$")
list(REMOVE_ITEM kernels ${fp8_kernels})
kernvet_device_code(device_code "${kernels}" compute_80 sm_80,sm_89,sm_90)
kernvet_device_code(fp8_device_code "${fp8_kernels}" compute_89 sm_89,sm_90)
kernvet_device_code(hopper_device_code "${hopper_kernels}" compute_90a sm_90a)

kernvet_library(gpu
  SOURCES cublaslt.cpp gpu_device.cpp 
  PUBLIC kernvet::cuda
  PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
target_sources(kernvet_gpu PRIVATE
  $<TARGET_OBJECTS:device_code> $<TARGET_OBJECTS:fp8_device_code> $<TARGET_OBJECTS:hopper_device_code>)
