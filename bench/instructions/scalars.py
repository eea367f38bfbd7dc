"""Instructions that each thread runs by itself, on every combination of awkward operands."""

import itertools
import re
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from instructions.trial import REALS, Bits, Trial

# `d` is the result, `a`, `b` and `c` are the operands, and {x,y} stands for each of its words. The
# types before the colon are those of the result and the operands; T is the instruction's last type.
FORMS = """
T T T: {add,sub,mul,div}.{rn,rz,rm,rp}{.f32,.ftz.f32,.f64} d, a, b
T T T: {add,sub,mul}.rn{.sat.f32,.f16,.ftz.f16,.sat.f16,.f16x2} d, a, b
T T T T: fma.{rn,rz,rm,rp}{.f32,.ftz.f32,.sat.f32,.f64} d, a, b, c
T T T T: fma.rn{,.relu}.{f16,f16x2,bf16,bf16x2} d, a, b, c
T T T: {min,max}{,.NaN}.{f32,f16,f16x2,bf16,bf16x2} d, a, b
T T T: {min.f64,max.f64,min.ftz.f32,copysign.f32} d, a, b
T T: {abs,neg}.{f32,ftz.f32,f64,f16,bf16} d, a
T T: {sqrt,rcp}.{rn,rz,rm,rp}.{f32,ftz.f32,f64} d, a
T T: {ex2,lg2,rcp,sqrt,rsqrt,sin,cos}.approx{,.ftz}.f32 d, a
T T: {tanh.approx.f32,tanh.approx.f16,tanh.approx.f16x2,ex2.approx.f16,ex2.approx.f16x2} d, a
T T T: div.{approx,full}{,.ftz}.f32 d, a, b
T T T T: mul.f32 t, a, b; {add,sub}.f32 d, t, c
f16 T: cvt.{rn,rz,rm,rp,rn.relu,rn.satfinite}.f16.f32 d, a
bf16 T: cvt.{rn,rz,rn.relu,rn.satfinite}.bf16.f32 d, a
f32 T: cvt{.f32.f16,.f32.bf16,.rn.f32.f64,.rz.f32.f64,.sat.f32.f32} d, a
f32 T: cvt.{rni,rzi,rmi,rpi}.f32.f32 d, a
f32 T: cvt.{rn,rz,rm,rp}.f32.{s32,u32,s64,u64} d, a
b32 T: cvt.{rni,rzi,rmi,rpi}.{s32,u32}.{f16,f32,f64} d, a
b64 T: cvt.{rni,rzi}.{s64,u64}.{f32,f64} d, a
b32 T: cvt{.rna.tf32.f32,.sat.s8.s32,.sat.u8.s32,.sat.u32.s32,.sat.s32.s64} d, a
b32 T T: set.{eq,ne,lt,le,ltu,neu,num,nan}.u32.f32 d, a, b
T T T: {add,sub,mul.lo,mul.hi,min,max}.{s16,s32,u32,s64,u64} d, a, b
T T T: {div,rem}.{s32,u32,s64,u64} d, a, b
T T T: {add.sat,sub.sat,mul24.lo,mul24.hi}.s32 d, a, b
T T T T: {mad.lo,mad.hi,mad24.lo,mad24.hi,sad}.{s32,u32} d, a, b, c
T T T T: {dp4a,dp2a.lo,dp2a.hi}.{s32,u32}.{s32,u32} d, a, b, c
T T T T: {add,sub}.cc.u32 t, a, b; {addc,subc}.u32 d, c, b
T T b32: {shl.b32,shr.u32,shr.s32,shl.b64,shr.u64,shr.s64} d, a, b
T T T T: shf.{l,r}.{clamp,wrap}.b32 d, a, b, c
T T T T: bfe.{u32,s32} d, a, b, c
T T T T: prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16} d, a, b, c
T T T: {bmsk.clamp.b32,bmsk.wrap.b32,szext.clamp.s32,szext.wrap.u32} d, a, b
b32 T: {popc.b32,clz.b32,clz.b64,bfind.s32,bfind.u64,bfind.shiftamt.u32,brev.b32,abs.s32} d, a
T T T: {vadd,vsub,vabsdiff,vmin,vmax}.{s32.s32.s32,u32.u32.u32}{,.sat} d, a, b
b32 T T T: cvt.pack.sat.{s8,u8}.s32.b32 d, a, b, c
b32 T T: {cvt.pack.sat.s16.s32,cvt.rn.f16x2.f32,cvt.rn.bf16x2.f32,cvt.rz.relu.bf16x2.f32} d, a, b
T T: {rcp.approx.ftz,rsqrt.approx,rsqrt.approx.ftz}.f64 d, a
f64 T: cvt{.f64.f16,.f64.f32,.ftz.f64.f32,.rn.f64.s64,.rz.f64.u64,.rni.f64.f64} d, a
f16 T: cvt.rn.f16.{f64,s32,u64} d, a
T T T: st.b32 [row], a; atom.global.add.f32 t, [row], b; ld.f32 d, [row]
f16x2 f16x2 f16x2: st.b32 [row], a; atom.global.add.noftz.f16x2 t, [row], b; ld.b32 d, [row]
T T T: st.b32 [row], a; atom.global.{inc,dec}.u32 t, [row], b; ld.u32 d, [row]
T T T T: {vadd4,vsub4,vabsdiff4,vavrg4,vadd2,vsub2}.{s32.s32.s32,u32.u32.u32}{,.sat} d, a, b, c
"""
FORMS_FROM_SM_89 = """
b16 T T: cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32 d, a, b
b16 T: cvt.rn.satfinite.{e4m3x2,e5m2x2}.f16x2 d, a
f16x2 b16: cvt.rn.f16x2.{e4m3x2,e5m2x2} d, a
T T T: {min,max}.xorsign.abs.{f32,f16,bf16} d, a, b
"""
FORMS_FROM_SM_90 = """
T T T: {add,sub,mul}.rn.{bf16,bf16x2} d, a, b
T T: {tanh.approx,ex2.approx.ftz}.{bf16,bf16x2} d, a
b32 T: cvt.{rn,rz}{,.relu}.tf32.f32 d, a
T T T: {add,min,max}.{s16x2,u16x2} d, a, b
"""


