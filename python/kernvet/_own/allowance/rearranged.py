"""What a kernel is allowed that computes the function by another algorithm.

Under the preset `rearranged`, an error is held to the size of the terms around it, and not to that
of its own result. Winograd and FFT mix neighbouring outputs, and a chunked scan takes differences
of running sums, so their small results are as far off as their large ones.
"""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from kernvet._own.tape import aten as ops
from kernvet._own.tape.aten import Kind
from kernvet._own.tape.steps import Step, Tape

_LEAST_GAIN, _CHUNK = 4, 64
_LEAST_LOOP = 8  # turns; a function with no loop may repeat an op a few times
OF_A_TRANSFORM = 24  # roundoffs of a result, by which an FFT may err however few terms the sum has


def loop_length(tape: Tape) -> int:
    """About how many turns the function's loop makes: the most that one arithmetic op repeats."""
    steps = tape.steps[: tape.forward_steps]
    names = Counter(step.name for step in steps if step.kind in (Kind.ELEMENTWISE, Kind.SUM))
    return max(names.values(), default=0)


def has_cumulative_op(tape: Tape) -> bool:
    """Whether the function scans with an op such as cumsum, and so needs no loop."""
    return any(step.name.startswith("cum") for step in tape.steps)


def gain_of(tape: Tape) -> float:
    """The factor on each elementwise error. A chunked scan rounds the sum of a whole chunk's log
    gates where the loop rounds one."""
    return min(_LEAST_GAIN + loop_length(tape), _CHUNK)


def written_out_products(tape: Tape) -> set[Step]:
    """The multiplications that are terms of a matrix product: those of two tensors that are then
    summed, and outer products that are then added to a state."""
    summed: set[int] = set()
    added: set[int] = set()
    found = set()
    for step in reversed(tape.steps):
        own = {tape.storages[slot] for slot in step.results if slot is not None}
        operands = {tape.storages[slot] for slot in step.reads}
        if step.name == "mul" and len(operands) == 2:
            if own & summed or (own & added and step.is_outer):
                found.add(step)
        elif step.name in ops.ROW_SUMS or (step.kind in (Kind.EXACT, Kind.CAST) and own & summed):
            summed |= operands
        elif step.name in ("add", "sub") or (step.kind in (Kind.EXACT, Kind.CAST) and own & added):
            added |= operands
    return found


def has_products(tape: Tape) -> bool:
    names = {step.name for step in tape.steps}
    return bool(names & ops.PRODUCTS or written_out_products(tape))


def pooled(variance: Tensor) -> Tensor:
    """Raises each variance to the mean of its line along any axis, and to that of the tensor."""
    finite = variance.masked_fill(variance > 1e250, 0)
    for dims in (*range(variance.ndim), None) if variance.numel() > 1 else ():
        variance = torch.maximum(variance, finite.mean(dims, keepdim=True))
    return variance


def gates_of(tape: Tape) -> list[str]:
    """The inputs that reach an exp or a running product, or that multiply a loop's state,
    through no matrix product."""
    reaching: set[int] = set()
    steps = tape.steps[: tape.forward_steps]
    if loop_length(tape) >= _LEAST_LOOP:
        states = {step.results[0] for step in steps if step.name == "add"}
        for step in (
            each for each in steps if each.name == "mul" and states.intersection(each.reads)
        ):
            reaching.update(tape.storages[slot] for slot in step.reads if slot not in states)
    for step in reversed(steps):
        own = {tape.storages[slot] for slot in step.results if slot is not None}
        is_product = step.name in ops.PRODUCTS
        if step.name in ("exp", "exp2", "cumprod") or (own & reaching and not is_product):
            reaching.update(tape.storages[slot] for slot in step.reads)
    return [name for name, slot in tape.inputs.items() if slot in reaching]


def length_of_time(gate: str, tape: Tape) -> int:
    """The gate's longest axis along which the function may scan."""
    is_parallel, turns = has_cumulative_op(tape), loop_length(tape)
    shape = tape.sources[tape.inputs[gate]].shape
    return max((length for length in shape if is_parallel or length <= turns), default=1)


def variance_of_terms(gate: str, tape: Tape, variances: Mapping[str, Tensor]) -> float:
    """Kernels take a gate's gradient as the running sum of q·d_q - k·d_k, whose terms cancel. This
    is the mean variance of such a term, given the `variances` of the other gradients."""
    others = [n for n in tape.inputs if "d_" + n in variances and n != gate]
    terms = (tape.sources[tape.inputs[n]].square() * variances["d_" + n] for n in others)
    total = max((float(each.nan_to_num_(0, 0).sum()) for each in terms), default=0.0)
    return float(total / max(tape.sources[tape.inputs[gate]].numel(), 1))
