# The command, the headers and find_package(kernvet). A wheel's files are in python/CMakeLists.txt.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernvet)
set(libraries support spec reference optimized cpu cuda ptx emulator gpu matcher core search)
list(TRANSFORM libraries PREPEND kernvet_)
install(TARGETS kernvet ${libraries} EXPORT kernvet_targets)
install(EXPORT kernvet_targets NAMESPACE kernvet:: FILE kernvetTargets.cmake DESTINATION ${package_folder})

install(DIRECTORY include/kernvet TYPE INCLUDE)
install(CODE "
  set(source [[${PROJECT_SOURCE_DIR}]])
  set(generated [[${KERNVET_GENERATED}]])
  set(include_folder [[${CMAKE_INSTALL_INCLUDEDIR}]])")
install(SCRIPT cmake/InstallHeaders.cmake)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs ${KERNVET_LICENCES} TYPE DOC)

configure_package_config_file(cmake/kernvetConfig.cmake.in kernvetConfig.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(kernvetConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kernvetConfig.cmake ${PROJECT_BINARY_DIR}/kernvetConfigVersion.cmake
        DESTINATION ${package_folder})

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME kernvet-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
include(CPack)
