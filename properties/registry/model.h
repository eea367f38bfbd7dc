// The sizes of a real model, from its Hugging Face config.json, as settings of each op. A size that
// the config does not give is never guessed: the ops that need it are set apart.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "properties/op/descriptor.h"

namespace kernvet {

struct Model {
  // By field or option, spelled as in a descriptor. It has several values if the layers differ.
  using Settings = std::map<std::string, std::vector<std::string>>;

  std::map<std::string, Settings, std::less<>> settings;  // by op
  // By op: why it is left out unless it is named. It is too large, or the model has no such part.
  std::map<std::string, std::string, std::less<>> too_large;
  // By op: the sizes that it lacks, and how to give them.
  std::map<std::string, std::string, std::less<>> incomplete;
  // For the user, a line each: what was taken from which key, not found, or ignored.
  std::vector<std::string> account;

  // `options` are the user's KEY=VALUE, which stand over the config. An empty path gives a model
  // that changes nothing. Throws InvalidInput.
  static Model read(const std::filesystem::path& path,
                    const std::vector<std::string>& options = {});
  explicit operator bool() const { return !settings.empty(); }
  // The descriptor at the model's sizes, once for each combination of their values.
  std::vector<Descriptor> sized(const Descriptor& descriptor) const;
};

}  // namespace kernvet
