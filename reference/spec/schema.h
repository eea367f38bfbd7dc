// An op's schema declares each of its tensors once. What a tensor is for is read from here, never
// from how its name is spelled.
//
//   Schema{input("x", "... E").as_operand(), input("gamma", "E").optional("gamma"),
//          upstream_gradient("d_out", "out"), output("out", "... E"), gradient("d_x", "x")}
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "reference/spec/tensor.h"
#include "support/names.h"

namespace kernvet {

enum class Role : std::uint8_t {
  input,
  upstream_gradient,  // an input of backward: the loss's gradient at an output
  output,
  gradient,  // an output of backward
};

struct TensorSpec {
  std::string name;
  Role role = Role::input;
  // Named sizes, such as "B H D". A leading "..." stands for any number of axes. An op with a plan
  // of its own may write anything here, for the reader. A gradient has the shape of its tensor.
  std::string shape;
  std::string gradient_of;
  std::string scale_of;       // it holds the factors that dequantize that tensor
  std::string format_option;  // it may hold FP8 codes as U8, and this option names their format
  std::string switch_field;   // the descriptor's field that brings an optional input in
  bool is_optional = false;
  bool is_operand = false;    // its type sets the default precision, and that of the outputs
  bool is_statistic = false;  // an output that stays in f32 beside 16-bit operands
  bool is_extra = false;      // an output that is produced only on request
  bool backward_reads = true;
  bool holds_integers = false;  // of a user's own op: its integers are never the bits of floats
  bool is_added = false;        // it joined a released op; see properties/op/additions.h

  bool is_input() const { return role == Role::input || role == Role::upstream_gradient; }

  // Each returns a changed copy.
  TensorSpec as_operand() const;
  TensorSpec as_extra() const;
  TensorSpec added() const;
  TensorSpec optional(std::string field = "") const;
  TensorSpec scaling(std::string tensor) const;
  TensorSpec fp8_by(std::string option) const;
  TensorSpec read_by_backward(bool is_read) const;
};

TensorSpec input(std::string name, std::string shape);
TensorSpec upstream_gradient(std::string name, std::string of_output);
TensorSpec output(std::string name, std::string shape);     // backward does not read it
TensorSpec statistic(std::string name, std::string shape);  // backward does
TensorSpec gradient(std::string name, std::string of);

// What the symbols of a schema's shapes stand for in one call.
struct BoundSizes {
  Shape leading;  // "..."
  std::map<std::string, Index, std::less<>> named;
};

class Schema {
 public:
  Schema() : Schema(std::vector<TensorSpec>()) {}
  // Outputs are listed in the order they are computed, so that the first wrong one points at the
  // cause. Throws InvalidInput if a name is repeated, or refers to no tensor.
  Schema(std::initializer_list<TensorSpec> tensors) : Schema(std::vector(tensors)) {}
  explicit Schema(std::vector<TensorSpec> tensors);

  auto begin() const { return tensors_->begin(); }
  auto end() const { return tensors_->end(); }
  const Names& inputs() const { return inputs_; }  // upstream gradients included
  const Names& outputs() const { return outputs_; }
  const Names& operands() const { return operands_; }
  const TensorSpec* find(std::string_view name) const;  // null if there is none
  const TensorSpec& at(std::string_view name) const;    // throws std::logic_error
  const TensorSpec* gradient_of(std::string_view name) const;
  bool has_role(std::string_view name, Role role) const;

  const std::string& symbols_of(const TensorSpec& tensor) const;
  Shape shape_of(const TensorSpec& tensor, const BoundSizes& sizes) const;
  // Checks that the tensors hold floats, that their shapes agree, and that each has what it needs.
  // Throws InvalidInput, whose message opens with `op`.
  BoundSizes bind(std::string_view op, const TensorMap& tensors) const;

 private:
  // Copies of a schema share its tensors, whose names the three lists refer to.
  std::shared_ptr<const std::vector<TensorSpec>> tensors_;
  Names inputs_, outputs_, operands_;
};

}  // namespace kernvet
