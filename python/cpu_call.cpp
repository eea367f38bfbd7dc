#include "python/cpu_call.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "optimized/cpu/ops/layer.h"
#include "properties/backends/bound_pass.h"
#include "properties/registry/case_file.h"
#include "python/call_key.h"
#include "python/tensors.h"

namespace kernvet {
namespace {

// Name, address, type, shape and strides.
using Input = std::tuple<std::string, std::uintptr_t, std::string, Integers, Integers>;
using Output = std::tuple<std::string, std::string_view, Integers>;

Tensor view_of(const Input& input) {
  const auto& [name, address, dtype, shape, strides] = input;
  if (shape.size() > kMaxRank)
    reject("{} has {} axes, and the limit is {}", name, shape.size(), kMaxRank);
  Tensor tensor{{std::bit_cast<void*>(address), dtype_named(dtype).value()}};
  for (const Index size : shape) tensor.shape.push_back(size);
  for (const Index stride : strides) tensor.strides.push_back(stride);
  return tensor;
}

class CpuCall {
 public:
  // Of the `wanted` outputs, it writes those that the inputs allow, densely.
  CpuCall(const std::string& op, const std::vector<Input>& inputs, const std::string& options,
          const std::vector<std::string>& wanted, bool backward) {
    io::TensorFile file{.metadata = {{"op", op}, {"options", options}}};
    for (const Input& input : inputs) file.tensors[std::get<0>(input)] = view_of(input);
    call_ = to_case(std::move(file)).contents;
    std::vector<std::string> moving;
    for (const Input& input : inputs) {
      const std::string& name = moving.emplace_back(std::get<0>(input));
      const Tensor& tensor = call_.tensors.at(name);
      // A mask of integers and a scale in E4M3 are converted, and so copied.
      copies_.push_back(tensor.owner ? std::bit_cast<std::uintptr_t>(tensor.data) : 0);
      is_reusable = is_reusable && !tensor.owner;
    }
    const std::vector<OutputSlot> slots = call_.op->plan(call_);
    for (const std::string& name : wanted) {
      const auto slot = std::ranges::find(slots, name, &OutputSlot::name);
      if (slot == slots.end()) continue;
      call_.tensors[name] = {TensorView::dense(nullptr, slot->dtype, slot->shape)};
      moving.push_back(name);
      outputs.emplace_back(name, name_of(slot->dtype),
                           Integers(slot->shape.begin(), slot->shape.end()));
    }
    pass_.emplace(call_, backward, moving);
    for (const std::string& name : moving) {
      is_empty_.push_back(call_[name].elements() == 0);
      is_brief_ = is_brief_ && call_[name].elements() <= kMostBriefElements;
    }
  }

  // `addresses` are the inputs' and then the outputs'.
  void run(std::vector<std::uintptr_t> addresses, int threads, cpu::LayerWorkspace* saved) const {
    if (addresses.size() != is_empty_.size())
      reject("{} addresses for {} tensors", addresses.size(), is_empty_.size());
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      if (i < copies_.size() && copies_[i] != 0) addresses[i] = copies_[i];
      if (addresses[i] == 0 && !is_empty_[i]) reject("{}: a tensor has no memory", call_.op->name);
    }
    thread_local cpu::LayerWorkspace unsaved;
    std::optional<nb::gil_scoped_release> released;
    if (!is_brief_) released.emplace();
    cpu::set_threads(threads);
    pass_->run(addresses, saved != nullptr ? *saved : unsaved);
  }

  std::vector<Output> outputs;
  bool is_reusable = true;  // on other tensors of these layouts

 private:
  static constexpr Index kMostBriefElements = 8192;  // too few to pay for letting Python run

  Case call_;
  bool is_brief_ = true;
  std::vector<std::uintptr_t> copies_;
  std::vector<bool> is_empty_;
  std::optional<BoundPass> pass_;
};

// The forward calls of one op that have been planned.
class KeptCalls {
 public:
  // `plan_for(arguments, named)` returns a Plan of passes.py, or None for a call that has none.
  KeptCalls(nb::handle torch, nb::object plan_for)
      : reader_(torch), threads_(torch.attr("get_num_threads")), plan_for_(std::move(plan_for)) {}

  // The op's result, or None if the call must go the general way.
  nb::object run(const nb::tuple& arguments, const nb::dict& named) {
    std::optional<CallKey> key = reader_.read(arguments, named);
    if (!key) return nb::none();
    const auto found = kept_.find(key->bytes);
    // A copy, since another thread may empty the table meanwhile.
    const Kept kept = found != kept_.end() ? found->second : planned(*key, arguments, named);
    if (!kept.call.is_valid()) return nb::none();
    nb::list results;
    for (const nb::handle allocate : kept.allocators) {
      const nb::object result = allocate();
      key->addresses.push_back(reader_.address_of(result));
      results.append(result);
    }
    nb::inst_ptr<CpuCall>(kept.call)->run(std::move(key->addresses), nb::cast<int>(threads_()),
                                          nullptr);
    return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
  }

 private:
  static constexpr std::size_t kMostKept = 1024;  // decoding meets each length of its cache once

  struct Kept {
    nb::object call;
    nb::list allocators;
  };

  Kept planned(const CallKey& key, const nb::tuple& arguments, const nb::dict& named) {
    const nb::object plan = plan_for_(arguments, named);
    if (plan.is_none()) return {};
    Kept kept{plan.attr("call"), nb::list(plan.attr("allocators"))};
    if (kept_.size() >= kMostKept) std::exchange(kept_, {}).clear();
    if (nb::cast<const CpuCall&>(kept.call).is_reusable) kept_[key.bytes] = kept;
    return kept;
  }

  KeyReader reader_;
  nb::object threads_, plan_for_;
  std::unordered_map<std::string, Kept> kept_;
};

}  // namespace

void define_cpu_call(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<cpu::LayerWorkspace>(module, "LayerWorkspace").def(nb::init<>());
  nb::class_<CpuCall>(module, "CpuCall")
      .def(nb::init<Text, const std::vector<Input>&, Text, const std::vector<std::string>&, bool>())
      .def_ro("outputs", &CpuCall::outputs)
      .def_ro("is_reusable", &CpuCall::is_reusable)
      .def("run", &CpuCall::run, nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<KeptCalls>(module, "KeptCalls")
      .def(nb::init<nb::handle, nb::object>())
      .def("run", &KeptCalls::run);
  module.def("prefer_huge_pages", [](std::uintptr_t address, Index bytes) {
    cpu::prefer_huge_pages(std::bit_cast<void*>(address), bytes);
  });
  module.def("option_kinds", [](Text op) {
    constexpr std::array kNames{"flag", "integer", "unsigned64", "real",
                                "word", "words",   "pair",       "list"};
    std::vector<std::pair<std::string_view, std::string_view>> kinds;
    for (const OptionSpec& option : op_named(op).options)
      kinds.emplace_back(option.name, kNames.at(static_cast<std::size_t>(option.kind)));
    return kinds;
  });
}

}  // namespace kernvet
