#pragma once

#include "properties/op/case.h"
#include "reference/ops/attention.h"
#include "reference/spec/attention.h"

namespace kernvet {

Op attention_definition();
Examples attention_examples();
AttentionArgs attention_args(const Case& call);

OptionSpecs attention_fields();
void attention_inputs(const Descriptor& descriptor, Case& call);

std::vector<Relation> attention_relations();
std::vector<Mistake> attention_mistakes(const Case& call);
std::vector<Mistake> softmax_mistakes(const Case& call);  // a part of those
std::vector<Axis> attention_axes(const Case& call, std::string_view output);

// It refers to the problem.
reference::AttentionSelection attention_selection(const Case& call, const AttentionProblem& problem,
                                                  const Sampling& sampling);

// The case with a KV head of its own for each query head, and without d_k and d_v.
Case with_kv_heads(const Case& call, bool by_modulo);

}  // namespace kernvet
