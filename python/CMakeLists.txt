find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are not held to our warnings.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  module.cpp call_key.cpp cpu_call.cpp own_ops.cpp)
kernvet_compile_as_one(_core)
target_link_libraries(_core PRIVATE kernvet::core Eigen3::Eigen)
target_compile_definitions(_core PRIVATE KERNVET_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  if(KERNVET_SELF_CONTAINED)
    set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/${KERNVET_RUNTIME_FOLDER})
  endif()
  install(TARGETS _core LIBRARY DESTINATION kernvet ${KERNVET_IN_WHEEL})
  install(TARGETS kernvet RUNTIME DESTINATION kernvet/bin ${KERNVET_IN_WHEEL})
  install(FILES pytest_kernvet.py DESTINATION . ${KERNVET_IN_WHEEL})
  install(FILES ${PROJECT_SOURCE_DIR}/include/kernvet/plugin.h DESTINATION kernvet/include/kernvet
          ${KERNVET_IN_WHEEL})

  # nanobind compiles in a hash map, whose licence its package has only in that header.
  file(GLOB licences ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE
                     ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_growth_policy.h)
  install(FILES ${licences} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/nanobind ${KERNVET_IN_WHEEL})
  install(DIRECTORY ${KERNVET_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses ${KERNVET_IN_WHEEL})
else()
  # An importable package in build/python, made of links.
  set(package ${PROJECT_BINARY_DIR}/python/kernvet)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kernvet_device ${package}_device SYMBOLIC)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pytest_kernvet.py ${package}/../pytest_kernvet.py SYMBOLIC)
  # After adding a file, configure again.
  file(GLOB sources kernvet/*.py kernvet/_gpu kernvet/_kernel kernvet/_own kernvet/_torch)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
