"""Times the CPU attention kernel beside PyTorch's, interleaved in one process on equal threads.

Needs torch, and the bridge that `./run bench` builds. Both sides allocate their outputs.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

BRIDGE = Path(__file__).resolve().parents[1] / "build/lib/libkernvet_peer_bridge.so"
# Hq, Hkv, S, D, causal
SHAPES = [(8, 8, 2048, 64, False), (12, 12, 1024, 64, True), (8, 2, 2048, 128, True)]


def interleaved(
    first: Callable[[], object], second: Callable[[], object], rounds: int
) -> list[float]:
    """Median seconds of each, after one round to warm up."""
    times: list[list[float]] = [[], []]
    for _ in range(rounds + 1):
        for function, samples in zip((first, second), times, strict=True):
            start = time.perf_counter()
            function()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples[1:]) for samples in times]


def compare(bridge: ctypes.CDLL, shape: tuple[int, int, int, int, bool], rounds: int) -> None:
    heads, kv_heads, length, width, causal = shape
    q, k, v = (
        torch.randn(1, h, length, width, requires_grad=True) for h in (heads, kv_heads, kv_heads)
    )
    d_out = torch.randn_like(q)
    ours = [q, k, v, q, q, d_out, q, k, v]

    def call(backward: bool) -> None:
        if backward:
            ours[6:] = (torch.empty_like(x) for x in (q, k, v))
        else:
            ours[3:5] = torch.empty_like(q), torch.empty(q.shape[:-1])
        sizes = (ctypes.c_int64 * 5)(1, heads, kv_heads, length, width)
        pointers = (ctypes.c_void_p * 9)(*(x.data_ptr() for x in ours))
        bridge.kernvet_peer_attention(sizes, pointers, causal, backward, torch.get_num_threads())

    def their_forward() -> torch.Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=heads != kv_heads)

    out = their_forward()

    def their_backward() -> tuple[torch.Tensor, ...]:
        return tuple(torch.autograd.grad(out, (q, k, v), d_out, retain_graph=True))

    call(False)
    call(True)
    # Only a guard that both sides do the same work: `kernvet check` judges accuracy.
    torch.testing.assert_close([ours[3], *ours[6:]], [out, *their_backward()], rtol=1e-3, atol=1e-4)

    product = 2 * heads * width * (length * (length + 1) / 2 if causal else length * length)
    name = f"{heads}/{kv_heads} x {length} x {width} {'causal' if causal else 'dense'}"
    for label, flops, seconds in (
        ("forward", 2 * product, interleaved(lambda: call(False), their_forward, rounds)),
        ("backward", 5 * product, interleaved(lambda: call(True), their_backward, rounds)),
    ):
        rates = "".join(f"{flops / each / 1e9:10.0f}" for each in seconds)
        print(f"{name:26}{label:9}{rates}{seconds[1] / seconds[0]:8.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    if not BRIDGE.exists():
        parser.error(f"{BRIDGE} is missing; build it with ./run bench")
    torch.set_num_threads(arguments.threads)
    print(f"PyTorch {torch.__version__}, {arguments.threads} threads, f32; useful GFLOP/s")
    print(f"{'':35}{'kernvet':>10}{'PyTorch':>10}{'speed-up':>9}")
    for shape in SHAPES:
        compare(ctypes.CDLL(str(BRIDGE)), shape, arguments.rounds)


if __name__ == "__main__":
    main()
