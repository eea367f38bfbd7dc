find_package(CLI11 REQUIRED)

add_executable(kernvet backends.cpp check.cpp check_json.cpp check_text.cpp faults.cpp main.cpp run.cpp text.cpp tiles.cpp verify.cpp)
target_link_libraries(kernvet PRIVATE kernvet::faults CLI11::CLI11 fmt::fmt)
target_compile_definitions(kernvet PRIVATE KERNVET_VERSION="${PROJECT_VERSION}")
# Parsing arguments takes no time to run, and at -O3 a long time to compile.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1)

kernvet_test(cli SOURCES cli_test.cpp outside_cases_test.cpp LINK kernvet::core)
if(KERNVET_TESTS)
  add_dependencies(cli_test kernvet)
  target_compile_definitions(cli_test PRIVATE KERNVET_EXECUTABLE="$<TARGET_FILE:kernvet>")
endif()
