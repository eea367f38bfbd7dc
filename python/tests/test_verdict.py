"""A pass says what it covers, and what it cannot cover does not pass."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import kernvet
from kernvet._kernel.backend import PythonKernel

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")


def normalize(x, gamma, eps=1e-6):
    return F.rms_norm(x.float(), gamma.shape, gamma.float(), eps).to(x.dtype)


def activate(gate, up):
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


def test_a_pass_names_outputs_types_sizes_and_unused_parameters():
    def kernel(x, gamma, out=None, block=128):
        return normalize(x, gamma)

    report = kernvet.check("rmsnorm", kernel, seed=1, cases=250)
    assert report.ok, report
    assert report.judged == ("out", "d_x", "d_gamma") and report.unused == ("out", "block")
    assert "judged: out, d_x, d_gamma; in f32, f16, bf16" in report.text
    assert "never returned, so not judged: rstd" in report.text
    assert "largest: B=" in report.text and "% of the output elements" in report.text


def test_the_json_says_the_same(command):
    assert command("check", "swiglu", "--cases", 260, "--seed", 1, "--json", "r.json")[0] == 0
    result = json.loads(Path("r.json").read_text())["ops"][0]
    assert result["judged"] == ["out", "d_gate", "d_up"] and result["unused"] == []
    assert result["types"] == ["f32", "f16", "bf16"] and result["largest"]["F"] > 65536
    assert 0 < result["sampled_elements"] < result["sampled_from"]


def test_a_fault_at_one_real_width_fails_unless_small_is_asked_for():
    def kernel(x, gamma):
        return normalize(x, gamma) * (x.shape[-1] != 4096 or x.numel() < 2**20)

    settings = {"seed": 1, "backward": False, "dtypes": ["bf16"]}
    assert "E=4096" in kernvet.check("rmsnorm", kernel, **settings).case
    assert kernvet.check("rmsnorm", kernel, small=True, **settings).ok


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e4])
def test_one_wild_element_is_found_outside_the_sample(value):
    def kernel(gate, up):
        out = activate(gate, up)
        out[777, 3333] = value
        return out

    report = kernvet.check("swiglu", kernel, case="swiglu T=1024 F=4096 sample=true values=bulk")
    assert report.failed and "out[777,3333]" in report.text


def test_usual_names_are_passed():
    def attend(query, key, value, attn_mask=None, is_causal=False, sm_scale=None, enable_gqa=False):
        assert attn_mask is None or not is_causal
        seen.add((is_causal, None if attn_mask is None else attn_mask.dtype))
        if key.numel() == 0 or query.numel() == 0:
            raise kernvet.Unsupported("empty")
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(
                query, key, value, attn_mask, 0, is_causal, scale=sm_scale, enable_gqa=enable_gqa
            )

    seen = set()
    report = kernvet.check("attention", attend, seed=1, cases=100, small=True, dtypes=["f32"])
    assert report.ok and report.unused == (), report
    assert seen == {(True, None), (False, None), (False, torch.bool), (False, torch.float32)}
    assert kernvet.check("attention", attend, case="attention Sq=2 Sk=5 causal=true").ok


@pytest.mark.parametrize(
    ("name", "default", "drawn"),
    [
        ("is_causal", False, "causal=true"),
        ("attn_mask", None, "(mask|bias)="),
        ("softmax_scale", None, "scale="),
        ("window_size", (-1, -1), "window="),
    ],
)
def test_an_ignored_usual_name_fails(name, default, drawn):
    names = {"F": F}
    body = "F.scaled_dot_product_attention(q, k, v, enable_gqa=True)"
    kernel = eval(f"lambda q, k, v, {name}={default}: {body}", names)
    report = kernvet.check("attention", kernel, seed=1, backward=False, dtypes=["f32"])
    assert re.search(drawn, report.case), report


def test_weight_is_gamma_only_where_rmsnorm_is_named(command):
    Path("k.py").write_text(
        "import kernvet\n@kernvet.declare(arrays='numpy')\ndef f(x, weight): return x @ weight.T"
    )
    status, output = command("check", "--backend", "k.py:f", "--cases", 5, "--dtype", "f32")
    assert status == 0 and "linear" in output and "rmsnorm" not in output
    assert kernvet.check("rmsnorm", lambda x, weight: normalize(x, weight), cases=20).ok


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x, gamma: 0, ["rmsnorm"]),
        (lambda x, weight, out: 0, ["linear"]),
        (lambda x, weight, eps: 0, ["rmsnorm"]),
        (lambda x, weight, residual: 0, ["rmsnorm"]),
        (lambda x, weight, bias, eps: 0, ["layernorm"]),
        (lambda x, weight, offsets: 0, ["grouped_matmul"]),
        (lambda input, target: 0, ["cross_entropy"]),
        (lambda q, k, v, **more: 0, ["attention"]),
        (lambda x: 0, ["rope", "quantize"]),
    ],
)
def test_with_no_op_named_those_that_fit_best_are_checked(function, ops):
    kernel = PythonKernel(function)
    fitting = [op for op in kernel.ops if kernel.misfit(op) is None]
    support = json.loads(kernel.declaration(fitting))["support"]
    assert [op for op in fitting if not support[op]["only_when_named"]] == ops


def test_naming_d_out_owes_a_gradient():
    def kernel(x, gamma, d_out):
        return {"out": normalize(x, gamma), "d_x": None}

    report = kernvet.check("rmsnorm", kernel, seed=1)
    assert report.failed and "returned no gradient" in report.text
    assert kernvet.check("rmsnorm", kernel, seed=1, cases=20, backward=False).ok


def test_an_output_for_some_sizes_only_fails_and_replays():
    def kernel(x, gamma):
        rstd = (x.float().square().mean(-1) + 1e-6).rsqrt()
        return {"out": normalize(x, gamma), "rstd": rstd if x.shape[-1] < 64 else None}

    report = kernvet.check("rmsnorm", kernel, seed=1)
    assert "rstd is returned in some cases and not in others" in report.text
    assert "E=64" in report.case and "keeps state" not in report.text
    assert kernvet.check("rmsnorm", kernel, case=report.case).failed


def picky(takes):
    def kernel(gate, up):
        if not takes(gate.shape[-1]):
            raise kernvet.Unsupported("not this width")
        return activate(gate, up)

    return kernel


def test_skipped_cases_are_drawn_again():
    report = kernvet.check("swiglu", picky(lambda width: width % 2), seed=1, cases=100)
    assert report.ok and report.passed == 100 and 20 < report.skipped < 80


def test_under_a_tenth_is_not_checked():
    report = kernvet.check("swiglu", picky(lambda width: width == 127), seed=1, cases=400)
    assert 0 < report.passed < 40 and not report.ok and not report.failed
    assert "NOT CHECKED" in report.text and "under a tenth" in report.text


def test_another_type_is_noted():
    report = kernvet.check(
        "swiglu", lambda gate, up: activate(gate, up).float(), cases=5, dtypes=["bf16"]
    )
    assert report.ok and "out came back as float32 where the op gives bfloat16" in report.text


def test_a_budget_leaves_out_what_would_overrun():
    def slow(gate, up):
        time.sleep(gate.numel() * 4e-6)  # 20 s at the real sizes
        assert gate.numel() < 2**20
        return activate(gate, up)

    report = kernvet.check("swiglu", slow, seed=1, budget=3, backward=False)
    assert report.ok and "would have overrun the budget" in report.text, report


def test_a_case_that_cannot_fit_is_refused_by_name_and_the_run_goes_on(command):
    sizes = "--option", "T=400000", "--option", "F=3", "--option", "F=4000000"
    status, output = command("check", "swiglu", *sizes, "--cases", 3, "--seed", 1)
    assert status == 0 and "refused swiglu dtype=" in output and "it needs about" in output
    status, output = command("check", "--case", "attention Sq=3000000 Sk=3000000 D=8")
    assert status == 3 and "hours" in output


def test_assert_close_on_missing_gradients_nan_and_zeros():
    x, gamma = torch.randn(8, 64), torch.randn(64)
    outputs = {"out": normalize(x, gamma), "d_x": None}
    kernvet.assert_close("rmsnorm", {"x": x, "gamma": gamma}, outputs)
    with pytest.raises(AssertionError, match="d_x is None"):
        kernvet.assert_close("rmsnorm", {"x": x, "gamma": gamma, "d_out": x}, outputs)
    with pytest.raises(AssertionError, match="nothing to judge"):
        kernvet.assert_close("rmsnorm", {"x": x * torch.nan, "gamma": gamma}, x * torch.nan)
    for blank in (x * 0, x[:0]):
        with pytest.warns(UserWarning, match="all zeros, or empty"):
            kernvet.assert_close("rmsnorm", {"x": blank, "gamma": gamma}, blank)


def test_stored_cases_are_sampled_only_when_asked(command):
    gate, up = torch.randn(2, 4099, 6000).bfloat16()
    out = activate(gate, up)
    kernvet.save_case("big.safetensors", "swiglu", {"gate": gate, "up": up, "out": out})
    status, output = command("verify", "big.safetensors", "--sample")
    assert status == 0 and "on a sample of" in output
    out[2001, 3001] += 0.25
    with pytest.raises(AssertionError, match=r"out\[2001,3001\]"):
        kernvet.assert_close("swiglu", {"gate": gate, "up": up}, out)


def test_a_layer_without_stages_is_weak_where_a_missing_rope_would_pass():
    torch.manual_seed(1)
    shapes = {"wq": (32, 32), "wk": (32, 32), "wv": (32, 32), "wo": (32, 32), "w2": (32, 16)}
    angles = torch.rand(9, 8) * 6
    fixed = {
        "input": torch.randn(9, 32).bfloat16(),
        "rope_cos": angles.cos(),
        "rope_sin": angles.sin(),
    }
    fixed |= dict.fromkeys(["ln1_gamma", "ln2_gamma"], torch.ones(32).bfloat16())

    def judge(gain, **changes):
        inputs = fixed | {
            name: (torch.randn(shape) * gain).bfloat16()
            for name, shape in (shapes | {"w1": (32, 32)}).items()
        }
        out = kernvet.reference.layer(**(inputs | changes), num_heads=2)["out"]
        kernvet.assert_close("layer", inputs, torch.tensor(out).bfloat16(), num_heads=2)

    judge(0.2)
    with pytest.raises(AssertionError, match="layer is wrong"):
        judge(0.2, rope_cos=None, rope_sin=None)
    # As the weights shrink, a layer without RoPE goes from wrong to weak, and never passes.
    complaints = []
    for gain in (0.04, 0.03, 0.025, 0.02, 0.015, 0.01):
        with pytest.raises(AssertionError) as complaint:
            judge(gain, rope_cos=None, rope_sin=None)
        complaints.append(str(complaint.value))
    assert re.search(r"without RoPE would pass.*store the stages", "\n".join(complaints))


@pytest.mark.parametrize("wrong_with_autograd", [False, True])
def test_both_the_path_for_inference_and_that_for_training_are_checked(wrong_with_autograd):
    def kernel(gate, up):
        gain = 2 if torch.is_grad_enabled() == wrong_with_autograd else 1
        return (F.silu(gate.float()) * up.float() * gain).to(gate.dtype)

    report = kernvet.check("swiglu", kernel, seed=1, cases=20)
    has_autograd = "backward=true" in report.case or "requires_grad=none" in report.case
    assert report.failed == 1 and has_autograd == wrong_with_autograd


def test_a_path_for_autograd_with_nothing_to_differentiate_is_checked():
    def kernel(gate, up):
        gain = 2 if torch.is_grad_enabled() and not (gate.requires_grad or up.requires_grad) else 1
        return (F.silu(gate.float()) * up.float() * gain).to(gate.dtype)

    report = kernvet.check("swiglu", kernel, seed=1, small=True)
    assert report.failed == 1 and "requires_grad=none" in report.case


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_path_for_a_frozen_weight_is_checked(is_wrong):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x @ weight.T

        @staticmethod
        def backward(ctx, d_out):
            x, weight = ctx.saved_tensors
            if not ctx.needs_input_grad[1]:
                return d_out @ weight * (2 if is_wrong else 1), None
            return d_out @ weight, d_out.flatten(0, -2).T @ x.flatten(0, -2)

    def kernel(x, weight):
        return Product.apply(x.double(), weight.double()).to(x.dtype)

    report = kernvet.check("linear", kernel, seed=1, cases=200, small=True)
    assert report.ok != is_wrong
    if is_wrong:
        assert "requires_grad=" in report.case and "without requires_grad" in report.text
        assert not kernvet.check("linear", kernel, case=report.case).ok


@pytest.mark.parametrize(
    "state", ["on x", "on weight", "on x weight", "on x bias", "on weight bias", "off weight bias"]
)
def test_each_state_of_autograd_is_checked(state):
    def kernel(x, weight, bias):
        given = {"x": x, "weight": weight, "bias": bias}
        names = [name for name, each in given.items() if each.requires_grad]
        is_wrong = state.split() == ["on" if torch.is_grad_enabled() else "off", *names]
        return (F.linear(x.double(), weight.double(), bias.double()) + is_wrong).to(x.dtype)

    report = kernvet.check("linear", kernel, requires=["bias"], seed=1, small=True, shrink_budget=1)
    assert report.failed == 1 and f"requires_grad={'+'.join(state.split()[1:])}" in report.case


def test_a_compiled_kernel_stays_compiled_past_the_limit_on_recompiling():
    def kernel(gate, up):
        gain = 1 if torch.compiler.is_compiling() else 2
        return (F.silu(gate.float()) * up.float() * gain).to(gate.dtype)

    limit = torch._dynamo.config.cache_size_limit
    compiled = torch.compile(kernel, backend="eager", dynamic=False)
    assert kernvet.check("swiglu", compiled, seed=1, small=True, cases=3 * limit).ok
    assert torch._dynamo.config.cache_size_limit == limit


def test_an_overflow_is_not_blamed_on_a_mistake_that_would_overflow_too():
    codes = torch.ones(4, 32).to(torch.float8_e4m3fn)
    scales = {"a_scale": torch.full((1, 1), 2.0**-120), "b_scale": torch.full((1, 1), 2.0**120)}
    inputs, out = {"a": codes, "b": codes, **scales}, torch.full((4, 4), torch.inf)
    with pytest.raises(AssertionError, match="no known mistake"):
        kernvet.assert_close("scaled_matmul", inputs, {"out": out})


def test_an_fp8_upstream_gradient_does_not_go_through_autograd():
    report = kernvet.check("linear", kernvet.torch.linear, seed=1, small=True, cases=40)
    assert report.ok and report.skipped > 0


def test_an_output_that_depends_only_on_frozen_inputs_needs_no_gradient():
    @kernvet.op(x="T E", y="T E")
    def apart(x, y):
        return x * 2, y * y

    for needed in ("x", "y"):
        case = f"apart T=3 E=5 backward=true requires_grad={needed}"
        assert kernvet.check(apart, lambda x, y: (x + x, y.square()), case=case).ok
    with pytest.raises(ValueError, match=r"joined by \+: x, y"):
        kernvet.check(apart, lambda x, y: (x + x, y * y), case="apart requires_grad=z")


def test_a_module_is_given_only_what_its_forward_takes():
    class Gated(torch.nn.Module):
        def forward(self, gate, up):
            return (F.silu(gate.float()) * up.float()).to(gate.dtype)

    assert kernvet.check("swiglu", Gated(), seed=1, cases=20).ok


def test_a_missing_package_is_no_fault_and_no_pass():
    def kernel(gate, up):
        if gate.dtype == torch.bfloat16:
            import a_missing_package  # noqa: F401
        return (F.silu(gate.float()) * up.float()).to(gate.dtype)

    report = kernvet.check("swiglu", kernel, seed=1, cases=20)
    assert (report.ok, report.failed) == (False, 0)
    assert "NOT CHECKED" in report.text and "a_missing_package" in report.text


def test_a_wrapped_error_shows_its_first_cause_before_the_traceback():
    def kernel(gate, up):
        raise RuntimeError("at 12:4") from ValueError("the range must be a power of 2")

    text = kernvet.check("swiglu", kernel, seed=1, cases=1).text
    assert re.search(r"RuntimeError: at 12:4\s+caused by ValueError: the range must be", text)


def test_the_callers_modes_and_threads_do_not_matter():
    with torch.inference_mode():
        assert kernvet.check("rmsnorm", normalize, seed=1, cases=20).ok

    def dropping(q, k, v, dropout_p):
        time.sleep(0.001)  # lets the other thread in
        return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout_p, enable_gqa=True)

    def run(seed):
        case = f"attention Sq=9 Sk=40 D=4 Dv=2 dropout_p=0.5 backward=true seed={seed}"
        return kernvet.check("attention", dropping, case="; ".join([case] * 5))

    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(run, [1, 2]))


@pytest.mark.parametrize(
    ("error", "shown"), [(OSError("bad \udc80"), r"bad \udc80"), (SystemExit(0), "exit status 0")]
)
def test_odd_exceptions_are_findings(error, shown):
    def kernel(gate, up):
        raise error

    report = kernvet.check("swiglu", kernel, cases=1, arrays="numpy")
    assert report.failed and shown in report.text


def test_verify_needs_at_most_three_times_the_file(python):
    x = np.random.default_rng(1).standard_normal((8192, 4096), np.float32)
    out = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + np.float32(1e-6))
    kernvet.save_case("c.safetensors", "rmsnorm", {"x": x, "gamma": np.ones(4096, "f"), "out": out})
    status, output = python(
        "-c",
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, '-m', 'kernvet', 'verify', 'c.safetensors'], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
    )
    assert status == 0 and int(output.split()[-1]) * 1024 < 3 * 2 * x.nbytes + 500e6


def test_huge_scales_show_a_kernel_that_folds_them_in_f32():
    def check(scaled):
        def kernel(a, b, a_scale, b_scale):
            with np.errstate(all="ignore"):
                return scaled(a.astype("f") @ b.astype("f").T, a_scale.item(), b_scale.item())

        case = "scaled_matmul dtype=f32 M=4 K=16 N=4 scales=huge"
        return kernvet.check("scaled_matmul", kernel, arrays="numpy", case=case)

    assert check(lambda sums, a, b: sums * a * b).ok
    assert not check(lambda sums, a, b: sums * np.float32(a * b)).ok
