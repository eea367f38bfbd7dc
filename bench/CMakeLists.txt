find_package(benchmark REQUIRED)

add_executable(kernvet_bench attention.cpp harness.cpp layer_ops.cpp main.cpp)
target_link_libraries(kernvet_bench PRIVATE kernvet::core benchmark::benchmark fmt::fmt)

add_library(kernvet_peer_bridge MODULE peer_bridge.cpp)
target_link_libraries(kernvet_peer_bridge PRIVATE kernvet::cpu)
add_dependencies(kernvet_bench kernvet_peer_bridge)
