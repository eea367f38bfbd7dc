"""Finds the sums in softmax's backward that flash attention computes in another way.

For O = P·V, the sum of P·d_P over a row equals that of O·d_O. Autograd computes the first. Flash
attention computes the second, from an O that it has rounded, so that sum must get O's rounding too.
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
    """Sees each sum and product of an exact run, in order. It recognizes a sum of P·d_P by its
    values, which equal those of O·d_O, so it does not depend on how attention was written."""

    def __init__(self, tape: Tape) -> None:
        self.storages = tape.storages
        self.products: dict[int, list[_Product]] = defaultdict(list)  # by the storage of V
        self.sums: list[Tensor] = []  # forward's sums, among which is the softmax's divisor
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
        """If this step's sums equal the row sums of some O·d_O, up to their sign and the softmax's
        divisor, returns the step that made O, and the terms O·d_O."""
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
