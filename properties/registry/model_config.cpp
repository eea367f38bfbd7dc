#include "properties/registry/model_config.h"

#include <algorithm>
#include <cmath>

#include "fixtures/io/json.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

using nlohmann::json;

constexpr double kLargestSize = 1 << 20;

const json* find(const json& object, std::string_view path) {
  const json* place = &object;
  for (const std::string_view key : split(path, ".")) {
    const auto found = place->find(key);
    if (found == place->end()) return nullptr;
    place = &*found;
  }
  return place;
}

std::string type_in(const json& fields) {
  const json* type = find(fields, "model_type");
  return type != nullptr && type->is_string() ? type->get<std::string>() : "";
}

ModelValue absent(const Names& keys) { return {.source = "the file has none of " + join(keys)}; }

}  // namespace

void ModelValue::add(const ModelValue& other) {
  if (!other) return;
  if (values.empty()) {
    source = other.source;
  } else if (source != other.source) {
    source += " and " + other.source;
  }
  for (const double value : other.values) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
}

ModelConfig::ModelConfig(json root) : fields_(std::move(root)), type_(type_in(fields_)) {
  if (!fields_.is_object()) reject("it holds {}, expected an object", io::excerpt(fields_));
  // A model of several parts keeps its language model's sizes one level down.
  for (const char* part : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    if (!fields_.contains(part) || !fields_[part].is_object()) continue;
    fields_ = json(fields_[part]);
    prefix_ += std::string(part) + ".";
    if (fields_.contains("model_type")) type_ = type_in(fields_);
  }
  defaults_ = transformers_defaults(type_);
}

const json& ModelConfig::operator[](std::string_view key) const {
  static const json null;
  const json* found = find(fields_, key);
  if (found == nullptr) found = find(defaults_, key);
  return found == nullptr ? null : *found;
}

bool ModelConfig::mentions(std::string_view key) const {
  return find(fields_, key) != nullptr || find(defaults_, key) != nullptr;
}

ModelValue ModelConfig::read(Kind kind, std::string_view key, const json& value) const {
  if (!value.is_number())
    reject("{} is {}, expected a positive number", path_of(key), io::excerpt(value));
  const double number = value;
  if (!std::isfinite(number) || number <= 0)
    reject("{} is {}, expected a positive number", path_of(key), number);
  if (kind == Kind::size && (number > kLargestSize || number != std::floor(number)))
    reject("{} is {}, expected a whole number up to {}", path_of(key), number, kLargestSize);
  read_.emplace(key);
  return {{number},
          find(fields_, key) != nullptr
              ? path_of(key)
              : fmt::format("Transformers' default {} for {}", key, type_)};
}

ModelValue ModelConfig::first(Kind kind, const Names& keys) const {
  for (const bool in_file : {true, false}) {
    for (const std::string_view key : keys) {
      const json& value = (*this)[key];
      if (!value.is_null() && (find(fields_, key) != nullptr) == in_file)
        return read(kind, key, value);
    }
  }
  return absent(keys);
}

ModelValue ModelConfig::all(Kind kind, const Names& keys) const {
  ModelValue result = absent(keys);
  for (const std::string_view key : keys) {
    ModelValue own;
    const json& given = (*this)[key];
    for (const json& value : given.is_array() ? given : json::array({given})) {
      if (!value.is_null() && value != 0) own.add(read(kind, key, value));
    }
    result.add(own);
  }
  return result;
}

std::vector<double> ModelConfig::list(std::string_view key) const {
  const json& given = (*this)[key];
  if (!given.is_null() && !given.is_array())
    reject("{} is {}, expected a list of numbers", path_of(key), io::excerpt(given));
  std::vector<double> numbers;
  for (const json& value : given) numbers.push_back(read(Kind::real, key, value).values[0]);
  return numbers;
}

std::vector<std::string> ModelConfig::unread_sizes() const {
  const auto is_size = [](const json& value) { return value.is_number_unsigned() && value > 0; };
  std::vector<std::string> keys;
  const auto look_in = [&](const json& object, const std::string& group) {
    for (const auto& item : object.items()) {
      const json& value = item.value();
      const bool holds_sizes =
          value.is_array() ? std::any_of(value.begin(), value.end(), is_size) : is_size(value);
      if (holds_sizes && !read_.contains(group + item.key())) keys.push_back(group + item.key());
    }
  };
  look_in(fields_, "");
  // Other groups, such as vision_config, describe no part of the language model.
  for (const auto& item : fields_.items()) {
    if (item.key().ends_with("attn_config") || item.key() == "ffn_config")
      look_in(item.value(), item.key() + ".");
  }
  return keys;
}

}  // namespace kernvet
