"""Triton kernels under pytest, on a machine with no GPU:

pytest examples/test_triton_kernels.py -n auto --kernvet-emulate --kernvet-cases 100
"""

from triton_matmul import linear
from triton_rmsnorm import rmsnorm

import kernvet


def test_rmsnorm() -> None:
    kernvet.assert_kernel("rmsnorm", rmsnorm, device="emulated")


def test_linear() -> None:
    kernvet.assert_kernel("linear", linear, device="emulated", dtypes=["bf16"])
