# Runs at install time, with variables from Install.cmake. It installs whatever the public headers
# include, directly or not, and no other header.
cmake_policy(VERSION 3.22)
cmake_path(ABSOLUTE_PATH include_folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")

macro(queue_includes_of file)
  file(STRINGS "${file}" included REGEX "^#include \"(support|reference|optimized|emulator|fixtures|properties|lists)/")
  list(TRANSFORM included REPLACE "^#include \"([^\"]+)\".*" "\\1")
  list(APPEND queue ${included})
endmacro()

set(queue optimized/cpu/swiglu.h)  # see optimized/cpu/CMakeLists.txt
file(GLOB public "${source}/include/kernvet/*.h")
foreach(file IN LISTS public)
  queue_includes_of("${file}")
endforeach()

set(installed "")
while(queue)
  list(POP_FRONT queue path)
  if(path IN_LIST installed)
    continue()
  endif()
  list(APPEND installed ${path})
  set(file "${source}/${path}")
  if(NOT EXISTS "${file}")
    set(file "${generated}/${path}")
  endif()
  cmake_path(GET path PARENT_PATH folder)
  file(INSTALL "${file}" DESTINATION "${include_folder}/kernvet/${folder}")
  queue_includes_of("${file}")
endwhile()
