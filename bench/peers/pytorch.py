from functools import partial

from torch import Tensor
from torch.nn import functional

from peers import Ways


class PyTorch:
    def __init__(self, threads: int) -> None:
        pass

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Ways:
        attend = functional.scaled_dot_product_attention
        ways: Ways = [partial(attend, q, k, v, is_causal=causal, enable_gqa=len(q[0]) > len(k[0]))]
        if not causal:
            # A group's heads can be passed as more queries.
            ways.append(partial(attend, q.view(*k.shape[:2], -1, q.shape[-1]), k, v))
        return ways

    def linear(self, x: Tensor, weight: Tensor) -> Ways:
        return [partial(functional.linear, x, weight)]

    def rmsnorm(self, x: Tensor, gamma: Tensor) -> Ways:
        return [partial(functional.rms_norm, x, gamma.shape, gamma, 1e-6)]
