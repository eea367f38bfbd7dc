#pragma once

namespace kernvet {

enum class Activation { silu, gelu, gelu_tanh, relu2 };

}  // namespace kernvet
