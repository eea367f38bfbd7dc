"""Records a whole call on a tape: the forward pass, and then autograd's backward pass."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernvet._own.tape.aten import is_continuous
from kernvet._own.tape.recorder import Recorder, Watcher
from kernvet._own.tape.steps import Output, Override, Tape
from kernvet._own.tape.wide import Wide


@contextlib.contextmanager
def _plain_modes() -> Iterator[None]:
    """Overrides the caller's autograd and autocast modes. scaled_dot_product_attention runs as
    plain ops, in its operands' type, so that its roundings show on the tape."""
    flags = torch.backends.cuda
    was_allowed = flags.fp16_bf16_reduction_math_sdp_allowed()
    flags.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            sdpa_kernel([SDPBackend.MATH]),
        ):
            yield
    finally:
        flags.allow_fp16_bf16_reduction_math_sdp(was_allowed)


def _output(value: Tensor, is_gradient: bool) -> Output:
    is_wide = type(value) is Wide
    exact = value.exact if is_wide else value
    dense = exact.detach().to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    return Output(value.slot if is_wide else None, value.dtype, dense, is_gradient)


def record(
    function: Callable[[dict[str, Tensor]], dict[str, Tensor]],
    inputs: Mapping[str, Tensor],
    leaves: Sequence[str] = (),
    upstream: Callable[[str, Output], Tensor | None] = lambda *_: None,
    overrides: Mapping[int, Override] | None = None,
    watch: Watcher | None = None,
) -> Tape:
    """Records `function` on `inputs`, and its backward pass if `leaves` names inputs to
    differentiate. `upstream` supplies each output's upstream gradient. The gradient of the leaf
    NAME becomes the output d_NAME."""
    recorder = Recorder(overrides or {}, watch)
    tape = recorder.tape
    with _plain_modes():
        given = {
            name: recorder.source(each) if is_continuous(each.dtype) else each
            for name, each in inputs.items()
        }
        tape.inputs = {name: each.slot for name, each in given.items() if type(each) is Wide}
        for name in leaves:
            given[name].requires_grad_()
        with recorder:
            copies = {name: each.clone() for name, each in given.items()}
            returned = function(dict(copies))
        outputs = {name: recorder.lifted(each) for name, each in returned.items()}
        tape.outputs = {name: _output(each, False) for name, each in outputs.items()}
        tape.forward_steps = len(tape.steps)
        tape.differentiable = [
            name for name, each in returned.items() if type(each) is Wide and each.requires_grad
        ]
        tape.overwritten = [
            name
            for name, each in copies.items()
            if type(each) is Wide and tape.storages[each.slot] in recorder.written
        ]
        gradients = {name: upstream(name, tape.outputs[name]) for name in tape.differentiable}
        seeds = {n: recorder.source(each) for n, each in gradients.items() if each is not None}
        if seeds and leaves:
            recorder.is_backward = True
            with recorder:
                found = torch.autograd.grad(
                    [returned[name] for name in seeds],
                    [given[name] for name in leaves],
                    [each.clone() for each in seeds.values()],
                    allow_unused=True,
                )
            for name, each in zip(leaves, found, strict=True):
                if each is not None:
                    tape.outputs["d_" + name] = _output(each, True)
    tape.mark_last_uses()

    def drawn_before(name: str, _: Output) -> Tensor | None:
        return gradients.get(name)

    tape.again = lambda other: record(function, inputs, leaves, drawn_before, other)
    return tape
