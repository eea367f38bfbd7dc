// The vocabulary of validation. Nothing here allocates unless it throws.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "reference/spec/tensor.h"
#include "support/reject.h"

namespace kernvet {

enum class Holds { floats, wide_floats, floats_or_fp8, fp8, integers, flags, codes };

// Checks on one op's arguments; messages open with the op's name. Absent tensors pass every check
// but `present`. `axes` spells the expected shape for the message, as in "[B,Hq,Sq,D]".
class Checks {
 public:
  explicit Checks(std::string_view op, Memory memory = Memory::host) : op_(op), memory_(memory) {}

  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    reject("{}: {}", op_, fmt::format(format, std::forward<Args>(args)...));
  }

  void present(std::string_view name, const TensorView& view) const;
  void holds(std::string_view name, const TensorView& view, Holds kind) const;
  // Present, with a last axis of at least 1.
  void rows(std::string_view name, const TensorView& view, Holds kind = Holds::floats) const;
  void rank(std::string_view name, const TensorView& view, int rank, std::string_view axes) const;
  void shape(std::string_view name, const TensorView& view, const Shape& expected,
             std::string_view axes, Holds kind = Holds::floats) const;
  void broadcasts(std::string_view name, const TensorView& view, const Shape& target,
                  std::string_view axes, Holds kind) const;
  // A head count or a width: at least 1.
  void positive(std::string_view name, const TensorView& view, int axis,
                std::string_view what) const;
  void needs(std::string_view name, const TensorView& view, std::string_view other_name,
             const TensorView& other) const;
  // The gradient `name` has the shape of `of`, and needs both `of` and `d_out`.
  void gradient(std::string_view name, const TensorView& view, const TensorView& of,
                const TensorView& d_out) const;
  // Every element is an f32 (or f64) that is positive and finite.
  void scales(std::string_view name, const TensorView& view) const;
  void scales_or_zeros(std::string_view name, const TensorView& view) const;  // NVFP4's may be 0
  // An FP8 operand comes with `scale`, and no other does.
  void scaled_if_fp8(std::string_view name, const TensorView& view, std::string_view scale_name,
                     const TensorView& scale) const;
  void finite(std::string_view option, double value) const;
  void not_negative(std::string_view option, double value) const;

 private:
  void scales_from(bool zero, std::string_view name, const TensorView& view) const;

  std::string_view op_;
  Memory memory_;
};

}  // namespace kernvet
