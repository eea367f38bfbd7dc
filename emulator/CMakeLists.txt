# The emulator without any kernel. kernvet::emulator adds ours.
kernvet_library(machine SOURCES machine/*.cpp source/*.cpp LEVEL -O2 PUBLIC kernvet::cuda PRIVATE Boost::context)

# Registers are rows of bytes that each step reads as its own type.
kernvet_library(ptx
  SOURCES ptx/*.cpp ptx/ops/*.cpp runtime/*.cpp EXCEPT "/fuzz_" LEVEL -O2 PUBLIC kernvet::machine PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(kernvet_ptx PRIVATE -fno-strict-aliasing -fno-math-errno -fno-trapping-math)
