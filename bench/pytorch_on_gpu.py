"""PyTorch's tensor-core kernels, as backends. On a GPU, they also test our allowances."""

from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kernvet


def _attention_by(backend: Any) -> Any:
    @kernvet.declare(
        device="cuda",
        dtypes=["f16", "bf16"],
        strides=False,
        head_dims=[64, 128],
        fixed={"align": "top_left"},
        sizes={"B": range(1, 1 << 16), "Sq": range(2, 1 << 20), "Sk": "Sq", "Dv": "D"},
    )
    def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=True
            )

    return attention


flash_attention = _attention_by(SDPBackend.FLASH_ATTENTION)
cudnn_attention = _attention_by(SDPBackend.CUDNN_ATTENTION)


@kernvet.declare(device="cuda")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(x, weight, bias)
