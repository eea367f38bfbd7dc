// Benchmarks are descriptors: each is judged against the reference first, and a wrong result gets
// no time. Speed is also given as a share of this machine's peak, measured in the same run.
#pragma once

#include <functional>
#include <string>

#include "properties/core/op.h"

namespace kernvet::bench {

struct Pass {
  std::string name;  // forward or backward
  std::function<void(const Case&)> run;
  double flops = 0;  // useful ones; 0 for a kernel that memory bounds
  double bytes = 0;
};

// `passes` run in order to produce the outputs that are judged, and then each is timed.
void add(const std::string& name, const std::string& descriptor, const std::vector<Pass>& passes);

double measure_peak_flops();      // f32 FMAs in registers, on every thread
double measure_copy_bandwidth();  // bytes read plus written per second, on every thread

bool all_verified();

}  // namespace kernvet::bench
