"""Mixtures of experts, and other choices."""

import torch
import torch.nn.functional as F

import kernvet
from corpus.entries import program


def repeated_argmax(x, count):
    """Of equal values it takes the last."""
    x, places = x.detach().nan_to_num().flip(-1), []  # -inf now marks only what was taken
    for _ in range(count):
        places.append(x.argmax(-1, keepdim=True))
        x = x.scatter(-1, places[-1], -torch.inf)
    return x.shape[-1] - 1 - torch.cat(places, -1)


@program(logits="T X+1")
def top2_router(logits):
    weights, experts = logits.float().softmax(-1).topk(2)
    return (weights / weights.sum(-1, keepdim=True)).to(logits.dtype), experts


@top2_router.also
def choose_then_softmax(logits):
    experts = repeated_argmax(logits, 2)
    return logits.gather(1, experts).softmax(-1), experts


@top2_router.fault
def experts_past_256_unseen(logits):
    experts = repeated_argmax(logits[:, :256], 2)
    return logits.gather(1, experts).softmax(-1), experts


@top2_router.fault
def chosen_in_bf16(logits):
    experts = repeated_argmax(logits.bfloat16(), 2)
    return logits.gather(1, experts).softmax(-1), experts


@program(x="T E", gate="4 E", experts="4 F E")
def moe(x, gate, experts):
    weights, chosen = (x @ gate.T / 8).float().softmax(-1).topk(2)
    dense = torch.zeros(len(x), 4).scatter(1, chosen, weights).to(x.dtype)
    return torch.einsum("tx,txf->tf", dense, torch.einsum("te,xfe->txf", x, experts))


def _dispatched(x, gate, experts, capacity=None, normalized=False):
    weights, chosen = (x @ gate.T / 8).softmax(-1).topk(2)
    weights = weights / weights.sum(-1, keepdim=True) if normalized else weights
    out = x.new_zeros(len(x), experts.shape[1])
    for number, expert in enumerate(experts):
        rows, ranks = (each[:capacity] for each in torch.where(chosen == number))
        out = out.index_add(0, rows, x[rows] @ expert.T * weights[rows, ranks, None])
    return out


@moe.also
def dispatched(x, gate, experts):
    return _dispatched(x, gate, experts)


@moe.fault
def tokens_past_the_capacity_dropped(x, gate, experts):
    return _dispatched(x, gate, experts, capacity=256)


@moe.fault
def weights_normalized_again(x, gate, experts):
    return _dispatched(x, gate, experts, normalized=True)


@program(x="T E", weight="V E")
def greedy_token(x, weight):
    return (x @ weight.T).argmax(-1)


@greedy_token.also
def by_halves(x, weight):
    parts = zip(x.chunk(2, -1), weight.chunk(2, -1), strict=True)
    return repeated_argmax(sum(a @ b.T for a, b in parts), 1)[:, 0]


@greedy_token.fault
def search_starts_from_zero(x, weight):
    return (x @ weight.T).relu().argmax(-1)


@greedy_token.fault
def last_token_unseen(x, weight):
    return (x @ weight[: max(len(weight) - 1, 16)].T).argmax(-1)


@program(x="T E", expert=kernvet.Input("T", below=8))
def sum_by_expert(x, expert):
    return x.new_zeros(8, x.shape[1]).index_add(0, expert, x), expert.bincount(minlength=8) > 3


@sum_by_expert.also
def by_one_hot(x, expert):
    members = F.one_hot(expert, 8).T
    return members.float() @ x, members.sum(1) > 3


@sum_by_expert.fault
def stores_in_place_of_adding(x, expert):
    return x.new_zeros(8, x.shape[1]).index_copy(0, expert, x), expert.bincount(minlength=8) > 3


@sum_by_expert.fault
def count_off_by_one(x, expert):
    return x.new_zeros(8, x.shape[1]).index_add(0, expert, x), expert.bincount(minlength=8) >= 3
