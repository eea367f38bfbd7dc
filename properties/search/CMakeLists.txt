find_package(rapidcheck REQUIRED)

# Debian's RapidCheck is not position-independent: link this target into executables only.
kernvet_library(search
  SOURCES
    check.cpp coverage.cpp draw.cpp dropout.cpp explain.cpp finding.cpp fitting.cpp interrupt.cpp narrow.cpp
    output_ledger.cpp reach.cpp recipe.cpp schedule.cpp shrink.cpp trial.cpp worker.cpp
    generators/generators.cpp generators/attention.cpp generators/attention_sizes.cpp
    generators/products.cpp generators/rows.cpp
  PUBLIC kernvet::core
  PRIVATE rapidcheck Threads::Threads)

kernvet_test(search OWN_MAIN SOURCES check_test.cpp draw_test.cpp schedule_test.cpp test_main.cpp LINK kernvet::search)
