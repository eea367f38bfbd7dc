// The calls that launch a kernel. Every program's launches reach the executor here.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "emulator/machine/tensor_map.h"
#include "emulator/runtime/stand_in/device.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Address kLeastPointer = 1 << 16, kMostPointer = 2 * kDeviceBit;

struct LaunchAttribute {
  static constexpr int kCooperative = 2, kClusterSize = 4;

  int id;
  alignas(8) Word value[16];
};

constexpr LaunchAttribute kCooperativeLaunch{LaunchAttribute::kCooperative, {1}};

template <class SharedBytes>
struct LaunchShape {
  Extent blocks, threads;
  SharedBytes shared_bytes;
  Stream stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;

  void apply_attributes(KernelLaunch& launch) const {
    for (const auto& [id, value] : std::span(attributes, attribute_count)) {
      if (id == LaunchAttribute::kCooperative) launch.is_cooperative = value[0] != 0;
      if (id == LaunchAttribute::kClusterSize) launch.cluster = {value[0], value[1], value[2]};
    }
  }
};
using RuntimeShape = LaunchShape<std::size_t>;
using DriverShape = LaunchShape<Word>;

// By <<<...>>>. It is never destroyed, since a program may launch kernels while it exits.
thread_local std::vector<RuntimeShape>& pushed_shapes = *new std::vector<RuntimeShape>;

// The driver also takes all arguments in one buffer, which a list of keys and values names.
std::vector<const void*> arguments_of(const Kernel& kernel, void** each, void** keyed) {
  constexpr Address kBufferKey = 1;
  if (each != nullptr || kernel.parameters.empty())
    return std::vector<const void*>(each, each + kernel.parameters.size());
  for (; keyed != nullptr && *keyed != nullptr; keyed += 2) {
    if (reinterpret_cast<Address>(keyed[0]) != kBufferKey) continue;
    std::vector<const void*> arguments;
    arguments.reserve(kernel.parameters.size());
    for (const Kernel::Place& parameter : kernel.parameters)
      arguments.push_back(static_cast<const char*>(keyed[1]) + parameter.offset);
    return arguments;
  }
  throw Error::invalid_value;
}

// Each word of the arguments that may be a pointer, with the number of its parameter.
std::vector<std::pair<int, Address>> pointers_in(const Kernel& kernel, const KernelLaunch& launch) {
  std::vector<std::pair<int, Address>> pointers;
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    for (Index offset = 0; offset + 8 <= kernel.parameters[i].bytes; offset += 8) {
      Address word = 0;
      std::memcpy(&word, static_cast<const char*>(launch.arguments[i]) + offset, sizeof word);
      if (word >= kLeastPointer && word < kMostPointer) pointers.emplace_back(i, word);
    }
  }
  return pointers;
}

void require_opt_in(const ProgramSymbol& symbol, Index shared_bytes) {
  const Index allowed = symbol.most_dynamic_shared();
  if (shared_bytes <= allowed || shared_bytes > device().gpu.shared_per_block) return;
  throw Fault(Fault::Kind::error,
              fmt::format("cannot launch {}: {} bytes of dynamic shared memory are over its limit "
                          "of {}, which cudaFuncSetAttribute raises",
                          short_name(symbol.kernel().name), shared_bytes, allowed));
}

void note_unknown_registers(const ProgramSymbol& symbol, const KernelLaunch& launch) {
  constexpr int kMostRegisters = 255;
  if (symbol.program->has_register_counts() ||
      volume_of(launch.threads) <= most_threads_with(kMostRegisters))
    return;
  write_to_ledgers(kNoteEntry, fmt::format("not checked whether the registers of {} fit its {} "
                                           "threads; for that, build it with -arch=sm_{}",
                                           short_name(symbol.kernel().name),
                                           volume_of(launch.threads), device().gpu.arch));
}

