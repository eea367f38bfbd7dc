"""The tensor cores' products, for each type, on values that show how they align and round."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from instructions.trial import REALS, Bits, Trial

Reals = NDArray[np.float64]
THREADS, THREADS_FOR_EACH_FAMILY = 128, 512

# The types of the sums, of a and of b.
TYPES = ["f32.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "f16.f16.f16", "s32.s8.u8"]
TYPES_FROM_SM_89 = ["f32.e4m3.e4m3", "f32.e5m2.e5m2", "f32.e4m3.e5m2"]


def bytes_in(kind: str) -> int:
    return np.dtype(REALS[kind]).itemsize if kind in REALS else int(kind[1:]) // 8


def operands(kind: str, words: int, random: np.random.RandomState) -> Bits:
    """For each thread, that many 64-bit words. Each family of values fills whole blocks."""
    shape = THREADS_FOR_EACH_FAMILY, 8 * words // bytes_in(kind)
    if kind not in REALS:
        return random.randint(0, 1 << 64, (7 * shape[0], words), np.uint64)
    info = ml_dtypes.finfo(REALS[kind])

    def between(lowest: int, highest: int) -> Reals:
        sizes = np.ldexp(random.uniform(1, 2, shape), random.randint(lowest, highest, shape))
        return np.asarray(np.minimum(sizes, float(info.max)) * random.choice([-1, 1], shape))

    def seldom(values: Reals, share: float, others: Reals) -> Reals:
        return np.where(random.uniform(0, 1, shape) < share, values, others)

    subnormal = info.minexp - info.nmant
    families = [
        between(-2, 2),
        abs(between(0, 1)),
        between(-8, 8),
        seldom(between(subnormal, info.maxexp), 0.3, np.copysign(0, between(0, 1))),
        between(subnormal, info.minexp + 1),
        between(subnormal // 2 - 2, info.minexp // 2),
        seldom(random.choice([np.inf, -np.inf, np.nan], shape), 0.02, between(-2, 2)),
    ]
    return np.concatenate(families).astype(REALS[kind]).view(np.uint64)


def rows_for(types: str) -> Bits:
    """A thread's row has four 32-bit words for each of d, a, b and c."""
    sums, a, b = types.split(".")
    random = np.random.RandomState(1)
    columns = [operands(kind, 2, random) for kind in (a, b, sums)]
    return np.concatenate([np.zeros_like(columns[0]), *columns], 1)


def registers(name: str, count: int) -> str:
    return "{" + ", ".join(f"{name}{i}" for i in range(count)) + "}"


def ptx_of(body: str, target: str) -> bytes:
    d, a, b, c = (registers(name, 4) for name in "dabc")
    return f""".version 8.4 .target {target} .address_size 64
        .visible .entry one(.param .u64 rows) {{ .reg .b64 row; .reg .b32 i, j;
        .reg .b32 d<4>, a<4>, b<4>, c<4>; .shared .align 128 .b32 tile[{THREADS}];
        ld.param.u64 row, [rows]; mov.u32 i, %ctaid.x; mov.u32 j, %tid.x;
        mad.lo.u32 i, i, {THREADS}, j; mad.wide.u32 row, i, 64, row;
        ld.global.v4.b32 {a}, [row+16]; ld.global.v4.b32 {b}, [row+32];
        ld.global.v4.b32 {c}, [row+48]; ld.global.v4.b32 {d}, [row+48];
        {body} st.global.v4.b32 [row], {d}; ret; }}""".encode()


def by_a_warp(types: str, b_words: int, arch: int) -> tuple[str, bytes]:
    sums, a, _ = types.split(".")
    name = f"mma.sync.aligned.m16n8k{16 * b_words // bytes_in(a)}.row.col.{types}.{sums}"
    counts = {"d": bytes_in(sums), "a": 2 * b_words, "b": b_words, "c": bytes_in(sums)}
    body = f"{name} {', '.join(registers(*each) for each in counts.items())};"
    return name, ptx_of(body, f"sm_{arch}")


def by_a_warpgroup(types: str) -> tuple[str, bytes]:
    """b is in shared memory with no swizzle, and its two core matrices are 128 bytes apart."""
    sums, a, _ = types.split(".")
    name = f"wgmma.mma_async.sync.aligned.m64n8k{32 // bytes_in(a)}.{types}"
    signs_and_transpose = "" if sums == "s32" else ", 1, 1, 0" if bytes_in(a) == 2 else ", 1, 1"
    body = f""".reg .b64 descriptor; .reg .pred adds; setp.eq.u32 adds, j, j;
        mov.u32 i, tile; mad.lo.u32 j, j, 4, i; st.shared.b32 [j], b0;
        fence.proxy.async; bar.sync 0;
        bfe.u32 i, i, 4, 14; cvt.u64.u32 descriptor, i; or.b64 descriptor, descriptor, 0x1000080000;
        wgmma.fence.sync.aligned;
        {name} {registers("d", bytes_in(sums))}, {registers("a", 4)}, descriptor,
            adds{signs_and_transpose};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    return name, ptx_of(body, "sm_90a")


def trials(arch: int) -> Iterator[Trial]:
    for types in TYPES + TYPES_FROM_SM_89 * (arch >= 89):
        kernels = [by_a_warp(types, 2, arch)]
        if types in TYPES:
            kernels.append(by_a_warp(types, 1, arch))
        if arch == 90:
            kernels.append(by_a_warpgroup(types))
        for name, ptx in kernels:
            yield Trial(name, ptx, rows_for(types), THREADS, result_words=2)
