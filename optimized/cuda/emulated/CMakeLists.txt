kernvet_library(emulator SOURCES *.cpp LEVEL -Og PUBLIC kernvet::cuda kernvet::ptx)
if(NOT KERNVET_PTX)
  return()
endif()

# No program depends on the target ptx_of_kernels, so the command can be built without it.
# With -ptx, the option -c changes nothing, but ccache serves only commands that have it.
set(ptx_folder ${PROJECT_BINARY_DIR}/share/kernvet/ptx)
file(MAKE_DIRECTORY ${ptx_folder})
foreach(source name IN ZIP_LISTS kernels names)
  kernvet_oldest_gpu(arch ${source})
  set(ptx ${ptx_folder}/${name}.ptx)
  add_custom_command(
    OUTPUT ${ptx} DEPENDS ${source} ${KERNVET_NVCC} DEPFILE ${name}.d VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${KERNVET_NVCC} -ptx -c -lineinfo -std=c++20 -O3 -DNDEBUG ${nvcc_options}
            $<$<BOOL:${KERNVET_WERROR}>:-Werror=all-warnings>
            -arch=compute_${arch} -I${PROJECT_SOURCE_DIR} -MD -MF ${name}.d ${source} -o ${ptx}
    COMMAND_EXPAND_LISTS)
  list(APPEND ptx_files ${ptx})
  string(APPEND assembly "  .incbin \"${ptx}\"\n  .byte 0\n")
endforeach()
add_custom_target(ptx_of_kernels ALL DEPENDS ${ptx_files})
install(FILES ${ptx_files} DESTINATION share/kernvet/ptx)
install(FILES ${ptx_files} DESTINATION kernvet/share/kernvet/ptx ${KERNVET_IN_WHEEL})

# A program that links the installed library carries the PTX inside it, so it runs anywhere.
file(CONFIGURE OUTPUT built_in_ptx.cpp @ONLY CONTENT [[
asm(R"(
  .pushsection .rodata
  .globl kernvet_built_in_ptx
kernvet_built_in_ptx:
@assembly@  .byte 0
  .popsection)");
]])
add_library(kernvet_built_in_ptx STATIC ${CMAKE_CURRENT_BINARY_DIR}/built_in_ptx.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/built_in_ptx.cpp PROPERTIES OBJECT_DEPENDS "${ptx_files}")
# ccache does not see the files that .incbin reads.
set_target_properties(kernvet_built_in_ptx PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_NAME built_in_ptx)
add_dependencies(kernvet_built_in_ptx ptx_of_kernels)
install(TARGETS kernvet_built_in_ptx EXPORT kernvet_targets)
target_link_libraries(kernvet_emulator INTERFACE $<INSTALL_INTERFACE:kernvet::built_in_ptx>)
target_link_options(kernvet_built_in_ptx INTERFACE LINKER:--undefined=kernvet_built_in_ptx)
