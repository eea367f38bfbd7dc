// PyTorch's own CUDA kernels ship as machine code, with no PTX for the emulator to run. But device
// memory is host memory, so each op can run its CPU kernel on CPU tensors that alias its arguments.
// One boxed function does that for every op, and routes.py says how each op is to be treated.
//
// This file is compiled on first use against the installed PyTorch, so it includes few headers and
// keeps to interfaces that have not changed in years.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/hash.h>

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "./on_stream.h"

extern "C" void kernvet_lack(const char* what);
extern "C" void* kernvet_make_tensor(size_t bytes, void* stream);
extern "C" void* kernvet_host_address(const void* on_device);

// How one op runs. routes.py declares the same struct, and describes its members.
struct Route {
  uint64_t arguments_on_any_device;
  uint64_t f32_arguments;
  uint64_t f32_results;
  bool lacking;
  bool composite;
  bool takes_cpu_scalars;
  bool widened;
  bool promotes;
  bool needs_one_floating_type;
  bool without_onednn;
};

namespace {

using at::ScalarType;
using at::Tensor;
using c10::IValue;

constexpr c10::DispatchKeySet kCpuKeys(c10::DispatchKey::CPU);
const c10::Device kGpu(c10::kCUDA, 0);

// An error with these words tells of a limit of the CPU kernel, which the CUDA kernel may not have.
constexpr std::array kLimitsOfTheCpu = {
    "not implemented for 'Half",          "not implemented for 'BFloat16",
    "not implemented for 'ComplexHalf",   "not implemented for 'BComplex",
    "not implemented for 'Float8",        "not implemented for 'Float4",
    "not implemented for 'UInt",          "not implemented on the CPU",
    "FFT doesn't support tensors of type"};

bool has_bit(uint64_t set, size_t index) { return ((set >> index) & 1) != 0; }

bool is_16_bit(ScalarType type) { return type == at::kHalf || type == at::kBFloat16; }

[[noreturn]] void lack(const std::string& what) {
  kernvet_lack(what.c_str());
  C10_THROW_ERROR(NotImplementedError, "the emulator lacks " + what);
}

// Calls `visit` on each defined tensor in a value, which may be a list.
template <class Visit>
void for_tensors(const IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const IValue& item : value.toListRef()) for_tensors(item, visit);
  }
}

// Replaces each defined tensor in a value. A list may be the caller's, so it is copied.
template <class Change>
void change_tensors(IValue& value, const Change& change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = change(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList changed(value.toList().elementType());
    for (IValue item : value.toListRef()) {
      change_tensors(item, change);
      changed.push_back(std::move(item));
    }
    value = changed;
  }
}

bool is_written(const c10::Argument& argument) {
  // Batch normalization updates its running statistics, though its schema does not say so.
  if (argument.name().starts_with("running_")) return true;
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// A tensor that is laid out as `like`, in another storage.
Tensor view_in(c10::Storage storage, c10::DispatchKey backend, const Tensor& like) {
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(backend), like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                    like.storage_offset());
  view._set_conj(like.is_conj());
  view._set_neg(like.is_neg());
  return view;
}

// An f32 copy, in which broadcast axes stay broadcast, since strides decide a result's layout.
Tensor in_f32(const Tensor& tensor) {
  Tensor distinct = tensor;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) distinct = distinct.narrow(axis, 0, 1);
  }
  const Tensor wide = distinct.to(at::kFloat);
  return distinct.is_same(tensor) ? wide : wide.expand(tensor.sizes());
}

// A CPU generator whose stream depends on a CUDA generator's seed and offset alone, so that saving
// and restoring that generator's state repeats the numbers. The offset moves on.
at::Generator host_generator(const IValue& given) {
  const bool is_given = given.isGenerator() && given.toGenerator().defined();
  at::Generator gpu = is_given ? given.toGenerator() : at::globalContext().defaultGenerator(kGpu);
  TORCH_CHECK(gpu.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              gpu.device().type(), "'");
  const std::lock_guard<std::mutex> lock(gpu.mutex());
  const uint64_t offset = gpu.get_offset();
  gpu.set_offset(offset + 4);  // Philox offsets are multiples of 4.
  // The CPU's generator reads 32 bits of its seed, so all the bits are mixed into those.
  return at::detail::createCPUGenerator(
      c10::twang_mix64(c10::twang_mix64(gpu.current_seed()) + offset));
}

