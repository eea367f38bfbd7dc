import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from peers import Ways


class OpenBLAS:
    """NumPy's, writing to a kept output."""

    def __init__(self, threads: int) -> None:
        threadpool_limits(threads, "blas")

    def linear(self, x: Tensor, weight: Tensor) -> Ways:
        if x.dtype != torch.float32:
            return []
        a, b = x.numpy(), weight.numpy().T
        out, by_row = np.empty((len(a), b.shape[1]), np.float32), b.copy()
        return [lambda: np.matmul(a, b, out=out), lambda: np.matmul(a, by_row, out=out)]
