"""`@kernvet.op`: what it accepts, what a check of it finds, and what it refuses."""

import re

import pytest
import torch

import kernvet

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")


def check(op, kernel, **settings):
    usual = {} if "case" in settings else {"cases": 12, "small": True, "shrink_budget": 0.3}
    return kernvet.check(op, kernel, **{"seed": 1, "save_dir": None, **usual, **settings})


@kernvet.op(x="T E", weight="E", eps=[1e-5, 0.5])
def norm(x, weight, eps):
    return x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps).to(x.dtype) * weight


def fused_norm(x, weight, eps):
    return norm(x.float(), weight.float(), eps).to(x.dtype)


def test_a_pass_lists_gradients_and_the_tightest_precision():
    report = check(norm, fused_norm)
    assert report.ok and report.judged == ("out", "d_x", "d_weight")
    assert "the tightest precision that passes is f32" in report.text
    assert "the tightest precision that passes is default" in check(norm, norm).text


def test_f32_allows_only_the_outputs_to_round():
    report = check(norm, norm, precision="f32", dtypes=["bf16"], shrink_budget=3)
    assert not report.ok and "default" in report.findings[0].passes_with


def test_a_failure_replays_and_its_file_opens_without_the_op(tmp_path):
    def ignores_eps(x, weight, eps):
        return fused_norm(x, weight, 1e-5)

    report = check(norm, ignores_eps, save_dir=tmp_path / "saved", shrink_budget=3)
    assert report.causes == ("eps ignored",)
    assert not check(norm, ignores_eps, case=report.case).ok
    assert check(norm, fused_norm, case=report.case).ok
    case = kernvet.load_case(next((tmp_path / "saved").iterdir()), arrays="torch")
    assert (case.op, case.options["eps"]) == ("norm", 0.5) and "weight" in case.inputs
    with pytest.raises(AssertionError, match="elements wrong"):
        kernvet.assert_close(norm, case.inputs, case.outputs, **case.options)


def test_strides_and_inputs_are_watched():
    def reads_as_dense(x, weight, eps):
        return fused_norm(x.as_strided(x.shape, (x.shape[1], 1)), weight, eps)

    def clears_its_input(x, weight, eps):
        out = fused_norm(x, weight, eps).clone()
        x.zero_()
        return out

    assert not check(norm, reads_as_dense, backward=False, cases=40).ok
    assert check(norm, clears_its_input, backward=False).findings[0].kind == "memory"


def test_a_kernel_with_other_names_is_called_by_position():
    assert check(norm, lambda hidden, gamma, epsilon: fused_norm(hidden, gamma, epsilon)).ok
    with pytest.raises(TypeError, match="needs 'hidden'"):
        check(norm, lambda weight, hidden, eps: hidden)


def test_an_op_may_have_a_built_in_ones_name():
    @kernvet.op(x="T")
    def rmsnorm(x):
        return x + 1

    assert check(rmsnorm, lambda x: x + 1).ok
    assert kernvet.reference.rmsnorm(torch.ones(1, 1), torch.ones(1))["out"] == pytest.approx(
        1, 1e-3
    )


def test_several_outputs_of_several_types():
    @kernvet.op(x="T E+1")
    def split(x):
        return {"x": x.exp2(), "sum": x.sum(-1), "place": x.argmax(-1), "positive": x > 0}

    report = check(split, split)
    assert report.ok and report.judged == ("x_out", "sum", "place", "positive", "d_x")
    missing = check(split, lambda x: {n: y for n, y in split(x).items() if n != "place"})
    assert missing.findings[0].kind == "missing_output"
    assert not check(split, lambda x: split(x) | {"positive": x > 0.1}).ok
    assert (
        "`sum` has no gradient"
        in check(split, lambda x: split(x) | {"sum": x.detach().sum(-1)}).text
    )


@pytest.mark.parametrize(
    ("function", "spoiled"),
    [
        (lambda x: x.argmax(-1), lambda y: y + 0.5),
        (lambda x: x.argmax(-1).int(), lambda y: y.long() + 2**32),
        (lambda x: x > 0, lambda y: y * 0.25),
    ],
)
def test_converting_a_discrete_output_hides_no_error(function, spoiled):
    op = kernvet.op(x="T E")(function)
    assert check(op, lambda x: function(x).double()).ok
    assert "which is no value of" in check(op, lambda x: spoiled(function(x))).text


