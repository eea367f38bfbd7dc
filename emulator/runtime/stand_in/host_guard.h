// Host code that touches device memory crashes, as it would on a GPU; see machine/address.h. The
// guard turns that crash into a finding, and then lets the access go through, so that the program
// goes on.
#pragma once

namespace kernvet::cuda::ptx {

// Takes over the signals of such a crash. Only the first access after each call is reported.
void start_host_guard();
// Takes the signals back, in case the program has set a handler of its own since.
void catch_bad_accesses();

}  // namespace kernvet::cuda::ptx