// Turns off oneDNN and NNPACK for a while. oneDNN may multiply f32 matrices in bf16, overflows in
// GELU, and corrupts the heap in some transposed convolutions. NNPACK convolves less precisely.
class PlainKernels {
 public:
  PlainKernels() { set(false); }
  ~PlainKernels() { set(true); }

 private:
  void set(bool enabled) const {
    if (had_onednn_) at::globalContext().setUserEnabledMkldnn(enabled);
    if (had_nnpack_) at::globalContext().setUserEnabledNNPACK(enabled);
  }

  bool had_onednn_ = at::globalContext().userEnabledMkldnn();
  bool had_nnpack_ = at::globalContext().userEnabledNNPACK();
};

// The tensors of one call, on the device and on the host. Arguments that share a tensor or a
// storage also share it on the host, so PyTorch's checks for overlap still work.
class Aliases {
 public:
  Tensor to_host(const Tensor& tensor) {
    if (!tensor.is_cuda()) return tensor;
    for (const Pair& pair : pairs_) {
      if (pair.device.is_same(tensor)) return pair.host;
    }
    pairs_.push_back({tensor, view_in(host_storage(tensor), c10::DispatchKey::CPU, tensor)});
    return pairs_.back().host;
  }

  void refuse_partial_overlap(const Tensor& written) const {
    for (const Pair& pair : pairs_) at::assert_no_partial_overlap(written, pair.device);
  }

  // Gives a device tensor the shape, and if need be the larger storage, that its alias now has.
  void follow_resize(const Tensor& device) {
    if (!device.is_cuda()) return;
    const Tensor host = to_host(device);
    const c10::Storage &from = host.storage(), &to = device.storage();
    if (from.data() != kernvet_host_address(to.data())) {
      TORCH_CHECK(to.resizable(), "Trying to resize storage that is not resizable");
      to.set_data_ptr_noswap(to.allocator()->allocate(from.nbytes()));
      to.set_nbytes(from.nbytes());
      void* grown = kernvet_host_address(to.data());
      if (from.nbytes() > 0) std::memcpy(grown, from.data(), from.nbytes());
      from.set_data_ptr_noswap({grown, c10::kCPU});
    }
    if (device.sizes() != host.sizes() || device.strides() != host.strides() ||
        device.storage_offset() != host.storage_offset()) {
      device.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(),
                                                          host.storage_offset());
    }
    device._set_conj(host.is_conj());
  }

  Tensor to_device(const Tensor& result, OnStream& work) {
    for (const Pair& pair : pairs_) {
      if (pair.host.is_same(result)) return pair.device;
    }
    for (const Pair& pair : pairs_) {
      if (pair.host.is_alias_of(result)) {
        return view_in(pair.device.storage(), c10::DispatchKey::CUDA, result);
      }
    }
    Tensor fresh = at::empty_strided(result.sizes(), result.strides(),
                                     at::TensorOptions(kGpu).dtype(result.dtype()));
    if (result.numel() > 0) {
      std::memcpy(kernvet_host_address(fresh.const_data_ptr()), result.const_data_ptr(),
                  fresh.storage().nbytes());
    }
    work.touch(fresh, true);
    fresh._set_conj(result.is_conj());
    fresh._set_neg(result.is_neg());
    return fresh;
  }

 private:
  struct Pair {
    Tensor device, host;
  };

  c10::Storage host_storage(const Tensor& tensor) const {
    for (const Pair& pair : pairs_) {
      if (pair.device.is_alias_of(tensor)) return pair.host.storage();
    }
    const c10::Storage& storage = tensor.storage();
    return {c10::Storage::use_byte_size_t(), storage.nbytes(),
            c10::DataPtr(kernvet_host_address(storage.mutable_data()), c10::kCPU),
            c10::GetAllocator(c10::kCPU),
            /*resizable=*/true};
  }

  c10::SmallVector<Pair, 8> pairs_;
};

