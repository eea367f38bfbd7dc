"""The forward outputs of each op for a trace, whose sizes are symbols and whose values are unknown.

The kernel checks its arguments when the trace is run.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kernvet._arrays import LIBRARY_NAMES

Layouts = dict[str, tuple[Sequence[int], torch.dtype]]


def _quantized(x: Tensor, options: Mapping[str, Any]) -> Layouts:
    if x.ndim != 2:
        raise ValueError(f"quantize: x has {x.ndim} axes, expected 2: [R,C]")
    code, rule = options.get("format", "e4m3"), options.get("scale_rule")
    block = options.get("block", (0, 0))
    if rule in ("mx", "nvfp4") and not any(block):
        block = 1, 32 if rule == "mx" else 16
    blocks = [
        (size + side - 1) // side if side else 1 for size, side in zip(x.shape, block, strict=True)
    ]
    layouts: Layouts = {"scale": (blocks, torch.float32)}
    if rule == "nvfp4":
        layouts["global_scale"] = (), torch.float32
    if code == "e2m1":
        return layouts | {"codes": ((x.shape[0], x.shape[1] // 2), torch.uint8)}
    return layouts | {"codes": (x.shape, getattr(torch, LIBRARY_NAMES[code]))}


def output_layouts(op: str, tensors: Mapping[str, Tensor], options: Mapping[str, Any]) -> Layouts:
    first, f32 = next(iter(tensors.values())), torch.float32
    rows = first.shape[:-1]

    def out_type(usual: torch.dtype, of_fp8: torch.dtype = f32) -> torch.dtype:
        if options.get("out_dtype", "auto") != "auto":
            return getattr(torch, LIBRARY_NAMES[options["out_dtype"]])
        return of_fp8 if usual.itemsize == 1 else usual

    if op == "quantize":
        return _quantized(first, options)
    if op == "attention":
        layout = options.get("layout", "bhsd")
        lse = rows if layout == "bhsd" else (*rows[:-2], rows[-1], rows[-2])
        out = (*rows, tensors["v"].shape[-1]), out_type(first.dtype, torch.bfloat16)
        return {"out": out, "lse": (lse, f32)}
    if op in ("linear", "grouped_matmul"):
        return {"out": ((*rows, tensors["weight"].shape[-2]), out_type(first.dtype))}
    if op == "scaled_matmul":
        return {"out": ((*rows, tensors["b"].shape[0]), out_type(f32))}
    if op == "cross_entropy":
        losses = rows if options.get("reduction") == "none" else ()
        return {"out": (losses, out_type(f32)), "lse": (rows, f32)}
    layouts: Layouts = dict.fromkeys(("mean", "rstd", "ln1_rstd", "ln2_rstd"), (rows, f32))
    layouts["out"] = first.shape, first.dtype
    if "residual" in tensors:
        layouts["residual_out"] = first.shape, tensors["residual"].dtype
    return layouts
