# kernvet_files(RESULT PATTERN...) lists the files that match, from the current folder. Adding or
# removing one changes its folder's time, which configures the build again.
function(kernvet_files result)
  file(GLOB files ${ARGN})
  foreach(file ${files})
    get_filename_component(folder ${file}/.. ABSOLUTE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder})
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# kernvet_generate(PATH TEXT...) writes a header that is included as PATH, unless it is unchanged.
set(KERNVET_GENERATED ${PROJECT_BINARY_DIR}/generated)
function(kernvet_generate path)
  string(CONCAT text ${ARGN})
  file(CONFIGURE OUTPUT ${KERNVET_GENERATED}/${path} CONTENT "@text@" @ONLY)
endfunction()

# kernvet_list(PATH MACRO NAME...) generates MACRO(X), which expands to X(NAME) for each name.
function(kernvet_list path macro)
  list(TRANSFORM ARGN REPLACE "(.+)" " X(\\1)")
  kernvet_generate(lists/${path} "#pragma once\n#define ${macro}(X)" ${ARGN} "\n")
endfunction()

# kernvet_include_all(PATH PATTERN) generates a header that includes every file that matches.
function(kernvet_include_all path pattern)
  file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR} ${pattern})
  list(TRANSFORM headers REPLACE "(.+)" "#include \"\\1\"\n")
  kernvet_generate(lists/${path} "#pragma once\n" ${headers})
endfunction()

# kernvet_embed(PATH FILE) generates a header that is the file's text, as a string literal.
function(kernvet_embed path file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  set(text "R\"embedded(${text})embedded\"\n")
  file(CONFIGURE OUTPUT ${KERNVET_GENERATED}/lists/${path} CONTENT "@text@" @ONLY)
endfunction()

# Most of a small file's compile time goes to its headers, so a target's files are compiled as one.
# Their unnamed namespaces are then one too.
function(kernvet_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KERNVET_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

function(kernvet_set_up_unit target level public private)
  kernvet_compile_as_one(${target})
  target_include_directories(${target} PUBLIC
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${PROJECT_SOURCE_DIR}/include;${KERNVET_GENERATED}>"
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kernvet> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  if(level STREQUAL -Og) # such code does little work, and is slow to optimize once instrumented
    target_compile_options(${target} PRIVATE $<$<CONFIG:Sanitize>:-O0>)
  endif()
  target_link_libraries(${target} PUBLIC ${public} fmt::fmt PRIVATE ${private})
endfunction()

function(kernvet_export_as name)
  add_library(kernvet::${name} ALIAS kernvet_${name})
  set_target_properties(kernvet_${name} PROPERTIES EXPORT_NAME ${name})
endfunction()

# kernvet_library(NAME SOURCES patterns [EXCEPT regex] [LEVEL -On] [HOT patterns] [APART patterns]
# [PUBLIC libs] [PRIVATE libs]) defines kernvet::NAME. Tests are left out. HOT files are a second
# unit, built with HOT_LEVEL, and APART files are compiled alone.
function(kernvet_library name)
  cmake_parse_arguments(ARG "" "EXCEPT;LEVEL;HOT_LEVEL" "SOURCES;HOT;APART;PUBLIC;PRIVATE" ${ARGN})
  kernvet_files(sources ${ARG_SOURCES})
  list(FILTER sources EXCLUDE REGEX "(_test|test_main)\\.cpp$")
  if(ARG_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCEPT})
  endif()
  if(ARG_APART)
    kernvet_files(apart ${ARG_APART})
    set_source_files_properties(${apart} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  if(ARG_HOT)
    kernvet_files(hot ${ARG_HOT})
    list(REMOVE_ITEM sources ${hot})
    add_library(kernvet_${name}_hot OBJECT ${hot})
    kernvet_set_up_unit(kernvet_${name}_hot "${ARG_HOT_LEVEL}" "${ARG_PUBLIC}" "${ARG_PRIVATE}")
    list(APPEND sources $<TARGET_OBJECTS:kernvet_${name}_hot>)
  endif()
  add_library(kernvet_${name} STATIC ${sources})
  kernvet_set_up_unit(kernvet_${name} "${ARG_LEVEL}" "${ARG_PUBLIC}" "${ARG_PRIVATE}")
  kernvet_export_as(${name})
endfunction()

# kernvet_test(NAME SOURCES patterns LINK libs [OWN_MAIN]) defines the GoogleTest program NAME_test.
function(kernvet_test name)
  if(NOT KERNVET_TESTS)
    return()
  endif()
  include(GoogleTest)
  cmake_parse_arguments(ARG "OWN_MAIN" "" "SOURCES;LINK" ${ARGN})
  kernvet_files(sources ${ARG_SOURCES})
  add_executable(${name}_test ${sources})
  kernvet_compile_as_one(${name}_test)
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