def test_an_input_that_the_reference_changes_is_an_output():
    @kernvet.op(p="N", g="N")
    @torch.no_grad()
    def descend(p, g):
        p.sub_(g, alpha=0.125)

    def forgets(p, g):
        p.sub(g, alpha=0.125)

    assert check(descend, descend).judged == ("p_out",)
    assert check(descend, forgets).findings[0].kind == "value"


def test_inputs_keep_to_their_ranges_and_prepare_mends_them():
    seen = []

    @kernvet.op(
        table="V 2*E",
        ids=kernvet.Input("T", dtype="i32", below="V"),
        gain=kernvet.Input("", dtype="f32", between=(0.25, 0.3)),
        prepare=lambda ids: {"ids": ids.sort().values},
        sizes={"T": range(3, 100, 3)},
    )
    def lookup(table, ids, gain):
        return table[ids] * gain

    def kernel(table, ids, gain):
        seen.append((len(table), table.shape[1], ids.clone(), float(gain)))
        return lookup(table, ids, gain)

    assert check(lookup, kernel, backward=False).ok and len(seen) >= 12
    for rows, width, ids, gain in seen:
        assert (
            ids.dtype == torch.int32 and ids[0] >= 0 and ids[-1] < rows and (ids.diff() >= 0).all()
        )
        assert width % 2 == 0 and len(ids) % 3 == 0 and 0.25 <= gain <= 0.3


def test_a_modules_parameters_are_inputs():
    class Gated(torch.nn.Module):
        def __init__(self, E):
            super().__init__()
            self.project, self.gain = torch.nn.Linear(E, 3), torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            return self.project(x) * self.gain

    class IgnoresGain(Gated):
        def forward(self, x):
            return self.project(x)

    op = kernvet.op(x="T E")(Gated)
    assert check(op, Gated).judged == ("out", "d_x", "d_gain", "d_project_weight", "d_project_bias")
    assert not check(op, IgnoresGain, backward=False).ok
    module, x = Gated(5), torch.randn(4, 5)
    fixed = kernvet.op(x="T 5")(module)
    assert check(
        fixed,
        lambda x, gain, project_weight, project_bias: (
            F.linear(x, project_weight, project_bias) * gain
        ),
    ).ok
    kernvet.assert_close(fixed, {"x": x}, module(x))


def test_unfit_draws_are_drawn_again_and_counted():
    report = check(kernvet.op(x="T")(lambda x: x.log()), lambda x: x.log(), cases=20)
    assert report.ok and report.passed == 20
    assert re.search(r"skipped \d+: the float64 reference is not finite", report.text)
    squares = kernvet.op(x=kernvet.Input("T", between=(300, 400)))(lambda x: x * x / x)
    never = check(squares, squares, dtypes=["f16"])
    assert not never.ok and never.failed == 0 and "overflows f16 on the way" in never.text


def test_a_check_that_zeros_would_pass_is_no_pass():
    vanishing = kernvet.op(x="T")(lambda x: (x * 1.1 + 4096) - 4096)
    report = check(
        vanishing, torch.zeros_like, dtypes=["bf16"], fixed={"values": "normal"}, backward=False
    )
    assert not report.ok and report.failed == 0


@pytest.mark.parametrize(
    ("function", "x", "other_side", "wrong"),
    [
        (lambda x: x.argmax(), [1, 3, 3, 2.9], 2, 3),
        (lambda x: (x * 3).topk(2).indices, [1, 3, 3, 2.9], [2, 1], [1, 1]),
        (lambda x: x * 0.1 > 0.1, [1, 2], [True, True], [False, False]),
        (lambda x: (x * 0.1 * 10).floor(), [3, 4.5], [2.0, 4.0], [3.0, 3.0]),
        (lambda x: (x / 3 * 3).to(torch.float8_e4m3fn), [17, 17.5], [18, 18], [16, 16]),
    ],
)
def test_either_side_of_a_tie_passes_and_a_far_choice_fails(function, x, other_side, wrong):
    op, x = kernvet.op(x="N")(function), torch.tensor(x, dtype=torch.float32)
    dtype = function(x).dtype
    for sound in (function(x), torch.tensor(other_side).to(dtype)):
        kernvet.assert_close(op, {"x": x}, sound)
    with pytest.raises(AssertionError):
        kernvet.assert_close(op, {"x": x}, torch.tensor(wrong).to(dtype))


