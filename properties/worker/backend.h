// A backend is a table of kernels and what it declares about them. Ours are checked through the
// same interface as anyone's.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "properties/op/case.h"

namespace kernvet {

// Reads the case's inputs and writes every output that it holds, except those that it erases from
// the case. May throw Unsupported.
using Kernel = std::function<void(Case&)>;

// Runs a kernel `count` times, and returns the seconds that took, without any set-up.
using Timer = std::function<double(Case&, Index count)>;
double time_calls(Index count, const std::function<void()>& call,
                  const std::function<void()>& wait = {});

// For our own kernels. Throws Unsupported.
void refuse_other_conventions(const Case& call);

// What one kernel can do. By default, everything but the additions to released ops.
struct Support {
  std::optional<std::vector<std::string>> accepts;                     // inputs and options
  std::vector<std::string> outputs;                                    // empty: all
  std::vector<std::string> dtypes;                                     // empty: all
  std::map<std::string, std::vector<std::string>, std::less<>> fixed;  // see op/pins.h
  bool strides = true;
  std::vector<std::string> exclusive;    // inputs and options of which a case may have only one
  std::vector<std::string> unused;       // the function's parameters that are never passed
  bool owes_gradients = false;           // it names d_out, so returning no gradient is a fault
  bool uses_autograd = false;            // see op/requires_grad.h
  bool only_when_named = false;          // a run that names no op leaves this one out
  std::vector<std::string> required;     // optional inputs that every case must have
  std::vector<std::string> owed;         // outputs that it must return, where the case has them
  std::vector<std::string> overwritten;  // inputs that it may change
  bool additions = false;                // it takes them all; see op/additions.h

  bool takes(std::string_view name) const;
  bool takes(const Op& op, std::string_view name) const;  // which may be an addition
  // Why the kernel cannot run this case, if the declaration says so.
  std::optional<std::string> objection(const Case& inputs) const;
};

// What the driver knows of a backend that runs in another process.
struct BackendInfo {
  std::string name;
  std::string summary;
  std::vector<std::string> ops;
  std::string declared_options = "{}";  // JSON: precision, conventions, deterministic
  bool writes_f64 = false;
  bool own_dropout = false;  // its mask is not the contract's
  std::string untimed;       // why its speed would mean nothing, if so
  bool on_gpu = false;
  bool has_deterministic_mode = false;  // it obeys the option, where others only declare it
  std::map<std::string, Support, std::less<>> support;
  bool emulated = false;  // too slow for large cases, unless they are asked for
  bool runs_ptx = false;  // on the executor, so a run in which nothing was launched shows nothing
  bool skims = false;     // it takes hollow cases

  const Support& support_for(const Op& op) const;
};

// More about a call, from a Python kernel or a backend that emulates a GPU.
struct CallAccount {
  std::map<std::string, Index> counts;  // of launches, instructions and so on
  // A kernel may have several forms, such as an autotuner's configurations. Each must pass.
  int variants = 1;
  std::string variant;  // the one that ran, in words
  Index overwrote = 0;  // how many calls ago the kernel returned a result that this call changed
  bool has_finding = false;  // of the emulator's
  int untried_variants =
      0;  // that were due in a call so far, but that the launcher did not ask for
};

struct CallContext {
  int variant = 0;
  // How many of the latest calls' results must be as they were after this call. None for a call
  // that is timed, whose result is not kept either.
  std::optional<Index> kept_results;
  bool is_hollow = false;     // see draw/hollow.h
  std::uint64_t seed = 1;     // of the case's data; an emulated GPU takes it too
  std::string requires_grad;  // see op/requires_grad.h
};

struct Backend {
  BackendInfo info;
  std::map<std::string, Kernel, std::less<>> kernels;
  std::map<std::string, Timer, std::less<>> timers;  // optional; by default, the kernel in a loop

  // Optional: what a reader of the verdict should know about the last call.
  std::function<std::vector<std::string>()> notes;
  std::function<CallAccount()> account;             // optional, of the last call
  std::function<void(const CallContext&)> prepare;  // optional, for the next call

  // Throws InvalidInput if the declaration names what the op lacks.
  void add(std::string_view op, Kernel kernel, const Support& support = {});
};

// Throws InvalidInput for an unknown name, and Unsupported for one that cannot run here.
using BackendLoader = std::function<Backend(std::string_view name)>;

// A worker's environment has what --device says.
inline constexpr const char* kDeviceVariable = "KERNVET_DEVICE";

Names builtin_backend_names();
// A path is a plug-in. "cpu:TARGET" is the cpu backend on one SIMD target, which it sets for the
// whole process.
Backend load_builtin_backend(std::string_view name);

// The outputs to ask of a backend: the usual ones, and the extras that `wanted` accepts.
std::vector<OutputSlot> slots_for(const Case& inputs, const BackendInfo& backend,
                                  const std::function<bool(std::string_view)>& wanted);
// Adds them to the case, dense and zero, for a kernel in this process.
void add_outputs(Case& call, const BackendInfo& backend, bool extras = false);

}  // namespace kernvet
