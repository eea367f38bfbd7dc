kernvet_library(faults
  SOURCES
    catalogue.cpp hunt.cpp usual_practice.cpp
    attention.cpp attention_head.cpp layer.cpp products.cpp quantize.cpp rows.cpp small_kernels.cpp
  PUBLIC kernvet::search)

kernvet_test(faults OWN_MAIN SOURCES faults_test.cpp test_main.cpp LINK kernvet::faults)
