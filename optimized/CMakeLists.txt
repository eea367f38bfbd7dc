# What the CPU and CUDA kernels share.
kernvet_library(optimized SOURCES *.cpp LEVEL -O2 PUBLIC kernvet::spec)

add_subdirectory(cpu)
add_subdirectory(cuda)
