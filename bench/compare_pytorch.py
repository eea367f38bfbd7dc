"""Times the CPU kernels beside PyTorch's, interleaved in one process on equal threads.

Needs torch and the kernvet package. Both sides go through autograd and allocate their outputs. A
time is forward plus backward unless its row says otherwise, and a ratio is theirs over ours.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytorch_ops
import torch
from torch import Tensor
from torch.nn import functional

import kernvet.torch as ours

Function = Callable[[], Tensor]
LEAST_TURN = 0.03  # seconds


@dataclass
class Work:
    ours: Function
    peers: Mapping[str, Function]
    inputs: Sequence[Tensor] = ()  # to differentiate; none for forward only
    comparable: bool = True  # both sides should give the same values


def leaves(*shapes: Sequence[int], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    return [torch.randn(*shape, dtype=dtype, requires_grad=True) for shape in shapes]


def attention(
    heads: int,
    kv_heads: int,
    length: int,
    width: int,
    dtype: torch.dtype = torch.float32,
    causal: bool = True,
    dropout_p: float = 0,
    window: int | None = None,
) -> Work:
    q, k, v = leaves(*((1, h, length, width) for h in (heads, kv_heads, kv_heads)), dtype=dtype)
    mask = window and torch.ones(length, length, dtype=torch.bool).tril().triu(-window)
    options = {"causal": causal, "dropout_p": dropout_p, "window": [window or -1, -1]}
    peer = partial(functional.scaled_dot_product_attention, enable_gqa=heads != kv_heads)
    return Work(
        partial(ours.attention, q, k, v, **options),
        {"PyTorch": partial(peer, q, k, v, mask, dropout_p, causal and not window)},
        (q, k, v),
        comparable=dropout_p == 0,
    )


def decode(dtype: torch.dtype) -> Work:
    q = torch.randn(1, 32, 1, 128, dtype=dtype)
    k, v = torch.randn(2, 1, 8, 8192, 128, dtype=dtype)
    peer = partial(functional.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    return Work(partial(ours.attention, q, k, v), {"PyTorch": peer})


def paged_decode(dtype: torch.dtype, page: int) -> Work:
    """Four sequences of 4,096 keys in shuffled pages, beside our own kernel on contiguous keys."""
    batch, keys = 4, 4096
    q = torch.randn(batch, 32, 1, 128, dtype=dtype)
    k, v = torch.randn(2, batch, 8, keys, 128, dtype=dtype)
    order = torch.randperm(batch * keys // page)
    pools = [x.unflatten(2, (-1, page)).transpose(1, 2).flatten(0, 1)[order] for x in (k, v)]
    table = {
        "block_table": order.argsort().view(batch, -1),
        "seqlens_k": torch.full((batch,), keys),
    }
    return Work(
        partial(ours.attention, q, *pools, **table),
        {"contiguous": partial(ours.attention, q, k, v)},
    )


def linear(rows: int, depth: int, width: int) -> Work:
    x, weight = leaves((rows, depth), (width, depth))
    peer = partial(functional.linear, x, weight)
    return Work(partial(ours.linear, x, weight), {"PyTorch": peer}, (x, weight))


def openblas(rows: int, depth: int, width: int) -> Callable[[], object]:
    """The same three products, by NumPy's OpenBLAS."""
    shapes = (rows, depth), (width, depth), (rows, width)
    x, weight, d_out = (np.random.default_rng().standard_normal(s, np.float32) for s in shapes)
    return lambda: (x @ weight.T, d_out @ weight, d_out.T @ x)


def rmsnorm() -> Work:
    x, gamma = leaves((4096, 4096), (4096,))
    peer = partial(functional.rms_norm, x, (4096,), gamma, 1e-6)
    return Work(partial(ours.rmsnorm, x, gamma), {"PyTorch": peer}, (x, gamma))


def residual_rmsnorm() -> Work:
    x, gamma, residual = inputs = leaves((4096, 4096), (4096,), (4096, 4096))
    peers = {"PyTorch": lambda: functional.rms_norm(x + residual, (4096,), gamma, 1e-6)}
    return Work(lambda: ours.rmsnorm(x, gamma, residual=residual)[0], peers, inputs)


def layernorm() -> Work:
    x, gamma, beta = inputs = leaves((4096, 4096), (4096,), (4096,))
    peer = partial(functional.layer_norm, x, (4096,), gamma, beta)
    return Work(partial(ours.layernorm, *inputs), {"PyTorch": peer}, inputs)


