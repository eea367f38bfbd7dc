// Looks numbers up in a Hugging Face config.json. Each comes with its source, so that a user can
// see what was taken from where.
#pragma once

#include <nlohmann/json.hpp>

#include <set>
#include <string>
#include <vector>

#include "support/names.h"

namespace kernvet {

// A size or an option. It has several values if the model's layers differ, and none if it is
// unknown.
struct ModelValue {
  std::vector<double> values;
  std::string source;  // or, with no value, what was looked for

  explicit operator bool() const { return !values.empty(); }
  void add(const ModelValue& other);
};

// The keys that the Transformers config class of this model_type fills in when a file omits them.
nlohmann::json transformers_defaults(std::string_view model_type);

// Every method throws InvalidInput for a value of the wrong kind.
class ModelConfig {
 public:
  enum class Kind { size, real };

  explicit ModelConfig(nlohmann::json root);

  const std::string& type() const { return type_; }
  // Under the first of these keys that the file has, or else that has a default. A key may be a
  // path, such as attn_config.kv_n_heads. Null counts as absent, and hides the default.
  ModelValue first(Kind kind, const Names& keys) const;
  // Under all of these keys. A key may hold a list with a value for each layer, and 0 means none.
  ModelValue all(Kind kind, const Names& keys) const;
  // The numbers of a list, in order. It is empty if the key is absent.
  std::vector<double> list(std::string_view key) const;
  // The file's keys that hold sizes, and that no call of `first` or `all` has taken so far.
  std::vector<std::string> unread_sizes() const;
  // The file's value, or else the default, or else null.
  const nlohmann::json& operator[](std::string_view key) const;
  bool mentions(std::string_view key) const;  // even as null
  std::string path_of(std::string_view key) const { return prefix_ + std::string(key); }

 private:
  ModelValue read(Kind kind, std::string_view key, const nlohmann::json& value) const;

  nlohmann::json fields_, defaults_;
  std::string prefix_, type_;
  mutable std::set<std::string> read_;
};

}  // namespace kernvet
