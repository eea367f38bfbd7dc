"""Sums of backward that a kernel may take from a product's stored result.

For O = P·V, the sum of P·d_P over a row equals that of O·d_O. A function's backward takes the
first, and every flash attention takes the second, from an O that it has rounded.
"""

from collections import defaultdict, deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernvet._own.tape.steps import Step, Tape

_SAME = 1e-9  # relative, between two ways to the same float64 value
_NEARBY = 4  # how many products or sums may lie between the steps of one attention


class _Product(NamedTuple):
    step: Step
    left_shape: torch.Size
    result: Tensor
    sums_before: int


class RowDots:
    """Is shown the sums of an exact run in order. It knows such a sum by its values."""

    def __init__(self, tape: Tape) -> None:
        self.storages = tape.storages
        self.products: dict[int, list[_Product]] = defaultdict(list)  # by the storage of V
        self.sums: list[Tensor] = []  # of forward; a softmax written by hand divides by one
        self.terms: deque[tuple[_Product, Tensor]] = deque(maxlen=_NEARBY)  # O·d_O, as matrices

    def see(self, step: Step, arguments: list[Any], result: Tensor) -> None:
        if step.name == "sum" and not step.is_backward:
            self.sums.append(result.flatten())
        if step.name not in ("mm", "bmm") or len(step.reads) != 2 or result.numel() == 0:
            return
        left, products = arguments[0], self.products[self.storages[step.reads[1]]]
        if not step.is_backward:
            products.append(_Product(step, left.shape, result, len(self.sums)))
        elif products and (left.shape, result.shape) == (
            products[-1].result.shape,
            products[-1].left_shape,
        ):  # this is d_P = d_O·Vᵀ; backward meets the products from the last to the first
            product = products.pop()
            self.terms.append((product, (product.result * left).flatten(0, -2)))

    def other_terms(self, step: Step, result: Tensor) -> tuple[Step, Tensor] | None:
        """The product whose rows give the same sums, but for their sign, and those rows' terms."""
        if step.name != "sum" or not step.is_backward:
            return None
        sums = result.flatten().abs()
        for product, terms in (each for each in self.terms if len(each[1]) == len(sums)):
            dots, sizes = terms.sum(-1).abs(), terms.abs().sum(-1)
            near = self.sums[max(product.sums_before - _NEARBY, 0) : product.sums_before + _NEARBY]
            divisors = [each.abs() for each in near if len(each) == len(sums)]
            for divisor in (torch.ones_like(sums), *divisors):
                if ((dots - sums * divisor).abs() <= _SAME * sizes).all():
                    return product.step, (terms / divisor[:, None]).nan_to_num_(0, 0, 0)
        return None
