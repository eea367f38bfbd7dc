import math

import torch
import torch.nn.functional as F

from corpus.entries import program, with_gradient_of
from corpus.losses import online_log_softmax


@program(x="T 2*F")
def geglu(x):
    gate, up = x.chunk(2, -1)
    return F.gelu(gate, approximate="tanh") * up


def _gated(x, cubic=0.044715):
    gate, up = x.chunk(2, -1)
    return gate * torch.sigmoid(2 * math.sqrt(2 / math.pi) * (gate + cubic * gate**3)) * up


@geglu.also
def by_sigmoid(x):
    return _gated(x)


@geglu.fault
def exact_gelu_in_its_place(x):
    gate, up = x.chunk(2, -1)
    return F.gelu(gate) * up


@geglu.fault
def constant_cut_short(x):
    return _gated(x, 0.0447)


@program(x="T E")
def mish(x):
    return F.mish(x)


@mish.also
def by_one_exponential(x):
    e = x.clamp(max=20).exp()
    grown = e * (e + 2)
    return x * (grown / (grown + 2))


@mish.fault
def exponential_overflows(x):
    grown = x.exp() * (x.exp() + 2)
    return x * (grown / (grown + 2))


@mish.fault
def linear_above_five(x):
    return x * F.softplus(x, threshold=5).tanh()


@program(x="T E", bias="E")
def bias_relu(x, bias):
    return torch.relu(x * 0.3 + bias)


@bias_relu.also
def by_selecting(x, bias):
    total = (x + bias / 0.3) * 0.3
    return torch.where(total >= 0, total, 0)


@bias_relu.fault
def gradient_masked_before_the_bias(x, bias):
    total = x * 0.3 + bias
    return with_gradient_of(total.relu(), total * (x > 0))


@bias_relu.fault
def capped_at_six(x, bias):
    return F.relu6(x * 0.3 + bias)


@program(x="T E", cap=[30.0, 5.0])
def capped_softmax(x, cap):
    return (cap * torch.tanh(x / cap)).softmax(-1)


@capped_softmax.also
def online(x, cap):
    return online_log_softmax(torch.tanh(x * (1 / cap)) * cap).exp()


@capped_softmax.fault
def cap_has_no_gradient(x, cap):
    return with_gradient_of(cap * torch.tanh(x / cap), x).softmax(-1)


@capped_softmax.fault
def denominator_has_an_eps(x, cap):
    capped = cap * torch.tanh(x / cap)
    e = (capped - capped.amax(-1, keepdim=True).detach()).exp()
    return e / (e.sum(-1, keepdim=True) + 1e-4)


@program(x="T E")
def quantize_rows(x):
    scale = x.detach().float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale.to(x.dtype)


def _scale_of(x):
    return x.detach().abs().amax(-1, keepdim=True).clamp(min=1e-12) * (1 / 448)


@quantize_rows.also
def by_reciprocal(x):
    return (x * (1 / _scale_of(x))).clamp(-448, 448).to(torch.float8_e4m3fn), _scale_of(x)


@quantize_rows.fault
def rounded_twice(x):
    return (x / _scale_of(x)).bfloat16().clamp(-448, 448).to(torch.float8_e4m3fn), _scale_of(x)


@quantize_rows.fault
def subnormal_codes_flushed(x):
    scaled = (x / _scale_of(x)).clamp(-448, 448)
    return (scaled * (scaled.abs() >= 2**-6)).to(torch.float8_e4m3fn), _scale_of(x)
