// What this CPU can do at best, on every thread. Each is measured once in a process.
#pragma once

namespace kernvet::bench {

double peak_flops();      // f32 FMAs in registers
double copy_bandwidth();  // bytes read plus written per second

}  // namespace kernvet::bench
