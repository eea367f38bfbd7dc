// The sizes of a real model, from its Hugging Face config.json.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "properties/core/descriptor.h"

namespace kernvet {

struct Model {
  // By op, then by field or option, spelled as in a descriptor.
  std::map<std::string, std::map<std::string, std::string>, std::less<>> settings;
  // By op: why its cases would be too large to run unless they are asked for by name.
  std::map<std::string, std::string, std::less<>> too_large;

  // An empty path gives a model that changes nothing. Throws InvalidInput.
  static Model read(const std::filesystem::path& path);
  explicit operator bool() const { return !settings.empty(); }
  void apply(Descriptor& descriptor) const;
};

}  // namespace kernvet
