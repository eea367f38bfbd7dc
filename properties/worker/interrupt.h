#pragma once

#include <exception>

namespace kernvet {

// From here on, a first SIGINT or SIGTERM only sets a flag, so that a run can report what it found.
void catch_interrupts();

class Interrupted : public std::exception {};

bool interrupted();

}  // namespace kernvet
