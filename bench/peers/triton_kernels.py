"""Plain Triton kernels with no masks or bounds, compiled for a GPU that need not be there."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

ROWS, KEYS, WIDTH = tl.constexpr(128), tl.constexpr(64), tl.constexpr(128)
SIDE, DEPTH = tl.constexpr(128), tl.constexpr(64)


@triton.jit  # type: ignore[untyped-decorator]
def attend(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, keys: tl.tensor, scale: tl.tensor
) -> None:
    across = tl.arange(0, WIDTH)[None, :]
    of_rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH + across
    of_keys = tl.arange(0, KEYS)[:, None] * WIDTH + across
    own = tl.load(q + of_rows)
    largest = tl.full((ROWS,), -float("inf"), tl.float32)
    total, sums = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    for _ in range(0, keys, KEYS):
        scores = tl.dot(own, tl.load(k + of_keys).T)
        raised = tl.maximum(largest, tl.max(scores, 1) * scale)
        weights, fading = tl.exp2(scores * scale - raised[:, None]), tl.exp2(largest - raised)
        sums = tl.dot(weights.to(own.dtype), tl.load(v + of_keys), sums * fading[:, None])
        largest, total = raised, total * fading + tl.sum(weights, 1)
        k += KEYS * WIDTH
        v += KEYS * WIDTH
    tl.store(out + of_rows, sums / total[:, None])


@triton.jit  # type: ignore[untyped-decorator]
def multiply(x: tl.tensor, weight: tl.tensor, out: tl.tensor, n: tl.tensor, k: tl.tensor) -> None:
    rows = (tl.program_id(0) * SIDE + tl.arange(0, SIDE))[:, None]
    columns = (tl.program_id(1) * SIDE + tl.arange(0, SIDE))[None, :]
    a = x + rows * k + tl.arange(0, DEPTH)[None, :]
    b = weight + columns * k + tl.arange(0, DEPTH)[:, None]
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for _ in range(0, k, DEPTH):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += DEPTH
        b += DEPTH
    tl.store(out + rows * n + columns, sums)


def _compiled(kernel: Any, types: list[str], arch: int) -> bytes:
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind != "fp32"}
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), attrs=aligned)
    options = {"num_warps": 8, "num_stages": 3}
    return bytes(triton.compile(source, GPUTarget("cuda", arch, 32), options).asm["cubin"])


def compiled_for(arch: int) -> dict[str, bytes]:
    return {
        "attention forward": _compiled(attend, ["*bf16"] * 4 + ["i32", "fp32"], arch),
        "linear": _compiled(multiply, ["*bf16"] * 3 + ["i32"] * 2, arch),
    }
