# kernvet::cuda is the host code of every op. It runs on kernvet::gpu or on kernvet::emulator.
kernvet_library(cuda SOURCES runtime/*.cpp blocks/*.cpp ops/*.cpp LEVEL -Og PUBLIC kernvet::optimized)
kernvet_include_all(cuda_ops.h ops/*.h)
