// Plain f32 kernels for every op, kept apart from the shipped ones. Without a fault they are the
// sound controls, which round and sum in other orders than `cpu`. With one, they are its subject.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "properties/op/case.h"

namespace kernvet::faults {

enum class Style {
  two_pass,     // softmax in two passes; one long sum, front to back; nothing rounded but outputs
  split_keys,   // partial results, merged; sums from the back; 16-bit intermediates
  tensor_core,  // online softmax over tiles; sums in chunks of 16; P and dS rounded to 16 bits
  eager,        // every step's result is rounded to the operand type, scores included
};

struct Variant {
  Style style = Style::tensor_core;
  std::string_view fault;  // without the op's name; empty for a sound kernel

  bool is(std::string_view name) const { return fault == name; }
  // Rounds as this style rounds an intermediate, and as `eager` alone rounds a step.
  float intermediate(float value, DType operands) const;
  float step(float value, DType operands) const;
  float sum(const std::vector<float>& terms) const;
};

using Floats = std::vector<float>;

Floats read(const TensorView& view);  // row-major; empty if absent
// Does nothing if the view is absent.
void write(const TensorView& view, const Floats& values, bool truncate = false);
float round_as(DType dtype, float value);

// Views with the addressing mistakes that real kernels make.
TensorView assumed_dense(const TensorView& view);
// Copies between a tensor and dense floats, with each row's offset cut to 32 bits.
Floats read_wrapped(const TensorView& view, bool is_signed);
void write_wrapped(const TensorView& view, const Floats& values, bool is_signed);

// Stands in for the order in which threads happen to finish: it differs from call to call.
bool scheduled_in_reverse();

struct Fault {
  enum class Needs {
    nothing,
    large,         // shows only under --large
    sixteen_bits,  // in f32 it is no larger than a rounding
    f32            // and this one is no larger than a 16-bit rounding
  };

  std::string_view kind;
  std::string_view name;  // OP.NAME
  // The known mistake that it is, if any. Only tests read this: diagnosis sees data alone.
  std::string_view cause = {};
  Needs needs = Needs::nothing;
  bool cause_may_not_show = false;  // some of its failures fit no known mistake

  const Op& op() const { return op_named(name.substr(0, name.find('.'))); }
};

// What each op's faults.cpp returns from NAME_small_kernel().
struct SmallKernel {
  void (*run)(const Case&, const Variant&);
  std::vector<Fault> faults;
};

const std::map<std::string_view, SmallKernel>& small_kernels();  // by op

}  // namespace kernvet::faults
