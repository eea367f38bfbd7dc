// An op's place on PyTorch's current stream, so that a race with work on another stream is found.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <vector>

// As in the stand-in's control.h.
struct KernvetSpan {
  uint64_t begin, end;
  bool is_written;
};
extern "C" const char* kernvet_submit(void* stream, const char* name, const KernvetSpan* spans,
                                      size_t count);
extern "C" void kernvet_work(bool begins);
extern "C" int cudaStreamSynchronize(void* stream);
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

class OnStream {
 public:
  explicit OnStream(bool is_non_blocking) : is_non_blocking_(is_non_blocking) {
    kernvet_work(true);
  }
  OnStream(const OnStream&) = delete;
  ~OnStream() { kernvet_work(false); }

  // Counts all elements of the tensor, even where the op takes only some of them by an index.
  void touch(const at::Tensor& tensor, bool is_written) {
    if (tensor.scalar_type() == at::kBool) has_mask_ = true;
    if (!tensor.is_cuda() && !(is_non_blocking_ && tensor.is_pinned())) {
      has_host_data_ = has_host_data_ || is_written || (tensor.dim() > 0 && !is_non_blocking_);
      return;
    }
    if (tensor.numel() == 0) return;
    if (!tensor.is_cuda()) keep_until_done(tensor.storage().data_ptr());
    c10::SmallVector<Axis, 6> axes;
    for (int64_t i = 0; i < tensor.dim(); ++i) {
      if (tensor.size(i) > 1 && tensor.stride(i) > 0)
        axes.push_back({tensor.stride(i) * tensor.element_size(), tensor.size(i)});
    }
    std::sort(axes.begin(), axes.end(), [](Axis a, Axis b) { return a.stride > b.stride; });
    int64_t run = tensor.element_size();
    for (; !axes.empty() && axes.back().stride <= run; axes.pop_back())
      run += (axes.back().size - 1) * axes.back().stride;
    const auto first = reinterpret_cast<uint64_t>(tensor.storage().data()) +
                       tensor.storage_offset() * tensor.element_size();
    add_runs({first, first + run, is_written}, axes);
  }

  // The host waits for an op that moves data to or from it, or whose result's shape needs data.
  void submit(const c10::OperatorHandle& op) const {
    void* stream = nullptr;
    aoti_torch_get_current_cuda_stream(0, &stream);
    const std::string& name = op.schema().name();
    const char* race = kernvet_submit(stream, name.c_str(), spans_.data(), spans_.size());
    TORCH_CHECK(race == nullptr, race);
    if (has_host_data_ || op.hasTag(at::Tag::data_dependent_output) ||
        (op.hasTag(at::Tag::dynamic_output_shape) && (has_mask_ || name != "aten::index")))
      cudaStreamSynchronize(stream);
  }

 private:
  struct Axis {
    int64_t stride, size;  // the first in bytes
  };

  // As PyTorch's own copy does, so that a freed pinned tensor's memory is not used again too soon.
  static void keep_until_done(const c10::DataPtr& pinned) {
    const c10::Stream stream = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream({c10::kCUDA, 0});
    at::getHostAllocator(at::kCUDA)->record_event(pinned.get(), pinned.get_context(), stream);
  }

  void add_runs(KernvetSpan run, c10::ArrayRef<Axis> axes) {
    if (axes.empty()) return spans_.push_back(run);
    for (int64_t i = 0; i < axes[0].size; ++i) {
      add_runs(run, axes.slice(1));
      run.begin += axes[0].stride;
      run.end += axes[0].stride;
    }
  }

  std::vector<KernvetSpan> spans_;
  bool is_non_blocking_, has_host_data_ = false, has_mask_ = false;
};
