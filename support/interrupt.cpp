#include "support/interrupt.h"

#include <atomic>
#include <csignal>

namespace kernvet {
namespace {

std::atomic<bool> flag = false;

}  // namespace

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int) { flag = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool interrupted() { return flag; }

void stop_if_past(Clock::time_point deadline) {
  if (flag) throw Interrupted();
  if (Clock::now() >= deadline) throw OutOfTime();
}

}  // namespace kernvet
