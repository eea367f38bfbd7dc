"""One wrong kernel of each kind that only some values or sizes expose, beside its sound twin."""

import math

import pytest
import torch

import kernvet

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")


def assert_caught(op, kernel_for, small=True, **settings):
    """`kernel_for(True)` is sound, and must pass the case on which `kernel_for(False)` fails."""
    settings = {"dtypes": ["f32"], "backward": False, "save_dir": None} | settings
    report = kernvet.check(
        op, kernel_for(False), seed=1, shrink_budget=0.01, small=small, **settings
    )
    assert report.failed and report.findings[0].kind in ("value", "non_finite"), report
    kernvet.assert_kernel(op, kernel_for(True), case=report.case, **settings)
    return report


def test_zero_rows():
    @kernvet.op(x="T E")
    def by_largest(x):
        return x / x.abs().amax(0).clamp(min=1e-30)

    assert_caught(by_largest, lambda sound: by_largest if sound else lambda x: x / x.abs().amax(0))


def test_no_gradient_is_asked_for_where_a_step_has_none():
    op = kernvet.op(x="T E")(lambda x: F.normalize(x))
    report = kernvet.check(
        op,
        lambda x: x / (x * x).sum(1, keepdim=True).sqrt().clamp(min=1e-12),
        case="lambda T=8 E=8 values=zero_rows backward=true",
    )
    assert (report.failed, report.skipped) == (0, 1) and "no derivative" in report.text


def test_tiny_rows():
    def norm(sound):
        return lambda x: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-14 * sound + 1e-36)

    assert_caught(kernvet.op(x="T 64")(norm(True)), norm)


@pytest.mark.parametrize(("least", "most"), [(0, math.inf), (-5e4, math.inf), (-math.inf, 0)])
def test_rows_far_from_zero(least, most):
    def kernel_for(sound):
        def kernel(x):
            top = x.amax(1, keepdim=True)
            top = top if sound else top.clamp(least, most)
            return (x - top).exp().sum(1).log() + top[:, 0]

        return kernel

    op = kernvet.op(x="B C L")(lambda x: x.logsumexp(1))
    assert_caught(op, kernel_for, fixed={"values": ["normal", "far_below", "far_above"]})


def test_a_far_mean():
    def kernel_for(sound):
        return lambda x: x.var(0, correction=0) if sound else (x * x).mean(0) - x.mean(0) ** 2

    assert_caught(kernvet.op(x="T E")(kernel_for(True)), kernel_for, sizes={"T": range(64, 2000)})


def variance_in_one_pass(x):
    return ((x * x).mean(-1) - x.mean(-1) ** 2).clamp(min=0)


def serial_mean(x):
    return torch.from_numpy(x.numpy().cumsum(-1)[:, -1:]) / x.shape[-1]


def test_a_variance_that_cancels_only_in_wide_rows():
    op = kernvet.op(x="2 E")(lambda x: x.var(-1, correction=0))

    def kernel_for(sound):
        return lambda x: op(x) if sound or x.shape[1] <= 8192 else variance_in_one_pass(x)

    assert "values=far_mean" in assert_caught(op, kernel_for, small=False).case


@pytest.mark.parametrize("width", [9000, 20000, 40000])
def test_a_norm_of_wide_rows_may_sum_serially_but_not_in_one_pass(width):
    def one_pass(x):
        return (x - x.mean(-1, True)) * (variance_in_one_pass(x)[:, None] + 1e-5).rsqrt()

    def two_passes(x):
        centred = x - serial_mean(x)
        return centred * (serial_mean(centred * centred) + 1e-5).rsqrt()

    op = kernvet.op(x="T E")(lambda x: F.layer_norm(x, x.shape[-1:]))
    case = f"lambda T=5 E={width} values=far_mean data=1"
    assert kernvet.check(op, one_pass, case=case, save_dir=None, shrink_budget=0.01).failed
    report = kernvet.check(op, two_passes, case=case, save_dir=None)
    assert (report.failed, report.skipped) == (0, 0), report


def test_a_first_tile_that_is_all_masked():
    @kernvet.op(scores="T L", bias="T L")
    def weights(scores, bias):
        return (scores + bias).softmax(-1)

    def kernel_for(sound):
        def kernel(scores, bias):
            first = bias[:, :256].amax(-1, keepdim=True)
            return weights(scores, bias) + (0 if sound else first - first)

        return kernel

    assert "values=masked" in assert_caught(weights, kernel_for).case


