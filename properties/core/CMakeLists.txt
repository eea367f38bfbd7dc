kernvet_library(core
  SOURCES
    accuracy.cpp cost.cpp mismatch.cpp model.cpp model_config.cpp model_defaults.cpp model_sizes.cpp
    backend.cpp case_file.cpp channel.cpp cpu_backend.cpp cuda_backend.cpp descriptor.cpp
    diagnosis.cpp diagnosis_places.cpp diagnosis_rounding.cpp relations.cpp statistics.cpp
    device_copy.cpp plugin_backend.cpp tensor_names.cpp
    effort.cpp evidence.cpp judge.cpp names.cpp sampling.cpp op.cpp
    op_table.cpp options.cpp placement.cpp protocol.cpp values.cpp verdict_text.cpp
    ops/binding.cpp ops/common_inputs.cpp ops/fp8_inputs.cpp
    ops/attention.cpp ops/attention_inputs.cpp ops/attention_mistakes.cpp
    ops/attention_relations.cpp ops/attention_sampling.cpp
    ops/product_terms.cpp ops/layer.cpp ops/linear.cpp ops/quantize.cpp
    ops/rmsnorm.cpp ops/rope.cpp ops/scaled_matmul.cpp ops/swiglu.cpp
  PUBLIC kernvet::reference kernvet::cpu kernvet::emulator kernvet::gpu kernvet::io
  PRIVATE ${CMAKE_DL_LIBS})

kernvet_test(core
  SOURCES
    cpu_backend_test.cpp cuda_backend_test.cpp  descriptor_test.cpp gradient_test.cpp judge_test.cpp placement_test.cpp
    diagnosis_test.cpp relations_test.cpp validation_test.cpp
  LINK kernvet::core)

# Compiled here so that it keeps building; scripts/fuzz.sh links it with libFuzzer.
if(KERNVET_TESTS)
  add_library(fuzz_case_file OBJECT fuzz_case_file.cpp)
  target_link_libraries(fuzz_case_file PRIVATE kernvet::core)
endif()
