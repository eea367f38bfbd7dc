# kernvet::cuda is the host code of every op. It runs on kernvet::gpu or on kernvet::emulator.
kernvet_library(cuda SOURCES runtime/*.cpp blocks/*.cpp ops/*.cpp LEVEL -Og PUBLIC kernvet::optimized)
kernvet_include_all(cuda_ops.h ops/*.h)

kernvet_files(kernels kernels/*.cu kernels/hopper/*.cu)
list(TRANSFORM kernels REPLACE ".*/(.+)\\.cu" "\\1" OUTPUT_VARIABLE names)
kernvet_list(cuda_files.h KERNVET_EACH_CUDA_FILE ${names})
# Without contraction, the assembler keeps the roundings of the PTX, so a GPU rounds as the emulator does.
set(nvcc_options --expt-relaxed-constexpr -fmad=false)

# kernvet_oldest_gpu(RESULT FILE) gives the architecture that a kernel's file is compiled for.
function(kernvet_oldest_gpu result file)
  set(${result} 80 PARENT_SCOPE)
  if(file MATCHES "_fp8\\.cu$")
    set(${result} 89 PARENT_SCOPE)
  elseif(file MATCHES "/hopper/[^/]*$")
    set(${result} 90a PARENT_SCOPE)
  endif()
endfunction()

add_subdirectory(emulated)
add_subdirectory(native)

kernvet_test(cuda SOURCES */*_test.cpp LINK kernvet::emulator kernvet::reference)
