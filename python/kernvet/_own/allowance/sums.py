"""How far a sound kernel's sums may be off. The rules are those of the built-in ops, in
reference/bounds/long_sums.h. This file gives them each sum's terms, or what is known of those.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernvet._own.allowance.precision import Precision, roundoff_of
from kernvet._own.tape import aten as ops
from kernvet._own.tape.steps import Step, results_of

# An f32 sum of far more terms than this, one after another, is off by many percent. So a kernel
# must first add up runs of them.
_LONGEST_SERIAL_SUM = 2**20


def bound_of_rows(terms: Tensor, precision: Precision) -> Tensor:
    """The error bound of the sum of each row of a matrix."""
    if (run := -(-terms.shape[1] // _LONGEST_SERIAL_SUM)) > 1:
        whole = terms.shape[1] // run * run
        runs = torch.cat(
            [terms[:, :whole].unflatten(1, (-1, run)).sum(-1), terms[:, whole:].sum(1, True)], 1
        )
        within_runs = precision.roundoff * run * torch.linalg.vector_norm(terms, 1, dim=1)
        return within_runs + _bound_of_serial(runs, precision)
    return _bound_of_serial(terms, precision)


def _bound_of_serial(terms: Tensor, precision: Precision) -> Tensor:
    bounds = torch.zeros(1, len(terms), 1, dtype=torch.float64)
    precision.bound_row_sums(terms[None].contiguous(), bounds)
    return bounds.view(-1)


def _row_sums(step: Step, arguments: list[Any], result: Tensor, precision: Precision) -> Tensor:
    x = arguments[0].double()
    dims = (arguments[1] if len(arguments) > 1 else None) or range(x.ndim)
    summed = sorted(dim % max(x.ndim, 1) for dim in dims)[: x.ndim]
    kept = [dim for dim in range(x.ndim) if dim not in summed]
    terms = x.permute([*kept, *summed]).reshape(result.numel(), -1)
    bounds = bound_of_rows(terms, precision).view(result.shape)
    return bounds / (terms.shape[-1] if step.name == "mean" else 1)


def _matrix_product(a: Tensor, b: Tensor, result: Tensor, precision: Precision) -> Tensor:
    a, b = a[(None,) * (3 - a.ndim)], b[None, :, None] if b.ndim == 1 else b[(None,) * (3 - b.ndim)]
    bounds = torch.zeros(*a.shape[:2], b.shape[2], dtype=torch.float64)
    precision.bound_products(a.contiguous(), b.contiguous(), bounds)
    return bounds.view(result.shape)


def _chance_of_equal_terms(operands: list[Tensor]) -> float:
    """Estimates the chance that two terms of a sum are equal, and so round alike. That needs equal
    values in every operand. Values count as equal if their first 20 fraction bits are."""
    chances = []
    for operand in operands:
        flat = operand.flatten()
        sample = flat[:: len(flat) // 1021 + 1]
        counts = (sample[sample != 0].view(torch.int64) >> 32).unique(return_counts=True)[1]
        total = int(counts.sum())
        chances.append(float((counts * (counts - 1)).sum()) / max(total * (total - 1), 1))
    return min(chances, default=0.0)


def _bound_of_unseen(
    sums: Sequence[Tensor],
    operands: list[Tensor],
    precision: Precision,
    are_products: bool,
    u: float = 0,
) -> Tensor:
    """`sums` are the totals, the sums of the terms' squares, and the numbers of terms. `u` is the
    roundoff of a type that is narrower than the accumulator's, if the sums are made in one."""
    stacked = torch.stack(list(sums)).view(3, 1, -1)
    chance = _chance_of_equal_terms(operands)
    bounds = torch.empty_like(stacked[:1])
    precision.bound_unseen_sums(stacked, chance, are_products, u, bounds)
    return bounds.view(sums[0].shape)


def _terms_of_average(step: Step, arguments: list[Any], result: Tensor) -> float:
    if "adaptive" in step.name:
        ratio = arguments[0].numel() / result.numel()
        return float(4 * max(ratio, 1 / ratio))  # its windows overlap
    window = ops.argument(step.op, arguments, step.keywords, "kernel_size")
    return float(
        math.prod(window) if len(window) > 1 else window[0] ** (3 if "3d" in step.name else 2)
    )


def _any_sum(step: Step, arguments: list[Any], result: Tensor, precision: Precision) -> Tensor:
    """Bounds a convolution, a pooling, a scatter or a cumsum, without knowing its indexing.

    Such an op is linear in each operand. Run on squared operands, it gives each element's sum of
    squared terms. Run on ones, it gives the number of terms.
    """

    def is_operand(each: Any) -> bool:
        return isinstance(each, Tensor) and each.dtype == torch.float64

    def applied(change: Any) -> Tensor:
        changed = [change(each) if is_operand(each) else each for each in arguments]
        keywords = {name: each for name, each in step.keywords.items() if name != "alpha"}
        return next(x for x in results_of(step.op(*changed, **keywords)) if x is not None)

    squares, terms = applied(torch.square), applied(lambda x: (x != 0).double())
    if step.name in ops.AVERAGES:
        count = _terms_of_average(step, arguments, result)
        squares, terms = squares * terms / count, torch.full_like(terms, count)
    squares = squares.abs() * step.keywords.get("alpha", 1) ** 2
    total = result.abs()
    if step.name == "cumsum":
        total = total.cummax(arguments[1]).values
    is_product = step.name in ops.CONVOLUTIONS
    narrow = precision.narrow_type(step) if step.name in ops.SCATTERED_SUMS else None
    sums = [each.contiguous() for each in (total, squares, terms.abs())]
    operands, u = list(filter(is_operand, arguments)), roundoff_of(narrow) if narrow else 0
    bound = _bound_of_unseen(sums, operands, precision, is_product, u)
    return bound if is_product else bound * (terms > 1.5)


def bound_of_sum(step: Step, arguments: list[Any], result: Tensor, precision: Precision) -> Tensor:
    if result.numel() == 0 or arguments[0].numel() == 0:
        return torch.zeros_like(result)
    if step.name in ops.ROW_SUMS:
        return _row_sums(step, arguments, result, precision)
    if step.name in ops.MATRIX_PRODUCTS:
        return _matrix_product(arguments[0], arguments[1], result, precision)
    return _any_sum(step, arguments, result, precision)


def error_of_addend(step: Step, arguments: list[Any], precision: Precision) -> float:
    """The relative error that a bias may get when it is added to this product. A kernel may start
    its accumulator from the bias, which is then the partial sum of every addition."""
    terms = ops.terms_of_product(step.name, arguments)
    sums = torch.tensor([[2], [0], [terms]], dtype=torch.float64)  # twice the mean partial sum
    bound = float(_bound_of_unseen(sums.unbind(), arguments[:2], precision, True))
    return bound - 2 * precision.operand_roundoff  # the bias is no operand of the product
