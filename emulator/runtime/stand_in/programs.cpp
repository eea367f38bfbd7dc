#include "emulator/runtime/stand_in/programs.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {

void Program::load() {
  const std::lock_guard lock(mutex_);
  if (module_ || failure_) return;
  try {
    Code code = code_in(image_, device().gpu);
    is_from_triton_ = code.is_from_triton;
    registers_ = std::move(code.registers);
    module_ = std::make_unique<Module>(std::move(code.ptx));
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

void Program::unload() {
  const std::lock_guard lock(mutex_);
  for (const Address begin : std::exchange(lent_, {})) device().memory.take_back(begin);
  module_.reset();
  failure_ = std::make_exception_ptr(Error::invalid_handle);
}

Module& Program::module() {
  load();
  if (failure_) std::rethrow_exception(failure_);
  return *module_;
}

int Program::registers_of(std::string_view kernel) {
  load();
  const auto found = registers_.find(kernel);
  return found != registers_.end() ? found->second : kAssumedRegisters;
}

Buffer Program::variable(const std::string& name, bool is_managed) {
  const std::vector<Buffer>& variables = module().variables();
  const auto found = std::ranges::find(variables, name, &Buffer::name);
  if (found == variables.end()) throw Error::not_found;
  const std::lock_guard lock(mutex_);
  if (lent_.insert(found->begin).second)
    device().memory.lend(*found,
                         is_managed ? DeviceMemory::Kind::managed : DeviceMemory::Kind::device);
  return *found;
}

const char* Program::keep_name(const char* name) {
  const std::lock_guard lock(mutex_);
  return names_.emplace(name).first->c_str();
}

const Kernel& ProgramSymbol::kernel() const try {
  return program->module().kernel(name);
} catch (const std::exception& reason) {
  throw Lacking(
      fmt::format("the emulator cannot run {}: {}", short_name(demangled(name)), reason.what()));
}

Index ProgramSymbol::most_dynamic_shared() const {
  return opted_in >= 0 ? opted_in : kSharedWithoutOptIn - kernel().static_shared_bytes;
}

Program& Programs::add(const void* image) {
  const std::lock_guard lock(mutex_);
  return programs_.emplace_back(image);
}

void Programs::name(const void* handle, const ProgramSymbol& symbol, bool replaces) {
  const std::lock_guard lock(mutex_);
  if (replaces || !symbols_.contains(handle)) symbols_.insert_or_assign(handle, symbol);
}

ProgramSymbol* Programs::find(const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto found = symbols_.find(handle);
  return found != symbols_.end() ? &found->second : nullptr;
}

}  // namespace kernvet::cuda::ptx
