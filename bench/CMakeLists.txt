find_package(benchmark REQUIRED)

kernvet_library(peaks SOURCES peaks.cpp PUBLIC kernvet::core)

kernvet_library(report
  SOURCES
    report/accuracy.cpp report/compare.cpp report/escape.cpp report/figures.cpp report/measure.cpp
    report/page.cpp report/render.cpp report/results.cpp report/speed.cpp
  PUBLIC kernvet::search
  PRIVATE kernvet::peaks benchmark::benchmark)
target_compile_definitions(kernvet_report PRIVATE
  KERNVET_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
# Nothing here is hot, and -O3 doubles the time to compile it.
target_compile_options(kernvet_report PRIVATE -O1)

if(KERNVET_BENCHMARKS)
  add_executable(kernvet_bench main.cpp)
  target_link_libraries(kernvet_bench PRIVATE kernvet::peaks benchmark::benchmark fmt::fmt)

  add_executable(compare_primitives compare_primitives.cpp)
  target_link_libraries(compare_primitives PRIVATE kernvet::core fmt::fmt)
endif()
