set(Boost_USE_STATIC_LIBS ON)  # a wheel then needs no Boost
find_package(Boost CONFIG REQUIRED COMPONENTS context)

# The emulator without any kernel. kernvet::emulator adds ours.
kernvet_library(machine SOURCES machine/*.cpp source/*.cpp LEVEL -O2 PUBLIC kernvet::cuda PRIVATE Boost::context)
