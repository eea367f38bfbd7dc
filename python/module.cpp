// kernvet._core.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "properties/backends/ptx_calls.h"
#include "properties/diagnosis/diagnosis.h"
#include "properties/judge/effort.h"
#include "properties/judge/verdict_text.h"
#include "properties/op/case.h"
#include "properties/op/own_op.h"
#include "properties/op/tensor_names.h"
#include "properties/registry/case_file.h"
#include "properties/worker/protocol.h"
#include "python/cpu_call.h"
#include "python/own_ops.h"
#include "python/tensors.h"
#include "support/duration.h"
#include "support/error.h"

namespace kernvet {
namespace {

// The tensors borrow the caller's memory. `own` holds the op, if it is the user's.
Case case_of(const std::string& op, const Given& given, const std::string& options,
             const std::vector<const Op*>& own = {}) {
  const OpScope scope(own);
  io::TensorFile file{.metadata = {{"op", op}, {"options", options}}, .tensors = borrowed(given)};
  const CaseFile result = to_case(std::move(file));
  if (!result.others.tensors.empty()) {
    const auto& [name, tensor] = *result.others.tensors.begin();
    reject_unknown("tensor", name, tensor_names(*result.contents.op));
  }
  return result.contents;
}

// Unwinds the worker loop without being taken for the kernel's own failure.
struct Abandoned {
  std::exception_ptr error;
};

// `kernel(op, tensors, options, memory, CallContext's fields...)` writes the outputs, and
// returns (status, message, names written, notes, CallAccount's fields).
void serve_python(int socket, const std::string& declaration, const nb::callable& kernel,
                  const std::vector<const Op*>& own) {
  const OpScope scope(own);
  std::vector<std::string> last_notes;
  CallAccount last_account;
  CallContext context;
  const Kernel call_python = [&](Case& call) {
    const nb::gil_scoped_acquire gil;
    const OpScope built_in({});  // the kernel may call ours of the same name
    Returned tensors;
    for (const auto& [name, tensor] : call.tensors) add(name, tensor, tensors);
    const SharedMemory& memory = memory_of(call);
    const nb::ndarray<nb::numpy, std::uint8_t> bytes(memory.data(),
                                                     {static_cast<std::size_t>(memory.bytes())},
                                                     keeping(call.tensors.begin()->second));
    std::tuple<std::string, nb::bytes, std::vector<std::string>, std::vector<std::string>,
               std::tuple<std::map<std::string, Index>, int, std::string, Index, bool, int>>
        reply;
    try {
      reply = nb::cast<decltype(reply)>(
          kernel(call.op->name, tensors, with_defaults_resolved(call).options.to_json(), bytes,
                 context.variant, context.kept_results, context.is_hollow, context.seed,
                 context.requires_grad));
    } catch (const nb::python_error&) {
      throw Abandoned{std::current_exception()};
    }
    const auto& [status, utf8, written, notes, account] = reply;
    const std::string message(utf8.c_str(), utf8.size());
    last_notes = notes;
    last_account = std::make_from_tuple<CallAccount>(account);
    if (status == "memory") throw Stopped(Outcome::Kind::memory, message);
    if (status == "race") throw Stopped(Outcome::Kind::race, message);
    if (status == "lacking") throw Stopped(Outcome::Kind::lacking, message);
    if (status == "unsupported") throw Unsupported(message);
    if (status == "hang") throw Stopped(Outcome::Kind::hang, message);
    if (status == "crash") throw Stopped(Outcome::Kind::crash, message);
    if (status == "error") throw std::runtime_error(message);
    for (const std::string_view name : call.stored_outputs()) {
      if (!contains({written.begin(), written.end()}, name)) call.tensors.erase(std::string(name));
    }
  };
  const auto load = [&] {
    const BackendInfo info = decode_greeting(declaration);
    Backend backend{.info = info,
                    .notes = [&] { return last_notes; },
                    .account = [&] { return last_account; },
                    .prepare = [&](const CallContext& given) { context = given; }};
    backend.info.ops.clear();
    for (const std::string& op : info.ops) try {
        backend.add(op, call_python, info.support.at(op));
      } catch (const InvalidInput&) {
        // The names of (x, weight) fit an RMSNorm too, which has no size K to declare.
        if (!info.support.at(op).only_when_named) throw;
        backend.info.support.erase(op);
      }
    return backend;
  };
  const auto check_signals = [] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw Abandoned{std::make_exception_ptr(nb::python_error())};
  };
  try {
    const nb::gil_scoped_release released;
    serve(Channel(socket), load, check_signals);
  } catch (const Abandoned& abandoned) {
    std::rethrow_exception(abandoned.error);
  }
}

// What fails, and otherwise what the caller should know. `nones` are the outputs given as None.
std::pair<std::string, std::string> complaint_about(const Case& call,
                                                    const std::vector<std::string>& nones,
                                                    const Sampling& sampling) {
  for (const OutputSlot& slot : call.op->plan(call)) {
    if (call.op->schema.has_role(slot.name, Role::gradient) &&
        std::ranges::count(nones, slot.name) > 0)
      return {
          slot.name +
              " is None, though d_out is given: did backward run? Leave it out to judge the rest",
          ""};
  }
  if (call.stored_outputs().empty()) return {"nothing was checked: no output is given", ""};
  refuse_to_judge_if_too_large(call, sampling, "sample=True");
  const Verdict verdict = judge(call, sampling);
  if (!verdict.ok()) {
    return {std::string(call.op->name) + " is wrong\n" + describe_failures(verdict, "  ") +
                describe(diagnose(call, sampling), "  "),
            ""};
  }
  if (verdict.weak()) return {"nothing was checked: " + verdict.weakness(), ""};
  return {"", verdict.telling()
                  ? join({verdict.notes.begin(), verdict.notes.end()}, "; ")
                  : "this case shows little: its exact outputs are all zeros, or empty"};
}

}  // namespace
}  // namespace kernvet

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace kernvet;
  using Text = const std::string&;
  // PyTorch leaves live autograd graphs unfreed at exit, and each holds a workspace.
  nb::set_leak_warnings(false);
  module.attr("__version__") = KERNVET_VERSION;
  const nb::exception<Unsupported> unsupported(module, "Unsupported");

  module.def("op_names", [] {
    Names names;
    for (const Op* op : all_ops()) names.push_back(op->name);
    return names;
  });
  module.def("describe", [](Text name) {
    const Op& op = op_named(name);
    return std::tuple(op.schema.inputs(), op.schema.outputs(), op.schema.operands(),
                      Options(op.options).names());
  });
  module.def("has_setting",
             [](Text op, Text name) { return setting_named(op_named(op), name) != nullptr; });
  module.def("schema", [](Text name) {
    const Op& op = op_named(name);
    std::map<std::string, std::string> gradients;
    Names optional, upstream, saved, added;
    for (const TensorSpec& tensor : op.schema) {
      if (tensor.role == Role::gradient) gradients[tensor.gradient_of] = tensor.name;
      if (tensor.is_optional) optional.push_back(tensor.name);
      if (tensor.role == Role::upstream_gradient) upstream.push_back(tensor.name);
      if (tensor.role == Role::output && tensor.backward_reads) saved.push_back(tensor.name);
      if (tensor.is_added) added.push_back(tensor.name);
    }
    for (const OptionSpec& option : op.options) {
      if (!option.added_for.empty()) added.push_back(option.name);
    }
    return std::tuple(gradients, optional, upstream, saved, op.python.positional, op.python.usual,
                      op.python.guessed_first, added);
  });
  module.def("reference", [](Text op, const Given& tensors, Text options) {
    Case inputs = case_of(op, tensors, options).inputs_only();
    inputs.options.reset("sample_rows");
    Returned results;
    for (const auto& [name, expected] : run_reference(inputs, reference::values_only()))
      add(name, expected.value, results);
    return results;
  });
  module.def("complaint",
             [](Text op, const Given& tensors, Text options, const std::vector<std::string>& nones,
                bool sample, const std::vector<const Op*>& own) {
               Case call = case_of(op, tensors, options, own);
               for (auto& [name, tensor] : call.tensors) {
                 if (!tensor.is_dense() || tensor.elements() == 0)
                   tensor = Tensor::dense_copy(tensor);
               }
               const nb::gil_scoped_release released;
               return complaint_about(call, nones, sample ? kRequestedSample : Sampling());
             });
  module.def("save", [](Text path, Text op, const Given& tensors, Text options,
                        const std::vector<const Op*>& own) {
    write_case(path, case_of(op, tensors, options, own));
  });
  module.def("load", [](Text path) {
    // Copies, since the file's own memory is read-only.
    Returned tensors;
    std::vector<std::string> ignored;
    if (const std::optional<StoredOwnCase> own = read_if_own(path)) {
      for (const auto& [name, tensor] : own->tensors)
        add(name, Tensor::dense_copy(tensor), tensors);
      return std::tuple(own->op, own->options, tensors, own->outline, ignored);
    }
    const CaseFile file = read_case(path);
    for (const auto& [name, tensor] : file.others.tensors) {
      add(name, Tensor::dense_copy(tensor), tensors);
      ignored.push_back(name);
    }
    for (const auto& [name, tensor] : file.derived) add(name, Tensor::dense_copy(tensor), tensors);
    for (const auto& [name, tensor] : file.contents.tensors)
      add(name, Tensor::dense_copy(file.contents[name]), tensors);
    return std::tuple(std::string(file.contents.op->name), file.contents.options.to_json(), tensors,
                      std::string(), ignored);
  });
  module.def("seconds", [](Text setting, Text text) { return duration_in(setting, text).count(); });
  module.def("serve", serve_python);
  define_cpu_call(module);
  define_own_ops(module);
  module.def("emulated_gpu", [](const std::string& device) {
    return "sm_" + std::to_string(emulated_gpu_named(device).arch);
  });
}
