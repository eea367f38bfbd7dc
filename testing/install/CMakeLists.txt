# Programs that scripts/try_package.sh builds against an installed kernvet.
cmake_minimum_required(VERSION 3.22)
project(install_test LANGUAGES CXX)
find_package(GTest REQUIRED)
link_libraries(GTest::gmock GTest::gtest_main)

if(MATCHER_ONLY)
  find_package(kernvet REQUIRED COMPONENTS matcher)
  add_executable(matcher_only matcher_only.cpp)
  target_link_libraries(matcher_only PRIVATE kernvet::matcher)
  return()
endif()

find_package(kernvet REQUIRED)
add_executable(public_api public_api.cpp)
target_link_libraries(public_api PRIVATE kernvet::core)

# Each public header compiles alone, so all that it includes was installed.
find_path(headers kernvet/plugin.h REQUIRED)
file(GLOB public RELATIVE ${headers} ${headers}/kernvet/*.h)
foreach(header ${public})
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  list(APPEND sources ${PROJECT_BINARY_DIR}/${header}.cpp)
endforeach()
add_library(headers OBJECT ${sources})
target_link_libraries(headers PRIVATE kernvet::core kernvet::search)
target_compile_options(headers PRIVATE -fsyntax-only)
