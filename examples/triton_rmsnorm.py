"""Checks a Triton kernel from its PTX, with no GPU: python examples/triton_rmsnorm.py"""

import torch
import triton
import triton.language as tl

import kernvet


@triton.jit  # type: ignore[untyped-decorator]
def normalize_row(
    x: tl.tensor,
    gamma: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    eps: tl.tensor,
    block: tl.constexpr,
) -> None:
    columns = tl.arange(0, block)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
    rstd = 1 / tl.sqrt(tl.sum(row * row) / width + eps)
    weight = tl.load(gamma + columns, mask=inside, other=0.0).to(tl.float32)
    tl.store(out + offsets, row * rstd * weight, mask=inside)


@kernvet.declare(backward=False, device="emulated")
def rmsnorm(x: torch.Tensor, gamma: torch.Tensor, eps: float) -> torch.Tensor:
    x, gamma, width = x.contiguous(), gamma.contiguous(), x.shape[-1]
    out = torch.empty_like(x)
    block = triton.next_power_of_2(width)
    warps = min(max(block // 2048, 4), 32)  # with four, a wide row spills and is slow to compile
    normalize_row[(x.numel() // width,)](x, gamma, out, width, eps, block, num_warps=warps)
    return out


if __name__ == "__main__":
    report = kernvet.check("rmsnorm", rmsnorm)
    print(report)
    raise SystemExit(0 if report.ok else 1)
