set(Boost_USE_STATIC_LIBS ON)  # a wheel then needs no Boost
find_package(Boost CONFIG REQUIRED COMPONENTS context)

set_source_files_properties(${kernels} ${fp8_kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-Wno-unknown-pragmas;-O2")
kernvet_library(emulator
  SOURCES emulator.cpp scheduler.cpp shared_memory.cpp tensor_core.cpp ${kernels} ${fp8_kernels}
  PUBLIC kernvet::cuda
  PRIVATE Boost::context)
