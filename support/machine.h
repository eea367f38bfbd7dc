// What the kernels, the reference and the driver all ask of the machine.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace kernvet {

// OpenMP's thread count for the calling thread; 1 in a process that was forked.
int thread_count();
void set_thread_count(int count);  // throws InvalidInput
// Gives a forked process all of its threads. That is safe only if its parent had started none.
void allow_threads_after_fork();

// For fresh memory that is about to be filled, where page faults can cost more than the filling.
void advise_huge_pages(void* memory, std::int64_t bytes);

// An environment variable's value, or the fallback if it is unset or empty.
std::string variable_or(const char* name, const std::string& fallback);

// The path of a new folder, which is removed with its last owner.
std::shared_ptr<const std::string> temporary_folder();

}  // namespace kernvet
