// What this CPU can do at best, on every thread. A shared machine can be at half speed for seconds,
// so each call measures again, and returns the best that this process has seen.
#pragma once

namespace kernvet::bench {

double peak_flops();      // f32 FMAs in registers
double copy_bandwidth();  // bytes read plus written per second
double read_bandwidth();  // bytes a second

}  // namespace kernvet::bench
