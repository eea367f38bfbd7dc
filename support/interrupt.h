// The two ways in which long work is ended early: a signal, and a deadline.
#pragma once

#include <exception>

#include "support/clock.h"

namespace kernvet {

// From here on, a first SIGINT or SIGTERM only sets a flag, so that a run can report what it found.
void catch_interrupts();

class Interrupted : public std::exception {};

bool interrupted();

class OutOfTime : public std::exception {};

// Goes between the steps of long work. Throws Interrupted after a signal, and OutOfTime past the
// deadline.
void stop_if_past(Clock::time_point deadline);

}  // namespace kernvet
