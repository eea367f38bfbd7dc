# kernvet_library(NAME SOURCES ... [PUBLIC libs] [PRIVATE libs]) defines kernvet::NAME.
function(kernvet_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(kernvet_${name} STATIC ${ARG_SOURCES})
  add_library(kernvet::${name} ALIAS kernvet_${name})
  set_target_properties(kernvet_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(kernvet_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kernvet> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(kernvet_${name} PUBLIC cxx_std_20)
  target_link_libraries(kernvet_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE} fmt::fmt)
endfunction()

# kernvet_test(NAME SOURCES ... LINK libs [OWN_MAIN]) defines the GoogleTest program NAME_test.
function(kernvet_test name)
  if(NOT KERNVET_TESTS)
    return()
  endif()
  include(GoogleTest)
  cmake_parse_arguments(ARG "OWN_MAIN" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${ARG_LINK} fmt::fmt GTest::gmock GTest::gtest)
  if(NOT ARG_OWN_MAIN)
    target_link_libraries(${name}_test PRIVATE GTest::gtest_main)
  endif()
  # Test bodies do little work, and optimizing GoogleTest's macros doubles their build time.
  target_compile_options(${name}_test PRIVATE -O0)
  target_compile_definitions(${name}_test PRIVATE KERNVET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT 900)
endfunction()
