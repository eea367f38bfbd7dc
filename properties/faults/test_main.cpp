#include <gtest/gtest.h>

#include "properties/faults/catalogue.h"
#include "properties/worker/worker.h"

int main(int argc, char** argv) {
  kernvet::serve_if_worker(argc, argv, kernvet::faults::load_backend);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