// The launch's own buffers are lent to it alone.
Counts execute(const ProgramSymbol& symbol, KernelLaunch launch, Stream stream) {
  Device& own = device();
  if (!has_ledger())
    throw Lacking(
        "this process was started without KERNVET_LEDGERS, so its findings would be lost");
  require_opt_in(symbol, launch.shared_bytes);
  const std::string name = short_name(symbol.kernel().name);
  const auto pointers = pointers_in(symbol.kernel(), launch);
  if (own.skims) own.wraps.note_launch(name, pointers);
  const bool is_on_host = !launch.buffers.empty();
  launch.buffers = own.memory.buffers_for(pointers, std::move(launch.buffers));
  launch.registers = symbol.registers();
  launch.allows_large_clusters = symbol.allows_large_clusters;
  note_unknown_registers(symbol, launch);
  launch.is_from_triton = symbol.program->is_from_triton();
  launch.prints = own.prints;
  launch.is_skimmed = own.skims;
  for (Buffer& buffer : launch.buffers) {
    buffer.is_unknown = own.has_skipped && std::ranges::none_of(own.inputs, [&](Address input) {
                          return input - buffer.begin < static_cast<Address>(buffer.bytes);
                        });
  }
  std::vector<Footprint::Span> spans;
  if (!is_on_host) launch.touched = &spans;
  Executor executor(own.gpu, own.seed, own.launches++);
  if (own.is_interrupted != nullptr && own.watched_thread == std::this_thread::get_id()) {
    executor.while_running = [&] {
      if (own.is_interrupted() != 0) throw Error::launch_failed;
    };
  }
  executor.launch(symbol.program->module(), symbol.name, launch);
  if (executor.counts.unfinished_blocks > 0) own.has_skipped = true;
  if (own.skims) own.wraps.note_work(name, std::exchange(spans, {}), executor.counts.is_cut_short);
  own.streams.submit(stream, "the launch of " + name, spans, symbol.kernel().may_signal_host);
  return executor.counts;
}

template <class SharedBytes>
Error launch_kernel(const void* handle, const LaunchShape<SharedBytes>& shape, void** arguments,
                    void** keyed_arguments, std::vector<Buffer> lent = {}) {
  constexpr bool kIsDriver = std::is_same_v<LaunchShape<SharedBytes>, DriverShape>;
  const ProgramSymbol* symbol = device().programs.find(handle);
  if (symbol == nullptr) return kIsDriver ? Error::invalid_handle : Error::invalid_function;
  if (volume_of(shape.blocks) == 0 || volume_of(shape.threads) == 0)
    return kIsDriver ? Error::invalid_value : Error::invalid_configuration;
  KernelLaunch launch{shape.blocks, shape.threads, static_cast<Index>(shape.shared_bytes)};
  shape.apply_attributes(launch);
  launch.buffers = std::move(lent);
  Counts counts;
  const Error error = guarded([&] {
    const Kernel& kernel = symbol->kernel();
    counts.launches = 1;  // even if it ends early
    launch.arguments = arguments_of(kernel, arguments, keyed_arguments);
    counts = execute(*symbol, std::move(launch), shape.stream);
  });
  std::string text;
  for (const auto& [name, count] : counts.by_name())
    fmt::format_to(std::back_inserter(text), "{} {} ", name, count);
  write_to_ledgers(kLaunchEntry, text);
  return error;
}

// A real GPU may hold a few less, since a cluster cannot span two groups of multiprocessors.
template <class SharedBytes>
Error count_clusters(int* to, const void* handle, const LaunchShape<SharedBytes>& shape) {
  const ProgramSymbol* symbol = device().programs.find(handle);
  if (symbol == nullptr) return Error::invalid_handle;
  KernelLaunch launch{shape.blocks, shape.threads, static_cast<Index>(shape.shared_bytes)};
  shape.apply_attributes(launch);
  return guarded([&] {
    launch.registers = symbol->registers();
    const int ranks = shape_of(symbol->kernel(), launch).ranks();
    if (ranks == 0 || volume_of(shape.threads) == 0) throw Error::invalid_value;
    give(to, resident_blocks(device().gpu, symbol->kernel(), launch) / ranks);
  });
}

}  // namespace

