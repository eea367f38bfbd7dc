kernvet_library(support SOURCES *.cpp LEVEL -Og PRIVATE OpenMP::OpenMP_CXX)
