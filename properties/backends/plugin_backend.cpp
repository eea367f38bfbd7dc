#include "properties/backends/plugin_backend.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "emulator/machine/address.h"
#include "include/kernvet/plugin.h"
#include "properties/backends/device_copy.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

std::vector<std::string> words_of(const char* text) {
  const std::string whole = text_of(text);
  const Names words = split(whole, " ,");
  return {words.begin(), words.end()};
}

// A comma may also lie inside a value, as in block=[1,0]. No key starts with a digit or a sign.
std::vector<std::string> assignments_in(const char* text) {
  std::vector<std::string> assignments;
  for (const std::string& word : words_of(text)) {
    if (assignments.empty() || std::isalpha(static_cast<unsigned char>(word[0])) != 0 ||
        word.find('=') != std::string::npos) {
      assignments.push_back(word);
    } else {
      const bool is_at_bracket = assignments.back().ends_with('[') || word.starts_with(']');
      assignments.back() += is_at_bracket ? word : "," + word;
    }
  }
  return assignments;
}

struct PluginCall : kernvet_call {
  const Options& options;
  std::map<std::string, kernvet_tensor, std::less<>> tensors;
  mutable std::string mistake;  // no exception may cross the plug-in's frames

  static const PluginCall& of(const kernvet_call* call) {
    return *static_cast<const PluginCall*>(call);
  }

  template <class T>
  const T* find(const char* option) const {
    return options.knows(text_of(option)) ? std::get_if<T>(&options.value(option)) : nullptr;
  }
  template <class T>
  T missing(const char* option, const char* kind, T fallback) const {
    mistake = fmt::format("it asked for the {} option {}, which this op lacks", kind,
                          in_quotes(text_of(option)));
    return fallback;
  }
};

const kernvet_call kAccessors{
    [](const kernvet_call* call, const char* name) -> const kernvet_tensor* {
      const auto& tensors = PluginCall::of(call).tensors;
      const auto found = tensors.find(text_of(name));
      return found == tensors.end() ? nullptr : &found->second;
    },
    [](const kernvet_call* call, const char* option) {
      const auto* value = PluginCall::of(call).find<double>(option);
      return value != nullptr ? *value : PluginCall::of(call).missing(option, "real", 0.0);
    },
    [](const kernvet_call* call, const char* option, std::int32_t index) -> std::int64_t {
      const PluginCall& own = PluginCall::of(call);
      if (const auto* flag = own.find<bool>(option)) return *flag ? 1 : 0;
      if (const auto* integer = own.find<Index>(option)) return *integer;
      if (const auto* bits = own.find<std::uint64_t>(option))
        return static_cast<std::int64_t>(*bits);
      const auto* list = own.find<Integers>(option);
      return list != nullptr && index >= 0 && index < std::ssize(*list)
                 ? (*list)[index]
                 : own.missing(option, "integer", Index{0});
    },
    [](const kernvet_call* call, const char* option) {
      const auto* value = PluginCall::of(call).find<std::string>(option);
      return value != nullptr ? value->c_str() : PluginCall::of(call).missing(option, "word", "");
    }};

enum class Pointers { host, gpu, emulated_gpu };

void* emulated_pointer_to(void* data) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<cuda::ptx::Address>(data) |
                                 cuda::ptx::kDeviceBit);
}

void run(const kernvet_kernel& kernel, Pointers pointers, const Case& given) {
  const Case call = with_defaults_resolved(given);
  std::optional<DeviceCopy> device;
  if (pointers == Pointers::gpu) device.emplace(call);
  PluginCall own{kAccessors, call.options};
  for (const auto& [name, tensor] : call.tensors) {
    kernvet_tensor& view =
        own.tensors[name] = {device                               ? device->pointer_to(tensor.data)
                             : pointers == Pointers::emulated_gpu ? emulated_pointer_to(tensor.data)
                                                                  : tensor.data,
                             name_of(tensor.dtype).data(), tensor.rank()};
    std::ranges::copy(tensor.shape, view.shape);
    std::ranges::copy(tensor.strides, view.strides);
  }
  const auto call_kernel = [&] {
    const int status = kernel.run(&own);
    if (!own.mistake.empty()) throw std::runtime_error(own.mistake);
    if (status == KERNVET_UNSUPPORTED)
      throw Unsupported("the plug-in returned KERNVET_UNSUPPORTED");
    if (status != KERNVET_OK) throw std::runtime_error(fmt::format("status {}", status));
  };
  device ? device->run(call_kernel) : call_kernel();
}

Support support_of(const kernvet_kernel& kernel) {
  Support support{.accepts = words_of(kernel.accepts),
                  .outputs = words_of(kernel.outputs),
                  .dtypes = words_of(kernel.dtypes)};
  support.strides = std::erase(*support.accepts, "strides") > 0;
  if (support.outputs.empty() || kernel.run == nullptr)
    reject("the plug-in's {} kernel lacks `outputs` or `run`", text_of(kernel.op));
  for (const std::string& assignment : assignments_in(kernel.fixed)) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      reject("the plug-in fixes {}, expected key=value", in_quotes(assignment));
    support.fixed[assignment.substr(0, equals)].push_back(assignment.substr(equals + 1));
  }
  return support;
}

}  // namespace

Backend plugin_backend(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) reject("cannot load the plug-in: {}", dlerror());
  return plugin_backend(path, library, nullptr);
}

Backend plugin_backend(const std::string& path, void* library, const EmulatedCall& emulate) {
  const auto entry =
      reinterpret_cast<decltype(&kernvet_plugin_v1)>(dlsym(library, "kernvet_plugin_v1"));
  const kernvet_plugin* plugin = entry == nullptr ? nullptr : entry();
  if (plugin == nullptr) reject("{} does not export kernvet_plugin_v1; see kernvet/plugin.h", path);
  const bool on_device = (plugin->flags & KERNVET_CUDA_POINTERS) != 0;
  if (on_device && !emulate) DeviceCopy::require_device();

  const OptionSpecs of_kernels = with_kernel_options({});
  Options declared(of_kernels);
  declared.set("deterministic", (plugin->flags & KERNVET_DETERMINISTIC) != 0);
  if (plugin->precision != nullptr) declared.set("precision", text_of(plugin->precision));
  if (plugin->conventions != nullptr) declared.set("conventions", text_of(plugin->conventions));
  Backend backend{
      {.name = path,
       .summary = fmt::format("plug-in {}, {} pointers", in_quotes(text_of(plugin->name)),
                              on_device ? "CUDA" : "host"),
       .declared_options = declared.to_json(),
       .own_dropout = (plugin->flags & KERNVET_PHILOX_DROPOUT) == 0,
       .untimed = on_device ? "each call copies to and from the GPU" : ""}};
  backend.info.skims = on_device && emulate;  // host code could not leave large tensors untouched
  for (int i = 0; i < plugin->kernel_count; ++i) {
    const kernvet_kernel& kernel = plugin->kernels[i];
    backend.add(
        text_of(kernel.op),
        [&kernel, on_device, emulate](const Case& call) {
          if (!emulate) return run(kernel, on_device ? Pointers::gpu : Pointers::host, call);
          emulate(on_device ? &call : nullptr,
                  [&] { run(kernel, on_device ? Pointers::emulated_gpu : Pointers::host, call); });
        },
        support_of(kernel));
  }
  return backend;
}

}  // namespace kernvet