extern "C" {

Error cuLaunchKernelEx(const DriverShape* shape, const void* handle, void** arguments,
                       void** keyed) {
  return launch_kernel(handle, *shape, arguments, keyed);
}
Error cuLaunchKernel(const void* handle, Word blocks_x, Word blocks_y, Word blocks_z, Word x,
                     Word y, Word z, Word shared_bytes, Stream stream, void** arguments,
                     void** keyed) {
  return launch_kernel(handle,
                       DriverShape{{blocks_x, blocks_y, blocks_z}, {x, y, z}, shared_bytes, stream},
                       arguments, keyed);
}
Error cuLaunchCooperativeKernel(const void* handle, Word blocks_x, Word blocks_y, Word blocks_z,
                                Word x, Word y, Word z, Word shared_bytes, Stream stream,
                                void** arguments) {
  const DriverShape shape{
      {blocks_x, blocks_y, blocks_z}, {x, y, z}, shared_bytes, stream, &kCooperativeLaunch, 1};
  return launch_kernel(handle, shape, arguments, nullptr);
}

// One call for a launch on CPU tensors, since each call from Python takes time. `numbers` holds the
// grid, the threads, the shared bytes, a cluster's blocks, and then each buffer's address and size.
// The arguments follow one another with no padding, and each name ends with a zero.
Error kernvet_launch_on_host(const void* handle, const std::uint64_t* numbers, char* arguments,
                             const char* names, int buffers) {
  const ProgramSymbol* symbol = device().programs.find(handle);
  if (symbol == nullptr) return Error::invalid_handle;
  std::vector<void*> each;
  for (const Kernel::Place& parameter : symbol->kernel().parameters)
    each.push_back(std::exchange(arguments, arguments + parameter.bytes));
  std::vector<Buffer> lent;
  for (int i = 0; i < buffers; ++i, names += lent.back().name.size() + 1)
    lent.push_back({names, numbers[6 + 2 * i], static_cast<Index>(numbers[7 + 2 * i])});
  const auto word = [&](int i) { return static_cast<Word>(std::min<Wide>(numbers[i], kAllLanes)); };
  const LaunchAttribute cluster{LaunchAttribute::kClusterSize, {word(5), 1, 1}};
  return launch_kernel(
      handle,
      DriverShape{{word(0), word(1), word(2)}, {word(3), 1, 1}, word(4), nullptr, &cluster, 1},
      each.data(), nullptr, std::move(lent));
}

Error cudaLaunchKernelExC(const RuntimeShape* shape, const void* stub, void** arguments) {
  return remembered(launch_kernel(stub, *shape, arguments, nullptr));
}
Error cudaLaunchKernel(const void* stub, Extent blocks, Extent threads, void** arguments,
                       std::size_t shared_bytes, Stream stream) {
  const RuntimeShape shape{blocks, threads, shared_bytes, stream};
  return cudaLaunchKernelExC(&shape, stub, arguments);
}
Error cudaLaunchCooperativeKernel(const void* stub, Extent blocks, Extent threads, void** arguments,
                                  std::size_t shared_bytes, Stream stream) {
  const RuntimeShape shape{blocks, threads, shared_bytes, stream, &kCooperativeLaunch, 1};
  return cudaLaunchKernelExC(&shape, stub, arguments);
}

Error cuOccupancyMaxActiveClusters(int* to, const void* handle, const DriverShape* shape) {
  return count_clusters(to, handle, *shape);
}
Error cudaOccupancyMaxActiveClusters(int* to, const void* stub, const RuntimeShape* shape) {
  return remembered(count_clusters(to, stub, *shape));
}
Error cuOccupancyMaxPotentialClusterSize(int* to, const void* handle) {
  const ProgramSymbol* symbol = device().programs.find(handle);
  if (symbol == nullptr) return Error::invalid_handle;
  return give(to, most_ranks(device().gpu, symbol->allows_large_clusters));
}
Error cudaOccupancyMaxPotentialClusterSize(int* to, const void* stub) {
  return remembered(cuOccupancyMaxPotentialClusterSize(to, stub));
}

// NOLINTBEGIN(bugprone-reserved-identifier): the code that nvcc generates calls these
unsigned __cudaPushCallConfiguration(Extent blocks, Extent threads, std::size_t shared_bytes,
                                     Stream stream) {
  pushed_shapes.push_back({blocks, threads, shared_bytes, stream});
  return 0;
}
Error __cudaPopCallConfiguration(Extent* blocks, Extent* threads, std::size_t* shared_bytes,
                                 Stream* stream) {
  if (pushed_shapes.empty()) return remembered(Error::invalid_configuration);
  const RuntimeShape shape = pushed_shapes.back();
  pushed_shapes.pop_back();
  *blocks = shape.blocks;
  *threads = shape.threads;
  *shared_bytes = shape.shared_bytes;
  return give(stream, shape.stream);
}
Error __cudaLaunchKernel(const void* stub, Extent blocks, Extent threads, void** arguments,
                         std::size_t shared_bytes, Stream stream) {
  return cudaLaunchKernel(stub, blocks, threads, arguments, shared_bytes, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

Error cuTensorMapEncodeTiled(std::byte* to, int type, int rank, const void* address,
                             const std::uint64_t* sizes, const std::uint64_t* strides,
                             const Word* box, const Word* steps, int interleave, int swizzle, int,
                             int fill) {
  const TensorMap map = TensorMap::of_driver(type, rank, address, sizes, strides, box, steps,
                                             interleave, swizzle, fill);
  std::ranges::copy(map.bytes(), to);
  if (map.objection(device().gpu.arch).empty()) return Error::none;
  write_to_ledgers(kNoteEntry, "CUDA refuses a tensor map: " + map.objection(device().gpu.arch));
  return Error::invalid_value;
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
