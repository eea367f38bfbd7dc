"""Hollow cases, which launch a Triton kernel at sizes that the emulator cannot run whole."""

import pytest
import torch
import triton
import triton.language as tl

import kernvet

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@triton.jit(do_not_specialize=["width"])
def double_row(x, out, width, index: tl.constexpr, axis: tl.constexpr):
    columns = tl.arange(0, 32)
    places = (tl.program_id(axis).to(index) * width).to(tl.int64) + columns
    tl.store(out + places, 2 * tl.load(x + places, columns < width), columns < width)


@kernvet.op(x="T E")
def doubled(x):
    return 2 * x


@pytest.mark.parametrize(
    ("index", "axis", "words"),
    [
        (tl.int64, 0, "launched, with no values judged: T=1100000 E=4099"),
        (tl.int32, 0, "overflows 32 bits"),
        (tl.uint32, 0, "overflows 32 bits"),  # it wraps to a place inside the tensor
        (tl.int64, 1, "65535"),
    ],
    ids=["sound", "signed", "unsigned", "tall"],
)
def test_a_hollow_case_shows_overflows_and_tall_grids(index, axis, words):
    def kernel(x):
        out = torch.zeros_like(x)
        double_row[(1,) * axis + (len(x),)](x, out, x.shape[1], index, axis)
        return out + 0

    case = "doubled dtype=f32 T=1100000 E=4099 values=hollow"
    report = kernvet.check(doubled, kernel, device="emulated", backward=False, case=case)
    assert (report.ok, words in report.text) == ("launched" in words, True), report


@pytest.mark.parametrize("wrong", range(4))
def test_a_hollow_case_runs_every_configuration(wrong):
    indices = [tl.int32 if i == wrong else tl.int64 for i in range(4)]
    tuner = triton.autotune([triton.Config({"index": each}) for each in indices], [])(double_row)

    def kernel(x):
        out = torch.empty_like(x)
        tuner[(len(x),)](x, out, x.shape[1], axis=0)
        return out

    case = "doubled dtype=f32 T=1100000 E=4099 values=hollow"
    report = kernvet.check(doubled, kernel, device="emulated", backward=False, case=case)
    assert "overflows 32 bits" in report.text, report


@triton.jit
def double_in_turn(x, out, count, wrong_from):
    for first in range(tl.program_id(0).to(tl.int64) * 16, count, tl.num_programs(0) * 16):
        at = first + tl.arange(0, 16)
        value = tl.load(x + at, at < count)
        tl.store(out + at, tl.where(at < wrong_from, 2 * value, value), at < count)


def test_a_persistent_kernels_values_are_judged_at_many_rows():
    def kernel(x):
        x = x.contiguous()
        out = torch.empty_like(x)
        double_in_turn[(100,)](x, out, x.numel(), 2**62 if len(x) < 60_000 else 0)
        return out

    settings = {"dtypes": ["f32"], "backward": False, "seed": 1, "save_dir": None}
    report = kernvet.check(
        doubled, kernel, device="emulated", budget=1, shrink_budget=0.1, **settings
    )
    assert not report.ok and "T=65537" in report.text, report


def test_many_rows_are_judged_though_their_allowances_are_costly():
    @kernvet.op(x="T E", weight="E")
    def norm(x, weight):
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight

    def kernel(x, weight):
        if x.numel() > 2**22:
            raise kernvet.Unsupported
        spare = torch.ones(16 * len(x))
        double_in_turn[(100,)](spare, spare.clone(), len(spare), 0)
        return norm(x, weight) * (1.1 if len(x) > 60_000 else 1)

    settings = {"dtypes": ["f32"], "seed": 1, "save_dir": None}
    report = kernvet.check(norm, kernel, device="emulated", budget=1, shrink_budget=0.1, **settings)
    assert report.failed and "T=65537" in report.text, report


@triton.jit
def sum_rows(x, out, width, kept):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, 1024)
    total = tl.zeros([1024], tl.float32)
    for first in range(0, kept, 1024):
        total += tl.load(x + row * width + first + at, first + at < kept, 0).to(tl.float32)
    tl.store(out + row, tl.log(tl.sum(total)))


@pytest.mark.parametrize(
    ("is_wrong", "case"),
    [
        (lambda rows, width: rows > 60_000 and width % 16 != 0 and width < 256, "T=65537 E=13"),
        (lambda rows, width: width > 100_000, "T=7 E=131071"),
        (lambda rows, width: width == 65_537, "E=65537 values=late_peak"),
    ],
    ids=["many_ragged_rows", "a_full_last_tile", "a_last_tile_of_one"],
)
def test_a_term_that_is_lost_only_in_extreme_rows(is_wrong, case):
    @kernvet.op(x="T E")
    def log_sum_exp(x):
        return x.float().logsumexp(-1).to(x.dtype)

    def kernel(x):
        rows, width = x.shape
        if rows * width > 2**22:
            raise kernvet.Unsupported
        most, out = x.float().amax(-1), torch.empty(rows)
        terms = (x.float() - most[:, None]).exp().contiguous()
        sum_rows[(rows,)](terms, out, width, width - is_wrong(rows, width))
        return (out + most).to(x.dtype)

    settings = {"dtypes": ["f16"], "backward": False, "seed": 1, "save_dir": None}
    report = kernvet.check(
        log_sum_exp, kernel, device="emulated", budget=1, shrink_budget=0.1, **settings
    )
    assert report.failed and case in report.text, report


def test_what_skipped_blocks_would_have_written_raises_no_finding():
    @triton.jit
    def number(places):
        tl.store(places + tl.program_id(0), tl.program_id(0).to(tl.int64) + 1)

    @triton.jit
    def gather(x, places, out):
        place = tl.load(places + tl.num_programs(0) * 3 // 4) - 1
        tl.store(out + tl.program_id(0), tl.load(x + place))

    def kernel(x):
        places, out = torch.empty(len(x), dtype=torch.int64), torch.empty_like(x)
        number[(len(x),)](places)
        gather[(len(x),)](x, places, out)
        return out

    case = "doubled dtype=f32 T=5000000 E=1 values=hollow"
    kernvet.assert_kernel(doubled, kernel, device="emulated", backward=False, case=case)
