"""Allowances at real lengths: tight on varied data, and wide enough where roundings line up."""

import itertools

import numpy as np
import pytest
import torch

import kernvet

F32 = np.float32


def in_lanes(count):
    def total(terms):
        padded = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % count)])
        lanes = in_order(padded.reshape(*terms.shape[:-1], -1, count).swapaxes(-1, -2))
        return in_order(lanes)

    return total


def in_order(terms):
    return np.cumsum(terms, axis=-1, dtype=F32)[..., -1]


def in_chunks(terms):
    padded = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % 64)])
    return in_order(in_order(padded.reshape(*terms.shape[:-1], -1, 64)))


ORDERS = [
    in_order,
    lambda terms: in_order(terms[..., ::-1]),
    in_lanes(2),
    in_lanes(4),
    in_lanes(16),
    in_lanes(64),
    in_chunks,
    lambda terms: np.ascontiguousarray(terms).sum(-1, dtype=F32),  # pairwise
]
# Explaining a failure at the longest takes half a minute.
LENGTHS = [128, 1024, 8192, 32768, pytest.param(131072, marks=pytest.mark.full)]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(F32)


def as_f16(x):
    return x.astype(np.float16).astype(F32)


def linear(x, weight, total):
    return total(x[:, None, :] * weight[None])


def attend(q, k, v, total, sinks=None):
    """q is [S,D]. The weights are summed as they are, and divided last, as in FlashAttention."""
    scores = q @ k.T * F32(q.shape[-1] ** -0.5)
    top = scores.max(-1, keepdims=True) if sinks is None else np.maximum(scores.max(), sinks)
    weights = np.exp(scores - top)
    all_weights = weights
    if sinks is not None:
        all_weights = np.hstack([np.exp(sinks - top) * np.ones((len(q), 1), F32), weights])
    return (linear(weights, v.T, total) / total(all_weights)[:, None])[None, None]


def judge_attention(q, k, v, out, **others):
    inputs = {"q": q[None, None], "k": k[None, None], "v": v[None, None], **others}
    kernvet.assert_close("attention", inputs, out)


@pytest.mark.parametrize("n", LENGTHS)
def test_f16_operands_do_not_pass_as_f32_in_linear(n):
    x, weight = normal(2, n), normal(16, n)
    for total in ORDERS:
        kernvet.assert_close("linear", {"x": x, "weight": weight}, linear(x, weight, total))
    with pytest.raises(AssertionError, match="linear is wrong"):
        kernvet.assert_close("linear", {"x": x, "weight": weight}, as_f16(x) @ as_f16(weight).T)


@pytest.mark.parametrize("n", LENGTHS)
def test_f16_operands_do_not_pass_as_f32_in_attention(n):
    q, (k, v) = normal(1, 64), normal(2, n, 64)
    for total in ORDERS:
        judge_attention(q, k, v, attend(q, k, v, total))
    with pytest.raises(AssertionError, match="attention is wrong"):
        judge_attention(q, k, v, attend(as_f16(q), as_f16(k), as_f16(v), in_chunks))


@pytest.mark.parametrize("width", [32, 64, pytest.param(128, marks=pytest.mark.full)])
def test_the_last_of_32768_keys_is_missed(width):
    q, (k, v) = normal(1, width), normal(2, 32768, width)
    with pytest.raises(AssertionError, match="attention is wrong"):
        judge_attention(q, k, v, attend(q, k[:-1], v[:-1], in_chunks))


def spiked(n, at):
    terms = np.abs(normal(n)) * F32(1e-4)
    terms[at] = 3000
    return terms


LINED_UP = {
    "one value": lambda n: np.full(n, 0.1, F32),
    "two values in turn": lambda n: np.resize(F32([0.7, -0.69]), n),
    "three values in turn": lambda n: np.resize(F32([1.1, -0.3, -0.79]), n),
    "four values in turn": lambda n: np.resize(F32([1.1, 0.3, -1.1, -0.2]), n),
    "two runs": lambda n: np.repeat(F32([0.3, -0.29]), n // 2),
    "a few values at random": lambda n: F32([0.1, 0.7, 1.3])[
        np.random.default_rng(1).integers(0, 3, n)
    ],
    "nearly one value": lambda n: F32(0.1) + normal(n) * F32(1e-6),
    "a spike first": lambda n: spiked(n, 0),
    "a spike last": lambda n: spiked(n, -1),
    "a spike in the middle": lambda n: spiked(n, n // 2),
}


@pytest.mark.parametrize("kind", LINED_UP)
def test_roundings_that_line_up_raise_no_alarm_in_linear(kind):
    for n in (512, 4096, 65536):
        x = LINED_UP[kind](n)[None] * F32([[1], [1.37], [0.59]])
        weight = np.ones((4, n), F32) * F32([[1], [0.77], [1.9], [-0.3]])
        for total in ORDERS:
            kernvet.assert_close("linear", {"x": x, "weight": weight}, linear(x, weight, total))


# A default run has each lead once.
SINKS = [(8, 1), (12, 0.01), (15, 0), (17, 0.01), (20, 1)]


@pytest.mark.parametrize(
    ("lead", "spread"),
    [
        pytest.param(*each, marks=[] if each in SINKS else pytest.mark.full)
        for each in itertools.product([8, 12, 15, 17, 20], [0, 0.01, 1])
    ],
)
def test_an_attention_sink_raises_no_alarm(lead, spread):
    n, width = 32768, 16
    q, (k, v) = np.ones((2, width), F32), normal(2, n, width)
    k, v = k * F32(spread), v + 3
    sinks = F32([lead])
    for total in ORDERS:
        judge_attention(q, k, v, attend(q, k, v, total, sinks), sinks=sinks)
    k[0] = lead / 4  # the same, as a first key that takes nearly all the weight
    for total in ORDERS:
        judge_attention(q, k, v, attend(q, k, v, total))


def test_a_bias_within_each_allowance_fails_in_f32():
    x, weight = normal(64, 16384), normal(128, 16384)
    out = (x.astype(float) @ weight.T.astype(float) * (1 + 2.5e-5)).astype(F32)
    with pytest.raises(AssertionError, match="biased"):
        kernvet.assert_close("linear", {"x": x, "weight": weight}, out)


@pytest.mark.parametrize("spread", [0.001, 0.01, 1])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_a_loss_may_round_its_gradient_twice_but_not_truncate_it(spread, smoothing):
    def judge(d_logits):
        options = {"reduction": "sum", "label_smoothing": smoothing}
        kernvet.assert_close("cross_entropy", inputs, {"d_logits": d_logits.bfloat16()}, **options)

    torch.manual_seed(0)
    for width, weight in itertools.product([26, 213, 287, 320], [0.58, 0.996, 1.008, 1.3]):
        logits, target = (spread * torch.randn(40, width)).bfloat16(), torch.randint(width, (40,))
        inputs = {"logits": logits, "target": target, "d_out": torch.tensor(weight).bfloat16()}
        wanted = smoothing / width + (1 - smoothing) * torch.eye(width)[target]
        d_z, d_out = logits.float().softmax(-1) - wanted, inputs["d_out"].float()
        judge(d_z.bfloat16().float() * d_out)
        if spread == 1 and weight in (0.58, 1.3):
            with pytest.raises(AssertionError, match="biased"):
                judge(((d_z * d_out).view(torch.int32) & -65536).view(torch.float32))
