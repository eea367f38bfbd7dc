# scripts/try_package.sh builds these programs against an install. Here they are only linted.
if(KERNVET_TESTS)
  kernvet_files(programs install/*.cpp ../examples/outside_project/*.cpp)
  add_library(outside_programs OBJECT EXCLUDE_FROM_ALL ${programs})
  kernvet_compile_as_one(outside_programs)
  target_link_libraries(outside_programs PRIVATE kernvet::core kernvet::search GTest::gmock)
endif()