def cross_entropy(rows: int, vocabulary: int) -> Work:
    inputs = *leaves((rows, vocabulary)), torch.randint(vocabulary, (rows,))
    peer = partial(functional.cross_entropy, *inputs)
    return Work(partial(ours.cross_entropy, *inputs), {"PyTorch": peer}, inputs[:1])


def grouped_matmul() -> Work:
    """64 experts of uneven sizes. The loop's weights are tensors apart, as in a model."""
    groups, rows, depth, width = 64, 4096, 512, 384
    x, weight = leaves((rows, depth), (groups, width, depth))
    experts = [each.detach().clone().requires_grad_() for each in weight]
    cuts = torch.randint(rows, (groups - 1,), generator=torch.Generator().manual_seed(1))
    offsets = torch.cat([torch.tensor([0]), cuts.sort().values, torch.tensor([rows])])
    sizes = offsets.diff().tolist()

    def loop() -> Tensor:
        return torch.cat(list(map(functional.linear, x.split(sizes), experts)))

    ours_whole = partial(ours.grouped_matmul, x, weight, offsets)
    return Work(ours_whole, {"a loop of linear": loop}, (x, weight, *experts))


def rope() -> Work:
    inputs = *leaves((1, 32, 4096, 128)), *pytorch_ops.rope_tables(4096, 128)
    peer = partial(pytorch_ops.rope, *inputs)
    return Work(partial(ours.rope, *inputs), {"PyTorch": peer}, inputs[:1])


def swiglu(activation: str) -> Work:
    gate, up = leaves((4096, 4096), (4096, 4096))
    peer = partial(pytorch_ops.swiglu, gate, up, activation)
    return Work(
        partial(ours.swiglu, gate, up, activation=activation), {"PyTorch": peer}, (gate, up)
    )


def quantize() -> Work:
    x = torch.randn(4096, 4096)
    return Work(lambda: ours.quantize(x)[0], {"PyTorch": partial(pytorch_ops.quantize, x)})


def scaled_matmul() -> Work:
    x, weight = torch.randn(2, 2048, 2048)
    (a, a_scale), (b, b_scale) = ours.quantize(x), ours.quantize(weight)
    peers = {"our f32 linear": partial(ours.linear, a.float() * a_scale, b.float() * b_scale)}
    return Work(partial(ours.scaled_matmul, a, b, a_scale, b_scale), peers)


def one_row(format: str, block: tuple[int, int], scale_rule: str = "amax") -> Work:
    """A product of one row with a quantized weight, beside the same in f32."""
    x, weight = torch.randn(1, 3072), torch.randn(5120, 3072)
    options = {"format": format, "block": block, "scale_rule": scale_rule}
    (a, a_scale, *_), (b, b_scale, *_) = (ours.quantize(each, **options) for each in (x, weight))
    layouts = {"a_format": format, "b_format": format, "a_block": block, "b_block": block}
    product = partial(ours.scaled_matmul, a, b, a_scale, b_scale, **layouts)
    return Work(product, {"our f32 linear": partial(ours.linear, x, weight)}, comparable=False)


def layer(compiled: bool) -> Work:
    tokens, embedding, heads, kv_heads, width, hidden = 1024, 576, 9, 3, 64, 1536
    w = pytorch_ops.layer_weights(embedding, heads, kv_heads, width, hidden, torch.float32)
    (x,), (cos, sin) = leaves((1, tokens, embedding)), pytorch_ops.rope_tables(tokens, width)

    def eager() -> Tensor:
        return pytorch_ops.layer(x, w, cos, sin)

    options = {"rope_cos": cos, "rope_sin": sin, "num_heads": heads, "num_kv_heads": kv_heads}
    peers = {"eager": eager} | ({"torch.compile": torch.compile(eager)} if compiled else {})
    return Work(partial(ours.layer, x, **w, **options), peers, (x, *w.values()))


LINEAR_SIZES = {"linear 2048^3": (2048, 2048, 2048), "linear 512x576x1536": (512, 576, 1536)}


