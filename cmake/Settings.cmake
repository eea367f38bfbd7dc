if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Those of whatever is built in gather here, a folder for each, and are installed.
set(KERNVET_LICENCES ${PROJECT_BINARY_DIR}/licences)
file(MAKE_DIRECTORY ${KERNVET_LICENCES})
# A wheel has the files whose install rule ends so, and no other install has them.
set(KERNVET_IN_WHEEL COMPONENT wheel EXCLUDE_FROM_ALL)

find_program(KERNVET_CCACHE ccache)
if(KERNVET_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let another checkout, or pip's copy of this one, use the same cache entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${KERNVET_CCACHE})
endif()

# No -march=native and no -ffast-math: one binary runs on any CPU, and NaN must survive.
# Contraction is off so that a descriptor yields the same bits with and without FMA hardware.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
# Position-independent code otherwise inlines no function that is visible outside its file.
add_compile_options(-fno-semantic-interposition)
if(KERNVET_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC 12 warns falsely inside std::string
endif()
if(KERNVET_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
