// Runs a check for another process, which is how Python's kernvet.check works.
//
// That process holds the kernel, so it serves as the worker. The search and the judge run here, out
// of reach of a kernel that corrupts memory or crashes, and can then still say which case did it.
// This side asks, and the caller answers, in JSON; python/kernvet/_driver.py lists the questions.
#pragma once

namespace kernvet {

// Call this early in main. If the program was started for such a check, it never returns.
void serve_if_remote_check(int argc, char** argv);

}  // namespace kernvet
