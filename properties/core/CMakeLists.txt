kernvet_library(core
  SOURCES
    backend.cpp case_file.cpp channel.cpp cpu_backend.cpp descriptor.cpp judge.cpp names.cpp op.cpp
    op_table.cpp options.cpp placement.cpp protocol.cpp values.cpp verdict_text.cpp
    ops/binding.cpp
    ops/attention.cpp ops/attention_inputs.cpp
  PUBLIC kernvet::reference kernvet::cpu kernvet::io)
