#pragma once

#include "reference/spec/tensor.h"

namespace kernvet {

enum class Reduction : std::uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  Index ignore_index = -100;  // a row with this target has no loss and no gradient
  double label_smoothing = 0;
  double softcap = 0;  // 0: none
  double z_loss = 0;
  Reduction reduction = Reduction::mean;  // over the rows that are kept
};

struct CrossEntropyArgs {
  TensorView logits;  // [...,V]
  TensorView target;  // [...], integers
  TensorView d_out;

  TensorView out;  // [...] with no reduction, else of no axes
  TensorView lse;  // [...]; backward reads it
  TensorView d_logits;

  CrossEntropyOptions options;
};

// Returns the shape of `out`. Throws InvalidInput.
Shape validate(const CrossEntropyArgs& args, Memory memory = Memory::host);

}  // namespace kernvet
