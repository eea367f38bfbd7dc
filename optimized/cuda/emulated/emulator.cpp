#include "optimized/cuda/emulated/emulator.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "emulator/machine/tensor_map.h"
#include "optimized/cuda/emulated/kernel_ptx.h"

namespace kernvet::cuda {
namespace {

// The process's readable mappings, with neighbours joined, since one array may span several.
std::vector<ptx::Buffer> mapped_memory() {
  std::ifstream maps("/proc/self/maps");
  if (!maps) throw Unsupported("/proc/self/maps cannot be read, so set Emulator::buffers");
  std::vector<ptx::Buffer> mapped;
  std::uint64_t begin = 0, end = 0;
  char dash = 0;
  for (std::string rest; std::getline(maps >> std::hex >> begin >> dash >> end, rest);) {
    if (!rest.starts_with(" r")) continue;
    if (mapped.empty() || mapped.back().begin + mapped.back().bytes != begin)
      mapped.push_back({"the host's mapped memory", begin});
    mapped.back().bytes += static_cast<Index>(end - begin);
  }
  return mapped;
}

// The executor tracks the writes to each buffer, so it gets only those that a parameter points to.
std::vector<ptx::Buffer> memory_reached_from(const void* params, Index bytes) {
  std::vector<std::uint64_t> words(bytes / sizeof(std::uint64_t));
  std::memcpy(words.data(), params, words.size() * sizeof(std::uint64_t));
  std::vector<ptx::Buffer> mapped = mapped_memory();
  std::erase_if(mapped, [&](const ptx::Buffer& each) {
    return std::ranges::none_of(words, [&](std::uint64_t word) {
      return word >= each.begin && word < each.begin + each.bytes;
    });
  });
  return mapped;
}

}  // namespace

Emulator::Emulator(const Gpu& gpu, std::uint64_t seed)
    : executor(gpu, seed), kernels_(std::make_unique<KernelPtx>()) {}

Emulator::~Emulator() = default;

void Emulator::launch(const Launch& launch, const void* params, void* /*stream*/) {
  const auto [module, name] = kernels_->find(launch.kernel);
  const Index bytes = ptx::parameter_sizes(module.kernel(name)).at(0);
  executor.launch(module, name,
                  {.blocks = {static_cast<ptx::Word>(launch.blocks), 1, 1},
                   .threads = {static_cast<ptx::Word>(launch.threads), 1, 1},
                   .shared_bytes = launch.shared_bytes,
                   .arguments = {params},
                   .buffers = buffers.empty() ? memory_reached_from(params, bytes) : buffers});
}

TensorMap Emulator::tensor_map(const TensorMapRequest& request) const {
  const auto map = ptx::TensorMap::of_driver(request.kType, 4, request.data, request.sizes.data(),
                                             request.strides.data(), request.box().data(),
                                             request.kSteps.data(), 0, request.kSwizzle, 0);
  if (const std::string objection = map.objection(gpu().arch); !objection.empty())
    throw DeviceError("CUDA would refuse a tensor map: " + objection);
  return {map.bytes()};
}

void Emulator::clear(Scratch memory, void* /*stream*/) {
  std::memset(memory.data, 0, memory.bytes);
}

}  // namespace kernvet::cuda
