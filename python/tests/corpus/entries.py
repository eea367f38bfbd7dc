import functools

import torch

import kernvet

ENTRIES = {}


def fused(function):
    """As a fused kernel would: it computes in f32, and rounds only what it returns."""

    def is_float(value):
        return torch.is_tensor(value) and value.is_floating_point() and value.itemsize > 1

    @functools.wraps(function)
    def kernel(**given):
        dtype = next(each.dtype for each in given.values() if is_float(each))
        returned = function(**{n: x.float() if is_float(x) else x for n, x in given.items()})
        items = returned if isinstance(returned, tuple) else (returned,)
        return tuple(each.to(dtype) if is_float(each) else each for each in items)

    return kernel


class Entry:
    def __init__(self, op):
        self.op = op
        self.sound = {"fused": fused(op.__wrapped__)}
        self.faults = {}
        ENTRIES[op.__name__] = self

    def also(self, function):
        """A sound kernel that uses another algorithm."""
        self.sound[function.__name__] = fused(function)

    def fault(self, function):
        self.faults[function.__name__] = fused(function)


def program(**declared):
    return lambda function: Entry(kernvet.op(**declared)(function))


def with_gradient_of(value, other):
    """`value` in forward, and `other` in backward."""
    return value.detach() + (other - other.detach())
