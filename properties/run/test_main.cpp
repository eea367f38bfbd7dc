#include <gtest/gtest.h>

#include "properties/run/test_backends.h"
#include "properties/worker/worker.h"

int main(int argc, char** argv) {
  kernvet::serve_if_worker(argc, argv, kernvet::testing::load_test_backend);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