def instructions(arch: int) -> Iterator[tuple[str, list[str]]]:
    """Each instruction, with the types of its result and its operands."""
    forms = FORMS + FORMS_FROM_SM_89 * (arch >= 89) + FORMS_FROM_SM_90 * (arch >= 90)
    for form in filter(None, forms.splitlines()):
        types, _, pattern = form.partition(": ")
        parts = re.split("[{}]", pattern)
        choices = [part.split(",") if i % 2 else [part] for i, part in enumerate(parts)]
        for text in map("".join, itertools.product(*choices)):
            last = re.findall(r"\.((?:bf|[fsub])(?:16|32|64)(?:x2)?)\b", text)[-1:]
            yield text, [last[0] if each == "T" else each for each in types.split()]


def bits_in(kind: str) -> int:
    return 32 if kind.endswith("x2") else int(kind[-2:])


def awkward_values(kind: str, with_random_ones: bool) -> Bits:
    """Zeros, subnormals, ties, the range's ends, infinities and NaN; or the like for integers."""
    if kind.endswith("x2"):
        halves = awkward_values(kind.removesuffix("x2"), with_random_ones)
        return halves | halves[::-1] << np.uint64(16)
    bits, random = bits_in(kind), np.random.RandomState(1)
    count = 4000 if with_random_ones else 0
    if kind not in REALS:
        top = 1 << (bits - 1)
        numbers = [0, 1, 2, 3, 7, 8, 31, 32, 33, 64, 255, 256, 0x7F81, top // 3, top - 1, top]
        edges = [each * sign % (2 * top) for each in numbers for sign in (1, -1)]
        drawn = random.randint(0, 2 * top, count, np.uint64)
        return np.unique(np.concatenate([np.array(edges, np.uint64), drawn]))
    info = ml_dtypes.finfo(REALS[kind])
    reals = [0, info.smallest_subnormal, info.smallest_normal, 1 / 3, 0.5, 0.9375, 1, 1 + info.eps]
    reals += [1.5, 2.5, 3, 4.6875, 448, 464, 65520, 1e5, 2**31, 2**63, info.max, np.inf, np.nan]
    drawn_sizes = np.ldexp(random.uniform(1, 2, count), random.randint(-20, 20, count))
    sizes = np.concatenate([np.array(reals, np.float64), drawn_sizes])
    with np.errstate(over="ignore"):
        return (
            np.concatenate([sizes, -sizes]).astype(REALS[kind]).view(f"u{bits // 8}").astype("u8")
        )


def ptx_of(text: str, types: list[str], arch: int) -> bytes:
    """Each thread has a row of four 64-bit words, for d, a, b and c."""
    widths = dict(zip("dabc", map(bits_in, types), strict=False))
    lines = [f".reg .b{width} {name};" for name, width in (widths | {"t": widths["d"]}).items()]
    lines += [
        f"ld.global.b{widths[name]} {name}, [row+{8 * place}];"
        for place, name in enumerate(widths)
        if name != "d"
    ]
    return f""".version 8.4 .target sm_{arch} .address_size 64
        .visible .entry one(.param .u64 rows) {{ .reg .b64 row; .reg .b32 i, j;
        ld.param.u64 row, [rows]; mov.u32 i, %ctaid.x; mov.u32 j, %tid.x; mad.lo.u32 i, i, 32, j;
        mad.wide.u32 row, i, 32, row; {" ".join(lines)}
        {text}; st.global.b{widths["d"]} [row], d; ret; }}""".encode()


def rows_for(types: list[str]) -> Bits:
    columns = np.meshgrid(*(awkward_values(kind, len(types) == 2) for kind in types[1:]))
    rows = np.zeros((columns[0].size, 4), np.uint64)
    for place, column in enumerate(columns, 1):
        rows[:, place] = column.ravel()
    return np.resize(rows, (-(-len(rows) // 32) * 32, 4))


def trials(arch: int) -> Iterator[Trial]:
    for text, types in instructions(arch):
        approximates = types[0] if "approx" in text or "full" in text else None
        yield Trial(text, ptx_of(text, types, arch), rows_for(types), approximates=approximates)
