"""The roundings that a sound kernel may make at each step of a tape, under one precision."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernvet._own.allowance import elementwise, rearranged, sums
from kernvet._own.allowance.precision import Precision, roundoff_of
from kernvet._own.allowance.row_dots import RowDots
from kernvet._own.tape import aten as ops
from kernvet._own.tape.aten import Kind, is_narrow
from kernvet._own.tape.steps import Step, Tape, results_of

# A sum's bound is six standard deviations. A uniform error within ±a has a deviation of a/√3, so
# this factor turns the bound into the amplitude of a uniform error with the same deviation.
_OF_A_SUM = math.sqrt(3) / 6
# An op with no rule is assumed to err by this many roundoffs of |element| + the tensor's RMS.
_GUESSED_ROUNDOFFS = 16
_PASSING = (Kind.EXACT, Kind.CAST, Kind.CHOICE)  # these only pass on values of their operands


@dataclass(slots=True)
class Rounding:
    """The error of one step's result. A tensor holds each element's amplitude a: the error is
    uniform within ±a."""

    fine: Tensor  # the error of computing it in f32
    narrow: torch.dtype | None  # the 16-bit type that it may then be rounded to
    whole: Tensor  # both errors together
    shared_along: int | None = None  # a scan's axis, along which elements share their errors
    leans: bool = False  # all its errors point one way, as those of a truncating accumulator do


@dataclass
class Bounds:
    roundings: dict[int, Rounding] = field(default_factory=dict)  # by slot
    # Backward may read these forward outputs after they were rounded to this type. The outputs
    # themselves get no such error here, since the judge adds their last rounding.
    when_saved: dict[int, torch.dtype] = field(default_factory=dict)
    # For a step with Python numbers that must be rounded, such as 0.1: their positions among its
    # arguments, and the unit roundoff.
    numbers: dict[Step, tuple[list[int], float]] = field(default_factory=dict)
    doubtful: list[Step] = field(default_factory=list)  # choices and decisions that errors can flip
    unknown: set[str] = field(default_factory=set)  # ops with no rule


def narrow_amplitude(size: Tensor, dtype: torch.dtype) -> Tensor:
    u = roundoff_of(dtype)
    return u * size + size.clamp(max=u * torch.finfo(dtype).tiny)


def _uses_of(tape: Tape) -> tuple[set[Step], dict[Step, torch.dtype], set[int]]:
    """Finds out where each result goes, through views, copies and casts. Returns:

    - the steps whose results are operands of later arithmetic in the same pass;
    - the steps whose results become an output of forward, each with that output's type;
    - the storages that backward reads.
    """
    read: tuple[set[int], set[int]] = (set(), set())
    stored = {tape.storages[slot]: tape.outputs[n].dtype for n, slot in tape.output_slots(False)}
    used, stored_as = set(), {}
    for step in reversed(tape.steps):
        own = [tape.storages[slot] for slot in step.results if slot is not None]
        operands = [] if step.name in ops.LIKE else [tape.storages[slot] for slot in step.reads]
        if read[step.is_backward].intersection(own):
            used.add(step)
        dtype = next((stored[each] for each in own if each in stored), None)
        if dtype is not None:
            stored_as[step] = dtype
        if step.kind in _PASSING:
            for storages in read:
                if storages.intersection(own):
                    storages.update(operands)
            stored |= dict.fromkeys(operands, dtype) if dtype is not None else {}
        if step.kind is not Kind.EXACT and not (step.kind is Kind.CAST and is_narrow(step.dtype)):
            read[step.is_backward].update(operands)
    saved = {
        tape.storages[slot] for step in tape.steps[tape.forward_steps :] for slot in step.reads
    }
    return used, stored_as, saved


def _is_whole_number(result: Tensor, dtype: torch.dtype) -> bool:
    """Positions and counts that are held in floats are exact."""
    if result.numel() == 0 or result.is_complex() or float(result.flatten()[-1]) % 1 != 0:
        return False
    return bool(torch.equal(result, result.round().to(dtype).double()))


def _holds_tensor(argument: Any) -> bool:
    """A step holds only its integer and boolean tensors by value."""
    return (
        any(map(_holds_tensor, argument)) if type(argument) is list else torch.is_tensor(argument)
    )


def _only_merges(step: Step, arguments: list[Any]) -> bool:
    """Whether the step adds gradients that have no element in common, which is exact. Autograd does
    so with a whole tensor for each x[t] of a loop."""
    is_sum_of_two = step.is_backward and step.name == "add" and len(step.reads) == 2
    return is_sum_of_two and not step.keywords and not torch.logical_and(*arguments[:2]).any()


class _Measurer:
    """Replays the tape without errors, and bounds each step from its exact operands."""

    def __init__(self, tape: Tape, precision: Precision) -> None:
        self.tape, self.precision, self.bounds = tape, precision, Bounds()
        self.used, self.stored_as, self.saved = _uses_of(tape)
        self.values = dict(tape.sources)
        self.dtypes: dict[int, torch.dtype] = {}  # by slot
        self.inexact: set[int] = set()  # storages whose values may carry an error in a sound kernel
        self.unrounded: dict[int, torch.dtype] = {}  # storages that become 16-bit outputs
        # For the storage of each product: the relative error that a bias gets when it is added.
        self.products: dict[int, float] = {}
        self.dividends: dict[int, float] = {}  # the RMS of a, for the storage of each a / b in f16
        self.row_dots = RowDots(tape)
        self.terms = rearranged.written_out_products(tape) if precision.operand_roundoff else set()
        self.gain = rearranged.gain_of(tape) if precision.rearranged else 1

    def run(self) -> Bounds:
        for step in self.tape.steps:
            arguments, keywords = step.filled(self.values)
            if step.kind is Kind.DECISION and step.chosen is not None:
                results = [step.chosen.clone()]
            else:
                results = results_of(step.op(*arguments, **keywords))
            self.measure(step, arguments, results)
            if step.kind is Kind.SUM and self.tape.forward_steps < len(self.tape.steps):
                self.row_dots.see(step, arguments, results[0])
            for slot, result in zip(step.results, results, strict=True):
                if slot is not None:
                    self.values[slot], self.dtypes[slot] = result, step.dtype
            for slot in step.last_uses:
                del self.values[slot]
        return self.bounds

    def measure(self, step: Step, arguments: list[Any], results: Any) -> None:
        storages = self.tape.storages
        operands = [] if step.name in ops.LIKE else [storages[slot] for slot in step.reads]
        is_inexact = self.note_numbers(step) or not self.inexact.isdisjoint(operands)
        if step.kind is Kind.UNKNOWN or (step.name == "_local_scalar_dense" and is_inexact):
            self.bounds.unknown.add("item" if step.kind is Kind.EXACT else step.name)
        # Even with exact operands, argmax may pick either of two equal values, and relu's gradient
        # at 0 may be 0 or 1. So every choice is doubtful, and so is every decision of backward.
        # A pooling's values do not jump, so it is doubtful only if its indices go somewhere.
        if (step.kind is Kind.CHOICE and ("pool" not in step.name or self.may_use_indices)) or (
            step.kind is Kind.DECISION and (is_inexact or step.is_backward)
        ):
            self.bounds.doubtful.append(step)
        for slot, result in zip(step.results, results, strict=True):
            if slot is None or step.kind is Kind.DECISION:
                continue
            storage = storages[slot]
            rounds = self.rounds(step, result, is_inexact) and not _only_merges(step, arguments)
            if rounds or is_inexact:
                self.inexact.add(storage)
            if rounds:
                self.add_rounding(step, slot, arguments, result)
            elif pending := [self.unrounded[each] for each in operands if each in self.unrounded]:
                self.unrounded[storage] = pending[0]
            if not step.is_backward and storage in self.unrounded and storage in self.saved:
                self.bounds.when_saved[storage] = self.unrounded[storage]

    @functools.cached_property
    def may_use_indices(self) -> bool:
        """Whether any output, or any step's argument, is an integer or boolean tensor."""
        held = (each for step in self.tape.steps for each in step.arguments)
        is_returned = any(output.slot is None for output in self.tape.outputs.values())
        return is_returned or any(map(_holds_tensor, held))

    def note_numbers(self, step: Step) -> bool:
        """Notes the step's Python floats that a kernel must round. Returns whether it has any."""
        # PyTorch's mul and div keep a Python number in f32. Other ops may round it to 16 bits.
        narrow = None if step.name in ("mul", "div") else self.precision.narrow_type(step)
        places = [
            place
            for place, each in enumerate(step.arguments)
            if type(each) is float
            and math.isfinite(each)
            and float(torch.tensor(each, dtype=narrow or torch.float32)) != each
        ]
        if places and step.name not in ("arange", "linspace"):
            u = self.precision.roundoff if narrow is None else roundoff_of(narrow)
            self.bounds.numbers[step] = places, u
        return bool(places)

    def rounds(self, step: Step, result: Tensor, is_inexact: bool) -> bool:
        if step.kind is Kind.CAST or step.name == "arange":
            source = self.dtypes.get(step.reads[0]) if step.reads else None
            if source in (step.dtype, torch.float16, torch.bfloat16) and (
                source == step.dtype or not is_narrow(step.dtype)
            ):
                return False
            return is_inexact or not torch.equal(result, result.to(step.dtype).to(result.dtype))
        if step.kind in (Kind.EXACT, Kind.CHOICE):
            return False
        is_plain = step.name in ("add", "sub", "rsub", "mul", "div", "sum", "cumsum", "pow", "exp2")
        return is_inexact or not is_plain or not _is_whole_number(result, step.dtype)

    def add_rounding(self, step: Step, slot: int, arguments: list[Any], result: Tensor) -> None:
        precision, size = self.precision, result.abs()
        fine = self.fine_amplitude(step, slot, arguments, result, size)
        narrow = None if result.is_complex() else precision.narrow_type(step)
        later = self.stored_as.get(step) if narrow is None else narrow
        if narrow is not None and step in self.used:
            coarse = narrow_amplitude(size, narrow)
            if step.name in ("add", "sub") and all(
                self.dtypes.get(each) == narrow for each in step.reads
            ):
                coarse = torch.minimum(
                    coarse, torch.minimum(*elementwise.addends_of(step, arguments))
                )
            whole = torch.hypot(fine, coarse.nan_to_num_(0, 0, 0))
        else:
            if later is not None and is_narrow(later) and precision.operands != torch.float64:
                self.unrounded[slot] = later
            narrow, whole = None, fine
        if (other := self.row_dots.other_terms(step, result)) is not None:
            whole = torch.hypot(whole, self.amplitude_of_row_dots(*other).view(whole.shape))
        is_product = step.name in ops.PRODUCTS
        self.bounds.roundings[slot] = Rounding(
            fine,
            narrow,
            whole,
            arguments[1] if step.name in ("cumsum", "cumprod") and result.ndim > 0 else None,
            (is_product and precision.truncates) or (step in self.terms and precision.tf32),
        )

    def amplitude_of_row_dots(self, product: Step, terms: Tensor) -> Tensor:
        """The error of summing each row of `terms`, which is O·d_O, with O rounded to the type in
        which `product` stores it. row_dots.py explains why a kernel does that."""
        precision = self.precision
        stored = precision.narrow_type(product) or self.stored_as.get(product)
        is_wide = stored is None or precision.operands == torch.float64
        u = precision.roundoff if is_wide else roundoff_of(stored)
        rounded = u * torch.hypot(terms.norm(dim=-1), _OF_A_SUM * terms.sum(-1))
        return torch.hypot(rounded, _OF_A_SUM * sums.bound_of_rows(terms, precision))

    def underflow_of_other_factor(self, product: Step, arguments: list[Any]) -> float:
        """For p·(a / b), a kernel may compute (p / b)·a, as flash attention does with its weights.
        In f16, p / b may then underflow."""
        dividend = max(self.dividends.get(self.tape.storages[slot], 0) for slot in product.reads)
        underflow = roundoff_of(torch.float16) * torch.finfo(torch.float16).tiny
        return float(
            underflow * dividend * math.sqrt(ops.terms_of_product(product.name, arguments))
        )

    def fine_amplitude(
        self, step: Step, slot: int, arguments: list[Any], result: Tensor, size: Tensor
    ) -> Tensor:
        precision, u = self.precision, self.precision.roundoff
        if step.kind is Kind.SUM:
            fine = _OF_A_SUM * sums.bound_of_sum(step, arguments, result, precision) + u * size
            if step.name in ops.MATRIX_PRODUCTS or step.name == "convolution":
                self.products[slot] = sums.error_of_addend(step, arguments, precision)
            if step.name in ops.MATRIX_PRODUCTS and self.dividends:
                fine = fine + self.underflow_of_other_factor(step, arguments)
            if precision.rearranged and step.name not in ops.ROW_SUMS:
                fine = (fine + rearranged.OF_A_TRANSFORM * u * size).nan_to_num_(0, 0, 0)
                fine = rearranged.pooled(fine.square_()).sqrt_()
        elif step.kind is Kind.ELEMENTWISE:
            fine = elementwise.amplitude_of(step, arguments, size, precision)
            if step.name == "div" and precision.narrow_type(step) == torch.float16:
                dividend = torch.as_tensor(arguments[0]).double().nan_to_num(0, 0, 0)
                self.dividends[slot] = float(dividend.square().mean().sqrt())
            if self.gain > 1:
                fine = fine * self.gain
            if step in self.terms:
                fine = fine + precision.operand_roundoff * size
            if step.name == "add" and len(step.reads) == 2:
                for product, addend in ((0, 1), (1, 0)):
                    carried = self.products.get(self.tape.storages[step.reads[product]], 0)
                    if carried:
                        fine = fine + _OF_A_SUM * carried * arguments[addend].abs()
        elif step.kind is Kind.UNKNOWN:
            typical = size.nan_to_num(0, 0, 0).square().mean().sqrt()
            fine = _GUESSED_ROUNDOFFS * u * (size + typical)
        else:
            fine = u * size
        return size.clamp(max=precision.flushed_below).add_(fine).nan_to_num_(0, 0, 0)


def bounds_of(tape: Tape, precision: Precision) -> Bounds:
    return _Measurer(tape, precision).run()