def test_relus_gradient_may_be_either_only_at_its_edge():
    op = kernvet.op(x="N")(lambda x: x.relu())
    inputs = {"x": torch.tensor([0, -1e-3, 1]), "d_out": torch.ones(3)}
    for at_edge in (0.0, 1.0):
        kernvet.assert_close(op, inputs, {"d_x": torch.tensor([at_edge, 0, 1])})
    with pytest.raises(AssertionError):
        kernvet.assert_close(op, inputs, {"d_x": torch.ones(3)})


def test_casts_do_not_lower_the_exact_answer():
    op = kernvet.op(x="N")(lambda x: (x + 1).bfloat16().float())
    x = torch.full([4], 2.0**-12)
    kernvet.assert_close(op, {"x": x}, x + 1, precision="f32")
    with pytest.raises(AssertionError, match=r"exact 1\.00024"):
        kernvet.assert_close(op, {"x": x}, torch.ones(4), precision="f32")


def test_an_op_with_no_rule_is_named():
    op = kernvet.op(x=kernvet.Input("N", between=(1, 5)))(lambda x: x.lgamma())
    assert "no rule for lgamma" in check(op, op, backward=False).text


def test_it_finds_pytorchs_16_bit_sums():
    @kernvet.op(x="T E", weight="E", bias="E")
    def layer_norm(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    x, bias = torch.randn(1000, 8).bfloat16(), torch.zeros(8).bfloat16().requires_grad_()
    layer_norm(x, bias.detach() + 1, bias).backward(torch.ones_like(x))
    assert bias.grad[0] != 1000, "this PyTorch sums in f32, so the fault is gone"
    report = check(layer_norm, layer_norm, cases=60)
    assert re.search(r"d_(bias|weight) \(b?f16\): \d+ of", report.text)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.no_such_method(), "AttributeError"),
        (lambda x: x[:, 1], r"IndexError(.|\n)*x\[:, 1\](.|\n)*sizes="),
        (lambda x: F.dropout(x, 0.1), "random numbers"),
        (lambda x: torch.tensor(x.detach().numpy()), "NumPy"),
        (lambda x: x.sum().item(), "expected a tensor"),
    ],
)
def test_an_error_of_the_reference_is_never_the_kernels(function, message):
    with pytest.raises(ValueError, match="failed, not the kernel(.|\n)*" + message):
        check(kernvet.op(x="T E")(function), lambda x: x[:, -1], sizes={"E": 1})


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"x": "T,E"}, "no axis"),
        ({"x": "T", "y": "T"}, "no parameter y"),
        ({"x": "T data"}, "data is taken"),
        ({"x": ("T", "E")}, "shape is one string"),
        ({"x": "T", "sizes": {"E": 1}}, "in no shape"),
        ({}, "needs the shape"),
    ],
)
def test_a_bad_declaration_says_why(declared, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kernvet.op(**declared)(lambda x: x)


def test_assert_close_refuses_inputs_that_do_not_fit():
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match=r"weight has shape \[4\], expected \[E\] with E=3"):
        kernvet.assert_close(norm, {"x": x, "weight": torch.ones(4)}, x)
    with pytest.raises(ValueError, match="weight is missing"):
        kernvet.assert_close(norm, {"x": x}, x)
    with pytest.raises(ValueError, match="out has shape"):
        kernvet.assert_close(norm, {"x": x, "weight": x[0]}, x.T)


def test_a_case_too_large_for_memory_is_refused_at_once():
    report = check(norm, norm, case="norm T=1000000 E=1000000")
    assert not report.ok and report.failed == 0 and "GB" in report.text


def test_a_reference_that_is_always_zero_checks_nothing():
    op = kernvet.op(x="T E")(lambda x: torch.tanh(x - x))
    report = kernvet.check(op, lambda x: 0 * x, cases=6, seed=1, save_dir=None)
    assert (report.ok, report.failed) == (False, 0)
    assert "NOT CHECKED" in report.text and "every exact output was zero" in report.text
