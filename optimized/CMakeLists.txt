# What the CPU and CUDA kernels share.
kernvet_library(optimized SOURCES layer_steps.cpp limits.cpp PUBLIC kernvet::spec)

add_subdirectory(cpu)
add_subdirectory(cuda)
