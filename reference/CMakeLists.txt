find_package(Eigen3 REQUIRED NO_MODULE)

kernvet_library(reference
  SOURCES
    attention.cpp attention_allowance.cpp attention_block.cpp attention_place.cpp
    attention_terms.cpp
    matrix.cpp number_format.cpp ordered_product.cpp parallel.cpp philox.cpp precision.cpp rounding_model.cpp
    long_sums.cpp piece.cpp scaling.cpp term_sizes.cpp
    layer.cpp layer_allowance.cpp linear.cpp linear_allowance.cpp quantize.cpp rmsnorm.cpp
    rmsnorm_allowance.cpp rope.cpp rope_allowance.cpp scaled_matmul.cpp swiglu.cpp
    swiglu_allowance.cpp
  PUBLIC kernvet::spec
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> OpenMP::OpenMP_CXX)

kernvet_test(reference
  SOURCES attention_test.cpp cuda_fp8_test.cpp number_format_test.cpp philox_test.cpp
  LINK kernvet::reference)
if(KERNVET_TESTS)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    target_include_directories(reference_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  endif()
endif()
