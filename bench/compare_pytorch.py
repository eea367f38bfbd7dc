"""Times the CPU attention kernel beside PyTorch's, interleaved in one process on equal threads.

Needs torch and the kernvet package. Both sides go through autograd, and allocate their outputs.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

import kernvet.torch

# Hq, Hkv, S, D, causal
SHAPES = [(8, 8, 2048, 64, False), (12, 12, 1024, 64, True), (8, 2, 2048, 128, True)]


def interleaved(functions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Median seconds of each, after one round to warm up."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, samples in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples[1:]) for samples in times]


def compare(shape: tuple[int, int, int, int, bool], rounds: int) -> None:
    heads, kv_heads, length, width, causal = shape
    q, k, v = (
        torch.randn(1, h, length, width, requires_grad=True) for h in (heads, kv_heads, kv_heads)
    )
    d_out = torch.randn_like(q)
    forward = [
        partial(kernvet.torch.attention, q, k, v, causal=causal),
        partial(
            scaled_dot_product_attention, q, k, v, is_causal=causal, enable_gqa=heads != kv_heads
        ),
    ]
    backward = [
        partial(torch.autograd.grad, each(), (q, k, v), d_out, retain_graph=True)
        for each in forward
    ]
    # Only a guard that both sides do the same work: `kernvet check` judges accuracy.
    torch.testing.assert_close(backward[0](), backward[1](), rtol=1e-3, atol=1e-4)

    product = 2 * heads * width * (length * (length + 1) / 2 if causal else length * length)
    name = f"{heads}/{kv_heads} x {length} x {width} {'causal' if causal else 'dense'}"
    for label, products, functions in (("forward", 2, forward), ("backward", 5, backward)):
        seconds = interleaved(functions, rounds)
        rates = "".join(f"{products * product / each / 1e9:10.0f}" for each in seconds)
        print(f"{name:26}{label:9}{rates}{seconds[1] / seconds[0]:8.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print(f"PyTorch {torch.__version__}, {arguments.threads} threads, f32; useful GFLOP/s")
    print(f"{'':35}{'kernvet':>10}{'PyTorch':>10}{'speed-up':>9}")
    for shape in SHAPES:
        compare(shape, arguments.rounds)


if __name__ == "__main__":
    main()
