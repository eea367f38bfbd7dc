find_package(CLI11 REQUIRED)

add_executable(kernvet
  backends.cpp check.cpp check_json.cpp check_text.cpp faults.cpp fixtures.cpp main.cpp report.cpp
  run.cpp shard.cpp text.cpp tiles.cpp verify.cpp)
target_link_libraries(kernvet PRIVATE kernvet::faults kernvet::golden kernvet::report CLI11::CLI11 fmt::fmt)
target_compile_definitions(kernvet PRIVATE KERNVET_VERSION="${PROJECT_VERSION}")
kernvet_compile_as_one(kernvet)
# Nothing here is hot. main.cpp is nearly all CLI11, which is slow to optimize.
target_compile_options(kernvet PRIVATE -O1)
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

kernvet_test(cli SOURCES cli_test.cpp outside_cases_test.cpp LINK kernvet::core)
if(KERNVET_TESTS)
  add_dependencies(cli_test kernvet)
  target_compile_definitions(cli_test PRIVATE KERNVET_EXECUTABLE="$<TARGET_FILE:kernvet>")
endif()

# The example is built against an installed kernvet by scripts/try_package.sh; here, it is linted.
if(KERNVET_TESTS)
  add_library(outside_project OBJECT EXCLUDE_FROM_ALL ../examples/outside_project/my_test.cpp)
  target_link_libraries(outside_project PRIVATE kernvet::core GTest::gmock)
endif()