def test_minus_infinity_is_left_out_where_the_reference_needs_numbers():
    op, seen = kernvet.op(x="T E")(lambda x: x * x.sum()), []

    def kernel(x):
        seen.append(bool(x.isfinite().all()))
        return op(x)

    report = kernvet.check(op, kernel, cases=60, small=True, dtypes=["f32"], backward=False, seed=1)
    assert report.ok and report.skipped == 0 and all(seen)


@pytest.mark.parametrize("end", [0, 1])
def test_each_end_of_a_range(end):
    @kernvet.op(p=kernvet.Input("N", between=(0, 1)))
    def entropy(p):
        return torch.xlogy((p - end).abs(), (p - end).abs())

    assert_caught(
        entropy,
        lambda sound: entropy if sound else lambda p: (p - end).abs() * (p - end).abs().log(),
    )


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x, y: (x * y).clamp(max=1e12), lambda x, y: x * y),
        (lambda x, y: torch.where(x >= 6, y, x), lambda x, y: torch.where(x > 6, y, x)),
    ],
    ids=["far_down_the_function", "at_the_threshold_itself"],
)
def test_thresholds(right, wrong):
    op = kernvet.op(x="N", y="N")(right)
    assert "values=threshold" in assert_caught(op, lambda sound: right if sound else wrong).case


def test_three_aligned_axes():
    def kernel_for(sound):
        def kernel(a, b):
            is_fast = not sound and all(size % 256 == 0 for size in (*a.shape, b.shape[1]))
            return (a.half().float() if is_fast else a) @ b

        return kernel

    assert_caught(kernvet.op(a="M K", b="K N")(kernel_for(True)), kernel_for)


def test_one_element_of_a_large_tensor():
    place = 2**24 + 5

    def kernel_for(sound):
        def kernel(x):
            out = (x * 3).contiguous()
            out.view(-1)[place : place + 1] *= 1 if sound else 1.001
            return out

        return kernel

    assert_caught(kernvet.op(x="T E")(lambda x: x * 3), kernel_for, small=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.norm().clamp(min=100),
        lambda x: x + torch.arange(len(x))[:, None] // 64,
    ],
    ids=["by_their_values", "by_their_places"],
)
def test_rows_that_depend_on_each_other_only_in_a_large_case_are_not_sampled(function):
    op = kernvet.op(x="T 64")(function)
    report = kernvet.assert_kernel(op, function, case="lambda T=4000 sample=true")
    assert "sampled" not in report.text


def test_edge_values_in_a_path_for_wide_rows():
    op = kernvet.op(x="T E")(lambda x: x.softmax(-1))

    def kernel_for(sound):
        return lambda x: op(x) if sound or x.shape[1] < 50000 else F.normalize(x.exp(), 1)

    assert_caught(op, kernel_for, small=False)


def test_a_sum_that_leaves_out_its_end():
    def kernel_for(sound):
        return lambda x: x[: None if sound else 2**16].abs().amax()

    assert_caught(kernvet.op(x="N")(kernel_for(True)), kernel_for, small=False)


def test_a_sampled_case_does_not_hide_a_weights_gradient():
    op = kernvet.op(x="T E", w="E")(lambda x, w: x * w)

    def kernel(x, w):
        return torch.cat([x[:-1] * w, x[-1:] * w.detach()])

    case = "lambda T=1000 E=100 backward=true sample=true"
    assert kernvet.check(op, kernel, case=case, save_dir=None, shrink_budget=0.01).failed
    assert "sampled" in kernvet.assert_kernel(op, op, case=case).text


def with_gradient_changed(x, change):
    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(lambda gradient: change(gradient.contiguous().clone()))
    return x


def test_a_gradient_that_stops_at_a_large_index():
    def stopped(gradient):
        gradient[2**24 :] = 0
        return gradient

    def kernel_for(sound):
        return lambda x: (x if sound else with_gradient_changed(x, stopped)) * 3

    assert_caught(kernvet.op(x="N")(lambda x: x * 3), kernel_for, small=False, backward=True)


SPARSE = "lambda T=4000 E=100 backward=true sample=true sparse_upstream=true data=1"