// The one floating type of the operands, or Undefined if they have several. Under type promotion,
// tensors with axes outrank those with none, which outrank Python's numbers.
ScalarType common_type(const Route& route, const c10::FunctionSchema& schema,
                       const IValue* arguments) {
  ScalarType common = ScalarType::Undefined;
  int top_rank = -1;
  const auto meet = [&](ScalarType type, int rank) {
    if (!c10::isFloatingType(type) && !c10::isComplexType(type)) return;
    if (rank > top_rank) common = type;
    if (rank == top_rank && type != common) common = ScalarType::Undefined;
    top_rank = std::max(top_rank, rank);
  };
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    if (has_bit(route.f32_arguments, i)) continue;
    const c10::Argument& argument = schema.arguments()[i];
    for_tensors(arguments[i], [&](const Tensor& tensor) {
      if (argument.is_out() && route.promotes) return;
      const int scalar_rank = tensor.unsafeGetTensorImpl()->is_wrapped_number() ? 0 : 1;
      meet(tensor.scalar_type(), route.promotes && tensor.dim() == 0 ? scalar_rank : 2);
    });
    if (argument.name() == "dtype" && !arguments[i].isNone() &&
        arguments[i].toScalarType() != common) {
      return ScalarType::Undefined;
    }
  }
  return common;
}

// A GPU computes a 16-bit op in f32 and rounds once, where many CPU kernels round at every step.
// So such an op runs on f32 copies of its arguments.
class Widening {
 public:
  // `type` is the operands' common type. Unless it has 16 bits, tensors pass through unchanged.
  explicit Widening(ScalarType type) : type_(type) {}

  // An operand of another type is first rounded to the common one, if it `is_promoted`.
  Tensor widen(const Tensor& tensor, bool is_promoted, bool written) {
    if (!is_16_bit(type_) || (tensor.scalar_type() != type_ && !is_promoted)) return tensor;
    Tensor wide = in_f32(tensor.to(type_));
    if (written) written_.push_back({tensor, wide});
    return wide;
  }

  void write_back() const {
    for (const auto& [narrow, wide] : written_) {
      if (narrow.sizes() != wide.sizes()) {
        narrow.resize_(wide.sizes()).as_strided_(wide.sizes(), wide.strides());
      }
      narrow.copy_(wide);
    }
  }

  Tensor narrow(const Tensor& result, bool stays_f32) const {
    for (const auto& [narrow, wide] : written_) {
      if (wide.is_same(result)) return narrow;
    }
    const bool rounds = is_16_bit(type_) && result.scalar_type() == at::kFloat && !stays_f32;
    return rounds ? result.to(type_) : result;
  }

 private:
  struct Pair {
    Tensor narrow, wide;
  };

  ScalarType type_;
  std::vector<Pair> written_;
};

