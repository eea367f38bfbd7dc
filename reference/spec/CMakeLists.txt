kernvet_library(spec SOURCES attention.cpp checks.cpp dtype.cpp tensor.cpp)
