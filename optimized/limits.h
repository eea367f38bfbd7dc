// What no kernel here takes, since all of them sum in f32. Each throws Unsupported.
#pragma once

#include <initializer_list>
#include <string_view>

#include "reference/spec/attention.h"
#include "reference/spec/grouped_matmul.h"
#include "reference/spec/layer.h"
#include "reference/spec/linear.h"

namespace kernvet {

void refuse_f64(std::string_view op, std::initializer_list<const TensorView*> views);
void refuse_f64(const LinearArgs& args);
void refuse_f64(const GroupedMatmulArgs& args);
void refuse_f64(const LayerArgs& args);
void refuse_softcap_beyond_f32(std::string_view op, double softcap);
// Also a scale or a soft-cap that f32 cannot work with.
void refuse_beyond_f32(const AttentionProblem& problem);

}  // namespace kernvet
