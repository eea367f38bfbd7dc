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
add_executable(released_api released_api.cpp)
target_link_libraries(released_api PRIVATE
  kernvet::spec kernvet::reference kernvet::optimized kernvet::cpu kernvet::cuda kernvet::emulator
  kernvet::gpu kernvet::io kernvet::core)
add_executable(public_api public_api.cpp)
target_link_libraries(public_api PRIVATE kernvet::core)

# Each installed header compiles alone. The forwarding headers hold nothing but includes of those,
# so they share one file.
find_path(headers kernvet/plugin.h REQUIRED)
file(GLOB_RECURSE installed RELATIVE ${headers} ${headers}/kernvet/*.h)
foreach(header ${installed})
  file(STRINGS ${headers}/${header} forwards LIMIT_COUNT 1 REGEX "^// (A released path|Internal: this path)")
  if(forwards)
    string(APPEND forwarders "#include <${header}>\n")
  else()
    file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
    list(APPEND sources ${PROJECT_BINARY_DIR}/${header}.cpp)
  endif()
endforeach()
file(CONFIGURE OUTPUT forwarders.cpp CONTENT "${forwarders}")
add_library(headers OBJECT ${sources} ${PROJECT_BINARY_DIR}/forwarders.cpp)
target_link_libraries(headers PRIVATE kernvet::core)
target_compile_options(headers PRIVATE -fsyntax-only)
