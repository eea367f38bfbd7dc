"""Times the CPU kernels' forward pass on the shapes of inference, beside each peer at its best.

A ratio is the peer's time over ours. A peer that is not installed is named and left out:

    pip install onnxruntime onnx threadpoolctl
    micromamba create -p native -c conda-forge "onednn=*=omp*"
    LD_LIBRARY_PATH=native/lib python bench/compare_inference.py --ggml PATH/libggml-cpu.so

Build ggml for this CPU, with GGML_NATIVE and GGML_LLAMAFILE, since conda-forge's has no AVX.
"""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kernvet.torch as ours

PEERS = {
    "PyTorch": ("pytorch", "PyTorch"),
    "ONNX Runtime": ("onnx_runtime", "OnnxRuntime"),
    "OpenBLAS": ("openblas", "OpenBLAS"),
    "oneDNN": ("onednn", "OneDnn"),
    "ggml": ("ggml", "Ggml"),
}
PAUSE = 0.15  # seconds; idle threads spin for a while, on the cores that the next side needs
TURN = 0.04


class Row(NamedTuple):
    op: str
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype = torch.float32
    causal: bool | None = None


def attention(
    heads: int, kv_heads: int, queries: int, keys: int, width: int, causal: bool = False
) -> Row:
    shapes: list[tuple[int, ...]] = [(1, heads, queries, width), *[(1, kv_heads, keys, width)] * 2]
    return Row("attention", shapes, causal=causal)


def linear(rows: int, depth: int, width: int, dtype: torch.dtype = torch.float32) -> Row:
    return Row("linear", [(rows, depth), (width, depth)], dtype)


ROWS = {
    "dense prefill 6x1800x80": attention(6, 6, 1800, 1800, 80),
    "causal prefill 12/4x1500x128": attention(12, 4, 1500, 1500, 128, causal=True),
    "short prefill 12x96x64": attention(12, 12, 96, 96, 64),
    "short causal prefill 12x96x64": attention(12, 12, 96, 96, 64, causal=True),
    "decode 16/16x3000x128": attention(16, 16, 1, 3000, 128),
    "decode 16/16x3000x64": attention(16, 16, 1, 3000, 64),
    "short decode 9/3x200x64": attention(9, 3, 1, 200, 64),
    **{
        f"linear {rows}x3072x5120 {name}": linear(rows, 3072, 5120, dtype)
        for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16))
        for rows in (1, 6, 16, 48)
    },
    "linear 1x576x1536 f32": linear(1, 576, 1536),
    "linear 1500x1536x1536 f32": linear(1500, 1536, 1536),
    "linear 1500x1536x1536 bf16": linear(1500, 1536, 1536, torch.bfloat16),
    "rmsnorm 3000x3584": Row("rmsnorm", [(3000, 3584), (3584,)]),
    "rmsnorm 1x3584": Row("rmsnorm", [(1, 3584), (3584,)]),
}


def installed_peers(threads: int, ggml: str) -> dict[str, Any]:
    peers = {}
    for name, (module, kind) in PEERS.items():
        arguments = (threads, ggml) if name == "ggml" else (threads,)
        try:
            peers[name] = getattr(importlib.import_module(f"peers.{module}"), kind)(*arguments)
        except (ImportError, OSError) as error:
            print(f"without {name}: {error}")
    return peers


def seconds_of(call: Callable[[], object]) -> float:
    """The median of one turn's calls, after a call that wakes the threads."""
    time.sleep(PAUSE)
    call()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < TURN:
        call()
        marks.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(marks))


def compare(name: str, row: Row, peers: dict[str, Any], rounds: int) -> None:
    inputs = [torch.randn(shape, dtype=row.dtype) for shape in row.shapes]
    options = {} if row.causal is None else {"causal": row.causal}
    own: Callable[[], Tensor] = partial(getattr(ours, row.op), *inputs, **options)
    expected = own().float()
    sides: dict[str, Callable[[], object]] = {"ours": own}
    for peer, library in peers.items():
        try:
            ways = getattr(library, row.op)(*inputs, **options) if hasattr(library, row.op) else []
        except NotImplementedError as error:
            print(f"{name}: without {peer}: {error}")
            continue
        for way in ways:
            # Only a guard that both sides do the same work: `kernvet check` judges accuracy.
            got = torch.as_tensor(way()).float().reshape(expected.shape)
            assert (got - expected).norm() < 0.02 * expected.norm(), (name, peer)
        if ways:
            sides[peer] = min(ways, key=lambda way: min(seconds_of(way), seconds_of(way)))
    times = zip(
        *([seconds_of(call) for call in sides.values()] for _ in range(rounds)), strict=True
    )
    medians = dict(zip(sides, map(statistics.median, times), strict=True))
    seconds = medians.pop("ours")
    ranked = sorted(medians.items(), key=lambda each: each[1])
    ratios = ", ".join(f"{theirs / seconds:.2f}x {peer}" for peer, theirs in ranked)
    print(f"{name:32}{seconds * 1e6:10.1f} µs   {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="only those whose name holds one of these")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--ggml", default="libggml-cpu.so", help="its library for the CPU")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    peers = installed_peers(arguments.threads, arguments.ggml)
    for name, row in ROWS.items():
        if any(part in name for part in arguments.rows or [""]):
            compare(name, row, peers, arguments.rounds)


if __name__ == "__main__":
    main()
