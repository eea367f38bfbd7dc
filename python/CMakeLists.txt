find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

# nanobind's own sources are not held to our warnings.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(_core NB_SUPPRESS_WARNINGS module.cpp call_key.cpp cpu_call.cpp own_ops.cpp executor.cpp)
target_link_libraries(_core PRIVATE kernvet::core Eigen3::Eigen)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION kernvet)
  install(TARGETS kernvet RUNTIME DESTINATION kernvet/bin)
  install(FILES ${PROJECT_SOURCE_DIR}/include/kernvet/plugin.h DESTINATION kernvet/include/kernvet)
else()
  # An importable package in build/python, made of links.
  set(package ${PROJECT_BINARY_DIR}/python/kernvet)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
  # After adding a file, configure again.
  file(GLOB sources kernvet/*.py kernvet/_own kernvet/_emulated kernvet/_torch)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