def test_a_sparse_upstream_gradient_shows_faults_in_a_sum_and_in_rows_that_have_none():
    op = kernvet.op(x="T E", w="E")(lambda x, w: x * w)

    def without_last_row(x, w):
        return torch.cat([x[:-1] * w, x[-1:] * w.detach()])

    def with_stray_value(x, w):
        def change(gradient):
            gradient[(gradient == 0).all(1).nonzero()[1000], 7] = 1e-3
            return gradient

        return with_gradient_changed(x, change) * w

    for kernel, output in [(without_last_row, "d_w"), (with_stray_value, "d_x")]:
        report = kernvet.check(op, kernel, case=SPARSE, save_dir=None, shrink_budget=0.01)
        assert report.failed and f"worst is {output}[" in report.text
    assert "sampled" in kernvet.assert_kernel(op, op, case=SPARSE).text


def test_a_sampled_case_that_overflows_is_skipped():
    op = kernvet.op(x="T 4")(lambda x: (4 * x).exp())
    report = kernvet.check(op, op, case="lambda dtype=f16 T=100000 sample=true data=1")
    assert (report.failed, report.skipped) == (0, 1) and "overflows f16" in report.text


@pytest.mark.parametrize("product", [torch.cumprod, torch.prod])
def test_a_product_that_underflows_float64_and_grows_back_judges_nothing(product):
    def factors(x, steps):
        sizes = torch.tensor([2.0**-100] * steps + [2.0**100] * steps)
        return (1 + x.tanh() / 4) * sizes[:, None]

    def report_for(steps):
        op = kernvet.op(x="64")(lambda x: product(factors(x, steps), 0))
        return kernvet.check(op, op, case="lambda dtype=f32 data=1")

    assert report_for(1).passed == 1
    assert report_for(12).passed == 0 and "underflows float64" in report_for(12).text


@pytest.mark.parametrize(
    ("shape", "x", "product"),
    [
        ("E", torch.ones(3), lambda x: (x > 0).cumprod(-1, dtype=torch.float32)),
        ("E", torch.full((20,), 3.0), lambda x: x.int().prod(dtype=torch.float32)),
        ("T E", torch.ones(3, 0), lambda x: x.prod(0)),
        ("", torch.tensor(-2.0), lambda x: x.cumprod(-1)),
    ],
)
def test_products_of_integers_and_of_few_factors_are_judged(shape, x, product):
    op = kernvet.op(x=shape)(product)
    kernvet.assert_close(op, {"x": x}, product(x))
    if x.numel():
        with pytest.raises(AssertionError, match="wrong"):
            kernvet.assert_close(op, {"x": x}, product(x) * 1.01)


def test_edge_values_beside_an_input_that_must_be_positive():
    @kernvet.op(x="T E", variance="E")
    def weights(x, variance):
        return (x - variance.log()).softmax(-1)

    def kernel_for(sound):
        return weights if sound else lambda x, variance: F.normalize(x.exp() / variance, 1)

    assert "values=far_" in assert_caught(weights, kernel_for).case


def test_a_loop_gets_over_1024_steps():
    @kernvet.op(x="T E", keep=kernvet.Input("T E", between=(0.5, 1)))
    def running(x, keep):
        state, states = torch.zeros_like(x[0]), []
        for t in range(len(x)):
            state = keep[t] * state + x[t]
            states.append(state)
        return torch.stack(states)

    def kernel_for(sound):
        size = 10**6 if sound else 1024
        return lambda x, keep: torch.cat(list(map(running, x.split(size), keep.split(size))))

    assert_caught(running, kernel_for, small=False, sizes={"E": 2}, fixed={"values": "normal"})


@pytest.mark.parametrize("shape", ["64 64", "4096"])
def test_an_output_that_is_truncated(shape):
    op = kernvet.op(x=shape, y=shape)(lambda x, y: x * y * x * y)

    def kernel_for(sound):
        def kernel(x, y):
            exact = op(x.float(), y.float()).contiguous()
            return (exact if sound else (exact.view(torch.int32) & -65536).view(exact.dtype)).to(x)

        return kernel

    report = assert_caught(op, kernel_for, dtypes=["bf16"], fixed={"values": "normal"})
    assert "bias" in report.text


def test_errors_that_all_elements_share_are_no_bias():
    op = kernvet.op(x="64 64")(lambda x: x * x.square().mean().rsqrt() * 0.3)
    kernvet.assert_kernel(op, op, dtypes=["bf16"], backward=False, cases=40, seed=1)


def test_weights_that_are_packed_once():
    op = kernvet.op(x="T 4")(torch.nn.Linear(4, 3, bias=False))

    def kernel_for(sound):
        packed = {}
        return lambda x, weight: x @ (weight if sound else packed.setdefault(0, weight.clone())).T

    assert_caught(op, kernel_for)
