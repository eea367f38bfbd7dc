# Nothing else links the fixtures or the report, so they are compiled with their commands.
kernvet_files(sources *.cpp ../fixtures/golden/*.cpp ../bench/report/*.cpp)
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
add_executable(kernvet ${sources})
target_link_libraries(kernvet PRIVATE
  kernvet::faults kernvet::peaks benchmark::benchmark CLI11::CLI11 MbedTLS::digests utfcpp::utf8 fmt::fmt)
target_compile_definitions(kernvet PRIVATE KERNVET_VERSION="${PROJECT_VERSION}"
  KERNVET_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
add_dependencies(kernvet stand_ins)
kernvet_compile_as_one(kernvet)
target_compile_options(kernvet PRIVATE $<IF:$<CONFIG:Sanitize>,-O0,-Og>)

kernvet_test(cli SOURCES *_test.cpp ../fixtures/golden/*.cpp LINK kernvet::core MbedTLS::digests)
if(KERNVET_TESTS)
  add_dependencies(cli_test kernvet)
  target_compile_definitions(cli_test PRIVATE KERNVET_EXECUTABLE="$<TARGET_FILE:kernvet>")
endif()