class OnHost final : public c10::OperatorKernel {
 public:
  OnHost(const Route& route, const c10::OperatorHandle& host_op)
      : route_(route), host_op_(host_op) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, c10::Stack* stack) const {
    if (route_.lacking) lack("the op " + c10::toString(op.operator_name()));
    if (route_.composite) return op.redispatchBoxed(kCpuKeys, stack);

    const c10::impl::ExcludeDispatchKeyGuard plain_tensors(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    const c10::FunctionSchema& schema = op.schema();
    const size_t first = stack->size() - schema.arguments().size();
    check_devices(schema, stack->data() + first);

    const auto non_blocking = schema.argumentIndexWithName("non_blocking");
    OnStream work(non_blocking && (*stack)[first + *non_blocking].toBool());
    Aliases aliases;
    const ScalarType type =
        route_.widened ? common_type(route_, schema, stack->data() + first) : ScalarType::Undefined;
    Widening widening(type);
    c10::SmallVector<Tensor, 2> written;
    for (size_t i = 0; i < schema.arguments().size(); ++i) {
      const c10::Argument& argument = schema.arguments()[i];
      IValue& value = (*stack)[first + i];
      if (argument.name() == "generator") value = host_generator(value);
      if (argument.name() == "dtype" && is_16_bit(type)) value = IValue();
      if (value.isDevice()) value = c10::Device(c10::kCPU);
      change_tensors(value, [&](const Tensor& tensor) {
        is_written(argument) ? written.push_back(tensor) : work.touch(tensor, false);
        // A GPU reads a CPU scalar in f32, without rounding it to the other operands' type.
        // Booleans stay, since subtracting them is an error.
        const bool is_promoted = route_.promotes && tensor.is_cuda() && !is_written(argument) &&
                                 tensor.scalar_type() != at::kBool;
        return widening.widen(aliases.to_host(tensor), is_promoted, is_written(argument));
      });
    }

    // An elementwise kernel makes this check itself, but here it may see only f32 copies.
    if (route_.promotes && !written.empty()) aliases.refuse_partial_overlap(written.front());

    call_host_op(op, stack);
    // This comes after the CPU kernel's own checks, which have the messages that programs expect.
    TORCH_CHECK(!route_.needs_one_floating_type || type != ScalarType::Undefined, schema.name(),
                " is not implemented on CUDA for integers, or for operands of different types");

    widening.write_back();
    for (const Tensor& tensor : written) {
      aliases.follow_resize(tensor);
      work.touch(tensor, true);
    }
    for (size_t i = 0; i < schema.returns().size(); ++i) {
      change_tensors((*stack)[first + i], [&](const Tensor& result) {
        for (const Tensor& tensor : written) {
          if (tensor.is_same(result)) return tensor;  // A copy's target may be on the CPU.
        }
        if (result.layout() != c10::kStrided || result.is_quantized() || result.is_nested()) {
          lack("sparse, nested and quantized tensors, which " + schema.name() + " makes");
        }
        return aliases.to_device(widening.narrow(result, has_bit(route_.f32_results, i)), work);
      });
    }
    work.submit(op);
  }

 private:
  void check_devices(const c10::FunctionSchema& schema, const IValue* arguments) const {
    for (size_t i = 0; i < schema.arguments().size(); ++i) {
      if (has_bit(route_.arguments_on_any_device, i)) continue;
      const c10::Argument& argument = schema.arguments()[i];
      const bool may_be_scalar =
          !is_written(argument) && (route_.takes_cpu_scalars || argument.kwarg_only());
      for_tensors(arguments[i], [&](const Tensor& tensor) {
        TORCH_CHECK(tensor.is_cuda() || (may_be_scalar && tensor.dim() == 0),
                    "Expected all tensors to be on the same device, but found at least two "
                    "devices, cuda:0 and ",
                    tensor.device(), "! (when checking argument ", argument.name(), " of ",
                    schema.name(), ")");
      });
    }
  }

  void call_host_op(const c10::OperatorHandle& op, c10::Stack* stack) const {
    std::optional<PlainKernels> plain;
    if (route_.without_onednn) plain.emplace();
    try {
      host_op_.redispatchBoxed(kCpuKeys, stack);
    } catch (const c10::Error& error) {
      for (const char* words : kLimitsOfTheCpu) {
        if (error.msg().find(words) == std::string::npos) continue;
        lack("the op " + c10::toString(op.operator_name()) + " in this form (" + error.msg() + ")");
      }
      throw;
    }
  }

  Route route_;
  c10::OperatorHandle host_op_;
};

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

extern "C" void* kernvet_make_tensor_or_throw(size_t bytes, int /*device*/, void* stream) {
  void* memory = kernvet_make_tensor(bytes, stream);
  TORCH_CHECK_WITH(OutOfMemoryError, memory != nullptr || bytes == 0,
                   "CUDA out of memory. The emulated GPU cannot allocate ", bytes, " bytes.");
  return memory;
}

// Puts the boxed function in the place of an op's CUDA kernel, for the life of the process.
// `host_name` names the op whose CPU kernel is to run.
extern "C" void kernvet_run_on_host(const char* name, const char* host_name, const char* overload,
                                    const Route* route) {
  static auto* registrations = new std::vector<c10::RegistrationHandleRAII>;
  IgnoreWarnings ignore;  // PyTorch warns when a kernel is replaced.
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  auto kernel = std::make_unique<OnHost>(*route, dispatcher.findSchemaOrThrow(host_name, overload));
  registrations->push_back(
      dispatcher.registerImpl({name, overload}, c10::DispatchKey::CUDA,
                              c10::KernelFunction::makeFromBoxedFunctor(std::move(kernel)),
                              std::nullopt, nullptr, "kernvet's emulated GPU"));
}