def table(compiled: bool) -> dict[str, Callable[[], Work]]:
    causal = {"12/12x1024x64": (12, 12, 1024, 64), "8/2x2048x128": (8, 2, 2048, 128)}
    causal["8/1x2048x64"] = (8, 1, 2048, 64)
    types = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
    return {
        **{f"dense 8x2048x{d}": partial(attention, 8, 8, 2048, d, causal=False) for d in (64, 128)},
        **{
            f"causal {name} {type_name}": partial(attention, *sizes, dtype)
            for type_name, dtype in types.items()
            for name, sizes in causal.items()
        },
        "dropout 0.1 12x1024x64": partial(attention, 12, 12, 1024, 64, dropout_p=0.1),
        "window 256 8x4096x64": partial(attention, 8, 8, 4096, 64, window=256),
        **{f"decode {name}, forward": partial(decode, types[name]) for name in ("f32", "bf16")},
        **{
            f"paged {page} {name}, forward": partial(paged_decode, types[name], page)
            for name in ("f32", "bf16")
            for page in (16, 64, 256)
        },
        **{name: partial(linear, *sizes) for name, sizes in LINEAR_SIZES.items()},
        "rmsnorm 4096x4096": rmsnorm,
        "rmsnorm with a residual": residual_rmsnorm,
        "layernorm 4096x4096": layernorm,
        "cross_entropy 512x32000": partial(cross_entropy, 512, 32000),
        "cross_entropy 64x262144": partial(cross_entropy, 64, 262144),
        "grouped_matmul 64x4096x512x384": grouped_matmul,
        "rope 4096x4096": rope,
        **{f"swiglu {name} 4096x4096": partial(swiglu, name) for name in pytorch_ops.ACTIVATIONS},
        "quantize 4096x4096, forward": quantize,
        "layer 1024x576": partial(layer, compiled),
        "scaled_matmul 2048^3, forward": scaled_matmul,
        "one row, FP8 per tensor": partial(one_row, "e4m3", (0, 0)),
        "one row, FP8 per row": partial(one_row, "e4m3", (1, 0)),
        "one row, FP8 in 128x128": partial(one_row, "e4m3", (128, 128)),
        "one row, MXFP4": partial(one_row, "e2m1", (1, 32), "mx"),
        "one row, NVFP4": partial(one_row, "e2m1", (1, 16), "nvfp4"),
    }


def interleaved(
    functions: Sequence[Callable[[], object]], rounds: int, pause: float
) -> list[float]:
    """Median seconds of each, after one round to warm up. A quick function is repeated in each
    round, so that it finds the caches as its own calls leave them."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, samples in zip(functions, times, strict=True):
            time.sleep(pause)
            start, calls = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < LEAST_TURN:
                function()
                calls += 1
            samples.append(seconds / calls)
    return [statistics.median(samples[1:]) for samples in times]


def compare(name: str, work: Work, rounds: int, timed: str) -> None:
    out = work.ours()
    for peer in work.peers.values() if work.comparable else ():
        # Only a guard that both sides do the same work: `kernvet check` judges accuracy.
        assert (peer().float() - out.float()).norm() < 0.02 * out.float().norm(), name
    d_out = torch.randn_like(out) if work.inputs else None

    def passes_of(function: Function) -> Callable[[], object]:
        if not work.inputs or timed == "forward":
            return function
        backward = partial(
            torch.autograd.grad, inputs=work.inputs, grad_outputs=d_out, allow_unused=True
        )
        if timed == "backward":
            return partial(backward, function(), retain_graph=True)
        return lambda: backward(function())

    sides = {side: passes_of(each) for side, each in {"ours": work.ours, **work.peers}.items()}
    if name in LINEAR_SIZES and timed == "both":
        sides["OpenBLAS"] = openblas(*LINEAR_SIZES[name])
    # OpenBLAS's idle threads spin for a while, on the cores that the next side needs.
    own, *others = interleaved(list(sides.values()), rounds, 0.15 * ("OpenBLAS" in sides))
    ratios = (f"{s / own:.2f}x {side}" for side, s in zip(list(sides)[1:], others, strict=True))
    print(f"{name:32}{own * 1e3:8.2f} ms   {', '.join(ratios)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="only those whose name holds one of these")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--passes", choices=["both", "forward", "backward"], default="both")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--compile", action="store_true", help="also time torch.compile's layer")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    # glibc then reuses freed outputs, so that neither side is timed on page faults.
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)
    print(f"PyTorch {torch.__version__}, {arguments.threads} threads")
    for name, make in table(arguments.compile).items():
        if any(part in name for part in arguments.rows or [""]):
            compare(name, make(), arguments.rounds, arguments.passes)


if __name__ == "__main__":
    main()
