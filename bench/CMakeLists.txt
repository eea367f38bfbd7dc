find_package(benchmark REQUIRED)

add_executable(kernvet_bench attention.cpp harness.cpp layer_ops.cpp main.cpp)
target_link_libraries(kernvet_bench PRIVATE kernvet::core benchmark::benchmark fmt::fmt)

add_executable(compare_primitives compare_primitives.cpp)
target_link_libraries(compare_primitives PRIVATE kernvet::core fmt::fmt)
