kernvet_library(spec SOURCES spec/*.cpp LEVEL -O2 PUBLIC kernvet::support)

kernvet_library(reference
  SOURCES numerics/*.cpp bounds/*.cpp ops/*.cpp ops/*/*.cpp LEVEL -O2
  HOT numerics/number_format.cpp numerics/ordered_product.cpp bounds/term_sizes.cpp HOT_LEVEL -O3
  PUBLIC kernvet::spec
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> OpenMP::OpenMP_CXX)
kernvet_include_all(reference_ops.h ops/*.h)

kernvet_test(reference SOURCES */*_test.cpp ops/*/*_test.cpp LINK kernvet::reference Eigen3::Eigen)
if(KERNVET_TESTS)
  set_source_files_properties(numerics/cuda_fp8_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(reference_test SYSTEM PRIVATE ${KERNVET_CUDA_HEADERS})
endif()
