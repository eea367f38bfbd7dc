kernvet_library(support SOURCES *.cpp LEVEL -O2 PRIVATE OpenMP::OpenMP_CXX)
