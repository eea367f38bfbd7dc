"""Times PyTorch on the cases of a kernvet report.json, and prints both sides.

Needs torch alone, so it runs on a GPU host. A ratio is PyTorch's time over the backend's. Of a
descriptor it reads the sizes, `dtype`, `causal` and `backward`. So a paged cache is compared with a
contiguous one, and a grouped product with equal groups.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pytorch_ops
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Peers = dict[str, Callable[[], Tensor]]


def attention(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


def peers_of(descriptor: str) -> tuple[Peers, Sequence[Tensor]]:
    """Each way that PyTorch has, and the inputs to differentiate."""
    op, *words = descriptor.split()
    fields = dict(word.split("=") for word in words)
    size = defaultdict(
        lambda: 1, {key: int(text) for key, text in fields.items() if text.isdigit()}
    )
    dtype, backward = DTYPES[fields.get("dtype", "f32")], fields.get("backward") == "true"
    inputs: list[Tensor] = []

    def leaf(axes: str) -> Tensor:
        shape = [size[axis] for axis in axes.split()]
        inputs.append(torch.randn(shape, dtype=dtype, requires_grad=backward))
        return inputs[-1]

    def tables(tokens: str) -> list[Tensor]:
        return [table.to(dtype) for table in pytorch_ops.rope_tables(size[tokens], size["D"])]

    peers: Peers = {}
    match op:
        case "attention":
            q, k, v = leaf("B Hq Sq D"), leaf("B Hkv Sk D"), leaf("B Hkv Sk Dv")
            ways = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
            causal = fields.get("causal") == "true"
            peers = {name: partial(attention, way, q, k, v, causal) for name, way in ways.items()}
        case "rmsnorm":
            peers = {"eager": partial(functional.rms_norm, leaf("B T E"), [size["E"]], leaf("E"))}
        case "layernorm":
            peers = {
                "eager": partial(
                    functional.layer_norm, leaf("B T E"), [size["E"]], leaf("E"), leaf("E")
                )
            }
        case "cross_entropy":
            logits, targets = leaf("T V"), torch.randint(size["V"], [size["T"]])
            peers = {"eager": partial(functional.cross_entropy, logits, targets, reduction="none")}
        case "grouped_matmul":
            rows = leaf("T K").view(size["G"], -1, size["K"])
            peers = {"bmm": partial(torch.bmm, rows, leaf("G K N"))}
        case "rope":
            peers = {"eager": partial(pytorch_ops.rope, leaf("B H S D"), *tables("S"))}
        case "swiglu":
            peers = {"eager": partial(pytorch_ops.swiglu, leaf("B T F"), leaf("B T F"))}
        case "linear":
            peers = {"eager": partial(functional.linear, leaf("B T K"), leaf("N K"))}
        case "quantize":
            peers = {"eager": partial(pytorch_ops.quantize, leaf("R C"))}
        case "scaled_matmul":
            a, b = (pytorch_ops.quantize(leaf(axes)) for axes in ("M K", "N K"))
            one = torch.ones(())
            peers = {"_scaled_mm": partial(torch._scaled_mm, a, b.T, one, one, out_dtype=dtype)}
        case "layer":
            heads, kv_heads = size["num_heads"], size.get("num_kv_heads", size["num_heads"])
            w = pytorch_ops.layer_weights(size["E"], heads, kv_heads, size["D"], size["F"], dtype)
            peers = {"eager": partial(pytorch_ops.layer, leaf("B T E"), w, *tables("T"))}
            inputs += w.values()
    return peers, inputs if backward else []


def median_seconds(function: Callable[[], object], calls: int = 10) -> float:
    wait = torch.get_device_module(torch.get_default_device()).synchronize
    samples = []
    for _ in range(6):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        wait()
        samples.append((time.perf_counter() - start) / calls)
    return statistics.median(samples[1:])


def peer_seconds(descriptor: str) -> dict[str, float]:
    peers, inputs = peers_of(descriptor)

    def passes(peer: Callable[[], Tensor], d_out: Tensor) -> object:
        return torch.autograd.grad(peer(), inputs, d_out) if inputs else peer()

    seconds = {}
    for name, peer in peers.items():
        try:
            d_out = peer()
        except RuntimeError as error:
            print(f"  PyTorch {name} cannot run it: {str(error).splitlines()[0]}")
            continue
        d_out = torch.randn_like(d_out) if inputs else d_out
        seconds[name] = median_seconds(partial(passes, peer, d_out))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    torch.set_default_device(arguments.device)
    source, target = torch.ones(2, 1 << 26)
    bandwidth = 2 * source.nbytes / median_seconds(partial(target.copy_, source))
    print(f"PyTorch {torch.__version__} on {arguments.device}; copy {bandwidth / 1e9:.0f} GB/s")
    rows = defaultdict(list)
    for row in json.loads(arguments.report.read_text())["speed"]:
        rows[row["descriptor"]].append(row)
    for descriptor, backends in rows.items():
        print(descriptor)
        theirs = peer_seconds(descriptor)
        for row in backends:
            if not row["seconds"]:
                print(f"  {row['backend']}: not timed: {row['untimed']}")
                continue
            own = statistics.median(row["seconds"])
            rate = f"{row['flops'] / own / 1e12:.3g} TFLOP/s"
            share = f"{row['bytes'] / own / bandwidth:.0%} of copy"
            ratios = "".join(f", {seconds / own:.2f}x {name}" for name, seconds in theirs.items())
            print(
                f"  {row['backend']}: {own * 1e3:.3g} ms, {rate if row['flops'] else share}{ratios}"
            )


if __name__ == "__main__":
    main()
