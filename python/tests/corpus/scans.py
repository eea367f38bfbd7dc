import torch
import torch.nn.functional as F

import kernvet
from corpus.entries import program, with_gradient_of


def doubling_scan(x, combine, identity):
    """Hillis and Steele's, along the last axis."""
    reach = 1
    while reach < x.shape[-1]:
        x = combine(x, F.pad(x, (reach, 0), value=identity)[..., : x.shape[-1]])
        reach *= 2
    return x


@program(x="T L")
def cumsum(x):
    return x.cumsum(-1)


@cumsum.also
def by_doubling(x):
    return doubling_scan(x, torch.add, 0)


def _by_tiles(x, size, carried):
    parts, carry = [], 0
    for part in x.split(size, -1):
        parts.append(part.cumsum(-1) + carry)
        carry = carried(parts[-1][:, -1:], part.sum(-1, keepdim=True))
    return torch.cat(parts, -1)


@cumsum.fault
def carry_holds_one_tile(x):
    return _by_tiles(x, 1024, lambda _, own: own)


@cumsum.fault
def carry_kept_in_bf16(x):
    return _by_tiles(x, 256, lambda total, _: with_gradient_of(total.bfloat16().float(), total))


@program(x=kernvet.Input("T L", between=(0.9, 1.1)))
def cumprod(x):
    return x.cumprod(-1)


@cumprod.also
def by_doubled_logarithms(x):
    # The product of a stretch may overflow even float64 where that of every prefix fits.
    return doubling_scan(x.double().log(), torch.add, 0).exp().float()


@cumprod.fault
def exclusive(x):
    return x.cumprod(-1) / x


@cumprod.fault
def logarithm_has_an_eps(x):
    return (x + 1e-5).log().cumsum(-1).exp()


@program(x="L E", decay=kernvet.Input("L E", between=(0.5, 1)))
def linear_recurrence(x, decay):
    state, states = torch.zeros_like(x[0]), []
    for own, kept in zip(x, decay, strict=True):
        state = kept * state + own
        states.append(state)
    return torch.stack(states)


def _associative(x, decay):
    reach, length = 1, x.shape[0]
    while reach < length:
        x = x + decay * F.pad(x, (0, 0, reach, 0))[:length]
        decay = decay * F.pad(decay, (0, 0, reach, 0), value=1)[:length]
        reach *= 2
    return x


@linear_recurrence.also
def associative(x, decay):
    return _associative(x, decay)


@linear_recurrence.fault
def state_lost_every_64_steps(x, decay):
    return torch.cat(list(map(_associative, x.split(64), decay.split(64))))


@linear_recurrence.fault
def decay_one_step_late(x, decay):
    return _associative(x, decay.roll(1, 0))


@program(q="L D", k="L D", v="L E")
def linear_attention(q, k, v):
    return (q @ k.T).tril() @ v


def _chunked(q, k, v, size, stored=lambda state: state, diagonal=0):
    state, parts = q.new_zeros(q.shape[1], v.shape[1]), []
    for own_q, own_k, own_v in zip(q.split(size), k.split(size), v.split(size), strict=True):
        parts.append(own_q @ state + (own_q @ own_k.T).tril(diagonal) @ own_v)
        state = stored(state + own_k.T @ own_v)
    return torch.cat(parts)


@linear_attention.also
def chunked(q, k, v):
    return _chunked(q, k, v, 64)


@linear_attention.fault
def diagonal_left_out(q, k, v):
    return _chunked(q, k, v, 64, diagonal=-1)


@linear_attention.fault
def no_gradient_through_the_state(q, k, v):
    return _chunked(q, k, v, 64, torch.Tensor.detach)
