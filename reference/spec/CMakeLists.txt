kernvet_library(spec
  SOURCES
    checks.cpp dtype.cpp scaling.cpp tensor.cpp
    attention.cpp layer.cpp linear.cpp quantize.cpp rmsnorm.cpp rope.cpp scaled_matmul.cpp swiglu.cpp)

kernvet_test(spec SOURCES tensor_test.cpp LINK kernvet::spec)
