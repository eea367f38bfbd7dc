# ops/list.txt names the ops. In an op's folder, cpu.cpp and cuda.cpp join the backends, generator.cpp
# and generator/ join the search, and faults.cpp and faults/ join the planted faults.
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

# Each library parses the same large headers and instantiates the same containers again, so folders
# that link alike share one. This one is all that <kernvet/gtest.h> needs, and links no kernel.
kernvet_library(matcher
  SOURCES ../fixtures/io/*.cpp op/*.cpp judge/*.cpp diagnosis/*.cpp
          ops/*/*.cpp registry/*.cpp worker/*.cpp
  EXCEPT "/(fuzz_case_file|cpu|cuda|generator|faults)\\.cpp$" LEVEL -Og
  HOT op/sampling.cpp op/values.cpp judge/evidence.cpp judge/judge.cpp judge/statistics.cpp
  HOT_LEVEL -O2
  PUBLIC kernvet::reference nlohmann_json::nlohmann_json
  PRIVATE libzip::zip rapidjson::rapidjson)

# This is written out again for the build of a .cu plug-in.
kernvet_embed(plugin_h.inc ${PROJECT_SOURCE_DIR}/include/kernvet/plugin.h)
kernvet_library(core
  SOURCES backends/*.cpp ops/*/cpu.cpp ops/*/cuda.cpp LEVEL -Og
  PUBLIC kernvet::matcher kernvet::cpu kernvet::emulator kernvet::gpu
  PRIVATE ${CMAKE_DL_LIBS})

# Debian's RapidCheck is not position-independent: link this target into executables only.
kernvet_library(search
  SOURCES draw/*.cpp trial/*.cpp explain/*.cpp run/*.cpp ops/*/generator.cpp ops/*/generator/*.cpp
  LEVEL -Og
  PUBLIC kernvet::matcher rapidcheck PRIVATE Threads::Threads)
kernvet_library(faults
  SOURCES faults/*.cpp ops/*/faults.cpp ops/*/faults/*.cpp LEVEL -O1 PUBLIC kernvet::search kernvet::core)
target_compile_options(kernvet_faults PRIVATE -ftree-vectorize) # they also run at real sizes

kernvet_test(core
  SOURCES op/*_test.cpp judge/*_test.cpp diagnosis/*_test.cpp ops/*/*_test.cpp registry/*_test.cpp
          worker/*_test.cpp backends/*_test.cpp ../fixtures/io/*_test.cpp
  LINK kernvet::core)
kernvet_test(search OWN_MAIN
  SOURCES draw/*_test.cpp run/*_test.cpp run/test_main.cpp LINK kernvet::search kernvet::core)
kernvet_test(faults OWN_MAIN SOURCES faults/*_test.cpp faults/test_main.cpp LINK kernvet::faults)

# Compiled here so that it keeps building; scripts/fuzz.sh links it with libFuzzer.
if(KERNVET_TESTS)
  add_library(fuzz_case_file OBJECT registry/fuzz_case_file.cpp)
  target_link_libraries(fuzz_case_file PRIVATE kernvet::matcher)
endif()
