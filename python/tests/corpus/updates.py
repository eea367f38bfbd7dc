"""Optimizer steps."""

import torch

import kernvet
from corpus.entries import program


@program(p="N", g="N", m="N", v=kernvet.Input("N", between=(0, 1e-3)), step=[1, 10, 1000])
@torch.no_grad()
def adamw(p, g, m, v, step):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    update = (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + 1e-6)
    return p * (1 - 1e-3) - 0.01 * update, m, v


def _folded(p, g, m, v, step, corrects_eps=True, decays_first=True):
    m, v = m.lerp(g, 0.1), v.lerp(g * g, 0.001)
    root = (1 - 0.999**step) ** 0.5
    change = 0.01 * root / (1 - 0.9**step) * m / (v.sqrt() + 1e-6 * (root if corrects_eps else 1))
    return (p - 1e-3 * p - change if decays_first else (p - change) * (1 - 1e-3)), m, v


@adamw.also
def corrections_folded(p, g, m, v, step):
    return _folded(p, g, m, v, step)


@adamw.fault
def eps_not_corrected(p, g, m, v, step):
    return _folded(p, g, m, v, step, corrects_eps=False)


@adamw.fault
def decay_after_the_step(p, g, m, v, step):
    return _folded(p, g, m, v, step, decays_first=False)


@program(p="N", g="N", m="N")
@torch.no_grad()
def lion(p, g, m):
    return p - 0.1 * (0.9 * m + 0.1 * g).sign(), 0.99 * m + 0.01 * g


@lion.also
def by_comparing(p, g, m):
    return p - 0.1 * ((9 * m > -g).float() - (9 * m < -g).float()), m.lerp(g, 0.01)


@lion.fault
def sign_of_the_new_momentum(p, g, m):
    return p - 0.1 * m.lerp(g, 0.01).sign(), m.lerp(g, 0.01)


@lion.fault
def small_updates_skipped(p, g, m):
    mixed = m.lerp(g, 0.1)
    return p - 0.1 * mixed.sign() * (mixed.abs() > 1e-4), m.lerp(g, 0.01)
