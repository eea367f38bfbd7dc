#pragma once

namespace kernvet::bench {

void add_attention();

}  // namespace kernvet::bench
