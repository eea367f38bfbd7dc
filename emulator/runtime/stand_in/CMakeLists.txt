# The stand-in for CUDA's libraries, and the Python code that goes with it. The build, an install
# and the wheel each have them in lib/kernvet/gpu.
set(folder ${PROJECT_BINARY_DIR}/lib/kernvet/gpu)

# A program that is built for per-thread default streams calls NAME_ptsz or NAME_ptds for NAME.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS calls.txt)
file(STRINGS calls.txt calls REGEX "^[^#]")
string(REGEX MATCHALL "[A-Za-z0-9_]+" calls "${calls}")
set(per_thread ${calls})
list(FILTER calls EXCLUDE REGEX "_pt(sz|ds)$")
list(FILTER per_thread INCLUDE REGEX "_pt(sz|ds)$")
list(TRANSFORM per_thread REPLACE "(.+)_pt(sz|ds)" "\\0, \\1")
kernvet_list(cuda_calls.h KERNVET_CUDA_CALLS ${calls})
kernvet_list(per_thread_calls.h KERNVET_PER_THREAD_CALLS ${per_thread})
file(CONFIGURE OUTPUT exports.ld
     CONTENT "VERSION { { global: cu[A-Z]*; cuda*; __cuda*; cublas*; nvml*; nvrtc*; kernvet_*;
                read; write; pread; pwrite; pread64; pwrite64; fread; fwrite; local: *; }; }")

kernvet_files(sources *.cpp)
add_library(stand_in SHARED ${sources})
kernvet_set_up_unit(stand_in -O1 "" "kernvet::ptx;lz4::lz4;zstd::zstd;Eigen3::Eigen;OpenMP::OpenMP_CXX;${CMAKE_DL_LIBS}")
set_source_files_properties(lacking_calls.cpp per_thread_calls.cpp own_fmt.cpp file_calls.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(lacking_calls.cpp per_thread_calls.cpp PROPERTIES COMPILE_OPTIONS -O0)
# Every child of an emulated program loads this first, and must still get its own C++ library.
# With no soname, loading it by its path does not make it the process's libcuda.so.1.
target_link_options(stand_in PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/exports.ld -static-libstdc++ LINKER:-Bsymbolic-functions,--as-needed,-z,defs)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 NO_SONAME ON
                      LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.ld)
set(libraries stand_in)

# These hold no code, and lead to the stand-in. They let a program start where CUDA's own runtime is
# not installed, or open cuBLAS or NVML by name, as Triton and vLLM do.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(name libcudart.so.12 libcudart.so.13 libcublas.so libcublasLt.so libnvidia-ml.so.1)
  string(MAKE_C_IDENTIFIER ${name} target)
  string(REPLACE - _ version ${name}) # a linker script's names have no dash
  file(CONFIGURE OUTPUT ${target}.ld CONTENT "VERSION { ${version} {}; }")
  add_library(${target} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_options(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}.ld
                      LINKER:--no-as-needed -L${folder} -l:libcuda.so.1)
  add_dependencies(${target} stand_in)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX "")
  list(APPEND libraries ${target})
endforeach()

set_target_properties(${libraries} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} INSTALL_RPATH $ORIGIN/..)
add_custom_target(stand_ins ALL DEPENDS ${libraries})
set(python ${PROJECT_SOURCE_DIR}/python/kernvet_device ${PROJECT_SOURCE_DIR}/python/sitecustomize.py)
file(MAKE_DIRECTORY ${folder}/python)
foreach(source ${python})
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${folder}/python/${name} SYMBOLIC)
endforeach()

function(install_stand_ins prefix)
  install(TARGETS ${libraries} LIBRARY DESTINATION ${prefix}lib/kernvet/gpu ${ARGN})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/kernvet_device DESTINATION ${prefix}lib/kernvet/gpu/python
          USE_SOURCE_PERMISSIONS ${ARGN} PATTERN __pycache__ EXCLUDE)
  install(FILES ${PROJECT_SOURCE_DIR}/python/sitecustomize.py DESTINATION ${prefix}lib/kernvet/gpu/python ${ARGN})
endfunction()
install_stand_ins("")
install_stand_ins(kernvet/ ${KERNVET_IN_WHEEL})
