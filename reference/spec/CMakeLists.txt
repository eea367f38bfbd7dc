kernvet_library(spec SOURCES attention.cpp checks.cpp dtype.cpp tensor.cpp)

kernvet_test(spec SOURCES tensor_test.cpp LINK kernvet::spec)
