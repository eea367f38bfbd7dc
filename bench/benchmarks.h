#pragma once

namespace kernvet::bench {

void add_attention();
void add_layer_ops();

}  // namespace kernvet::bench
