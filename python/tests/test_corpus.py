"""A share of the corpus. `python -m corpus` runs all of it."""

import pytest
from corpus import ENTRIES

import kernvet

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# One program of each family.
SHARE = [
    "add_rms_norm",
    "linear_cross_entropy",
    "quantize_rows",
    "avg_pool",
    "cumsum",
    "top2_router",
    "adamw",
]


@pytest.mark.parametrize("name", ENTRIES)
def test_another_algorithm_passes(name):
    _, other = ENTRIES[name].sound.values()
    kernvet.assert_kernel(ENTRIES[name].op, other, cases=6, small=True, seed=1)


@pytest.mark.parametrize("name", SHARE)
def test_a_default_check_catches_both_faults(name):
    for fault in ENTRIES[name].faults.values():
        report = kernvet.check(ENTRIES[name].op, fault, seed=1, shrink_budget=0.01, save_dir=None)
        assert report.failed and report.findings[0].kind == "value", report


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("top2_router", "dtype=f32 T=3 X=26 backward=true values=outliers data=468824"),
        ("linear_recurrence", "dtype=f32 L=256 E=512 backward=true data=28029"),
        ("bias_relu", "E=36 values_in=x values=zero_rows"),
        (
            "attention",
            "dtype=f16 H=7 Sq=5 D=5 Sk=1467 backward=true form=divided_last "
            "values_in=k values=ramps data=706054",
        ),
        ("moe", "dtype=f32 T=1343 E=7 F=6 values_in=x values=tiny_rows data=394739"),
        ("linear_recurrence", "dtype=f32 L=7 E=512 backward=true values=small"),
    ],
)
def test_another_algorithm_need_not_share_a_lucky_cancellation(name, case):
    _, other = ENTRIES[name].sound.values()
    kernvet.assert_kernel(ENTRIES[name].op, other, case=f"{name} {case}")


@pytest.mark.parametrize("form", ["softmax", "sdpa", "by_hand", "divided_last"])
def test_flash_attention_may_read_its_rounded_output(form):
    case = f"attention dtype=f16 H=8 Sq=13 D=9 Sk=160 backward=true values=uniform form={form}"
    kernvet.assert_kernel(ENTRIES["attention"].op, ENTRIES["attention"].sound["flash"], case=case)
