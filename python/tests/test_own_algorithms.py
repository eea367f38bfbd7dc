"""Sound kernels whose algorithm is not the reference's, and wrong formulas that look like them."""

import pytest
import torch

import kernvet

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")


def check(op, kernel, case, **settings):
    return kernvet.check(op, kernel, case=f"{op.__name__} {case}", save_dir=None, **settings)


@kernvet.op(q="T K", k="T K", v="T V", g=kernvet.Input("T K", between=(-1, 0)))
def scan(q, k, v, g):
    state, rows = torch.zeros(k.shape[1], v.shape[1]), []
    for t in range(len(q)):
        state = state * g[t].float().exp()[:, None] + k[t].float()[:, None] * v[t].float()
        rows.append((q[t].float()[:, None] * state).sum(0))
    return torch.stack(rows).to(q.dtype)


def one_chunk(q, k, v, g, cut=lambda x: x):
    decay = g.float().cumsum(0)
    return (cut(cut(q * decay.exp()) @ cut(k * (-decay).exp()).T).tril() @ cut(v.float())).to(q)


def as_tf32(x):
    return (x.contiguous().view(torch.int32) & -8192).view(x.dtype)


@pytest.mark.parametrize("length", [1, 4, 12])
def test_a_gates_gradient_by_the_usual_formula(length):
    def kernel(q, k, v, g, d_out, first=0):
        q, k, v = (each.detach().requires_grad_() for each in (q, k, v))
        out = scan(q, k, v, g)
        d_q, d_k, d_v = torch.autograd.grad(out, (q, k, v), d_out)
        d_g = (q * d_q - k * d_k).flip(0).cumsum(0).flip(0)
        d_g[0] += first
        return {"out": out, "d_q": d_q, "d_k": d_k, "d_v": d_v, "d_g": d_g}

    case = f"T={length} K=8 V=8 backward=true"
    assert check(scan, kernel, case)
    assert check(scan, lambda q, k, v, g, d_out: kernel(q, k, v, g, d_out, 1e-3), case).failed


def test_an_option_that_is_held_in_f32():
    @kernvet.op(mean="N", g="N", beta=[0.9999])
    def average(mean, g, beta):
        return beta * mean + (1 - beta) * g

    case = "N=200 backward=true"
    assert check(average, lambda mean, g, beta: average(mean, g, torch.tensor(beta)), case)
    assert check(average, lambda mean, g, beta: average(mean, g, beta - 1e-6), case).failed


def test_tf32_applies_to_a_product_that_is_written_out():
    def kernel(q, k, v, g):
        return one_chunk(q, k, v, g, as_tf32)

    assert check(scan, kernel, "T=8 K=16 V=16").findings[0].passes_with == ("tf32",)
    assert check(scan, kernel, "T=8 K=16 V=16 precision=tf32")


@kernvet.op(x="B C L", w="N C 3")
def conv(x, w):
    return F.conv1d(x, w, padding=1)


def by_fft(x, w):
    size = x.shape[-1] + 2
    spectra = torch.fft.rfft(x, size)[:, None] * torch.fft.rfft(w.flip(-1), size)
    return torch.fft.irfft(spectra.sum(2), size)[..., 1:-1]


@kernvet.op(x="T K", w="N K", gain="N")
def scaled_linear(x, w, gain):
    return (x.float() @ w.float().T * gain.float()).to(x.dtype)


def folded(x, w, gain):
    return (x.float() @ (w * gain[:, None]).float().T).to(x.dtype)


@pytest.mark.parametrize(
    ("op", "kernel", "case"),
    [
        (conv, by_fft, "L=200 C=2 N=3 values=zero_rows values_in=x"),
        (scaled_linear, folded, "dtype=bf16 T=20 K=64 N=20"),
        (scan, lambda q, k, v, g: one_chunk(q, k, v, g), "T=64 K=4 V=4 values=low_end"),
    ],
    ids=["fft", "folded_weight", "chunked_scan"],
)
def test_rearranged_is_offered_and_still_fails_a_wrong_kernel(op, kernel, case):
    assert check(op, kernel, case).findings[0].passes_with == ("rearranged",)
    assert check(op, kernel, case + " precision=rearranged")
    error = 1.05 if "bf16" in case else 1.001
    wrong = check(op, lambda *inputs: kernel(*inputs) * error, case + " precision=rearranged")
    assert wrong.failed and wrong.findings[0].kind == "value"


def test_rearranged_keeps_to_the_types_of_the_other_presets():
    assert check(scaled_linear, folded, "dtype=bf16 T=20 K=64 N=20 precision=f32+rearranged").failed
    cut = check(conv, lambda x, w: conv(as_tf32(x), w), "L=200 C=8 N=3 precision=rearranged")
    assert cut.failed


def test_a_norm_of_one_term_may_take_its_power_and_root():
    @kernvet.op(x="T E")
    def norm(x):
        return torch.linalg.vector_norm(x, 3, -1)

    def kernel(x):
        return ((x.abs().log2() * 3).exp2().sum(-1).log2() / 3).exp2()

    assert check(norm, kernel, "dtype=f32 T=500 E=1")
    assert check(norm, lambda x: kernel(x) * 1.0001, "dtype=f32 T=500 E=1").failed


@pytest.mark.parametrize(("shape", "dim"), [("M 1", 0), ("1 N", 1)])
def test_weight_norms_gradient_has_a_measured_allowance(shape, dim):
    @kernvet.op(v="M N", g=shape)
    def scaled(v, g):
        return torch._weight_norm(v, g, dim)

    def kernel(v, g):
        return v * (g / v.norm(dim=1 - dim, keepdim=True))

    report = check(scaled, kernel, "dtype=f32 M=40 N=130 backward=true")
    assert report.ok and "guessed" not in report.text
    wrong = check(scaled, lambda v, g: kernel(v, g.detach()) + 0 * g, "M=4 N=9 backward=true")
    assert wrong.failed


def test_the_other_gelu_is_named():
    @kernvet.op(x="N")
    def gelu(x):
        return F.gelu(x)

    report = check(gelu, lambda x: F.gelu(x, approximate="tanh"), "dtype=bf16 N=2000")
    assert report.causes == ("other GELU",)


def test_the_other_divisor_is_named():
    @kernvet.op(x="T E")
    def standardize(x):
        return F.layer_norm(x, x.shape[-1:])

    def unbiased(x):
        return (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, keepdim=True) + 1e-5)

    report = check(standardize, unbiased, "T=4 E=200 backward=true")
    assert report.causes == ("other divisor",) and "accurate only" not in report.text
