find_package(rapidcheck REQUIRED)

# ops/list.txt names the ops. A file in an op's folder joins the library that its name says.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ops/list.txt)
file(STRINGS ops/list.txt ops REGEX "^[a-z]")
kernvet_list(ops.h KERNVET_EACH_OP ${ops})
function(kernvet_list_ops_with file path macro)
  foreach(op ${ops})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/ops/${op}/${file})
      list(APPEND found ${op})
    endif()
  endforeach()
  kernvet_list(${path} ${macro} ${found})
endfunction()
kernvet_list_ops_with(generator.cpp generators.h KERNVET_EACH_GENERATOR)
kernvet_list_ops_with(cpu.cpp cpu_passes.h KERNVET_EACH_CPU_OP)
kernvet_list_ops_with(cuda.cpp cuda_passes.h KERNVET_EACH_CUDA_OP)

# None of these four links a kernel.
kernvet_library(op
  SOURCES op/*.cpp ../released/op_adapter.cpp LEVEL -O2 PUBLIC kernvet::reference kernvet::io)
kernvet_library(judge SOURCES judge/*.cpp diagnosis/*.cpp LEVEL -O2 PUBLIC kernvet::op)
kernvet_library(registry
  SOURCES ops/*/*.cpp registry/*.cpp LEVEL -O2
  EXCEPT "/(fuzz_case_file|cpu|cuda|generator[^/]*|faults[^/]*)\\.cpp$"
  PUBLIC kernvet::judge)
kernvet_library(worker SOURCES worker/*.cpp LEVEL -O2 PUBLIC kernvet::registry)

# What <kernvet/gtest.h> and <kernvet/judge.h> need.
add_library(kernvet_matcher INTERFACE)
add_library(kernvet::matcher ALIAS kernvet_matcher)
set_target_properties(kernvet_matcher PROPERTIES EXPORT_NAME matcher)
target_link_libraries(kernvet_matcher INTERFACE kernvet::registry)

kernvet_library(core
  SOURCES backends/*.cpp ops/*/cpu.cpp ops/*/cuda.cpp LEVEL -O1
  PUBLIC kernvet::worker kernvet::cpu kernvet::emulator kernvet::gpu
  PRIVATE ${CMAKE_DL_LIBS})

# Debian's RapidCheck is not position-independent: link this target into executables only.
kernvet_library(search
  SOURCES search/*.cpp ops/*/generator*.cpp LEVEL -O1
  PUBLIC kernvet::core PRIVATE rapidcheck Threads::Threads)
kernvet_library(faults SOURCES faults/*.cpp ops/*/faults*.cpp PUBLIC kernvet::search)

kernvet_test(core
  SOURCES op/*_test.cpp judge/*_test.cpp diagnosis/*_test.cpp ops/*/*_test.cpp registry/*_test.cpp
          worker/*_test.cpp backends/*_test.cpp
  LINK kernvet::core)
kernvet_test(search OWN_MAIN SOURCES search/*_test.cpp search/test_main.cpp LINK kernvet::search)
kernvet_test(faults OWN_MAIN SOURCES faults/*_test.cpp faults/test_main.cpp LINK kernvet::faults)

# Compiled here so that it keeps building; scripts/fuzz.sh links it with libFuzzer.
if(KERNVET_TESTS)
  add_library(fuzz_case_file OBJECT registry/fuzz_case_file.cpp)
  target_link_libraries(fuzz_case_file PRIVATE kernvet::registry)
endif()
