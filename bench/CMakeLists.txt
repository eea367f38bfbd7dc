kernvet_library(peaks SOURCES peaks.cpp PUBLIC kernvet::core)

if(KERNVET_BENCHMARKS)
  add_executable(kernvet_bench main.cpp)
  target_compile_options(kernvet_bench PRIVATE -O1)
  target_link_libraries(kernvet_bench PRIVATE kernvet::peaks benchmark::benchmark fmt::fmt)

  add_executable(compare_primitives compare_primitives.cpp)
  target_link_libraries(compare_primitives PRIVATE kernvet::core fmt::fmt)
endif()
