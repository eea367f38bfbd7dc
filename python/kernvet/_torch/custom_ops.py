"""Each op as torch.ops.kernvet.OP and OP_backward, which is what a trace records.

OP takes every input, and then the options by name. It returns a list: what kernvet.torch.OP
returns, and then what backward reads.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import OWN_NAMES, to_json
from kernvet._schema import schema_of
from kernvet._torch.passes import gradients_of, returned_by, run_pass, written_by
from kernvet._torch.shapes import output_layouts

OPTION_TYPES = {
    "flag": "bool",
    "integer": "SymInt",
    "unsigned64": "SymInt",
    "real": "float",
    "word": "str",
    "words": "str",
    "pair": "SymInt[]",
    "list": "SymInt[]",
}


def _present(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    """The dispatcher leaves out the last arguments if they are None."""
    return {name: value for name, value in zip(names, values, strict=False) if value is not None}


def _is_plain(option: Any) -> bool:
    if isinstance(option, (list, tuple)):
        return all(_is_plain(each) for each in option)
    return isinstance(option, (int, float, str, torch.dtype, torch.SymInt, torch.SymFloat))


class CustomOp:
    def __init__(self, op: str) -> None:
        self.op = op
        self.schema = schema_of(op)
        self.inputs = [name for name in self.schema.inputs if not name.startswith("d_")]
        self.kinds = dict(_core.option_kinds(op))
        self.returned = returned_by(op)
        self.written = written_by(op)
        tensors = ", ".join(f"Tensor? {name}=None" for name in self.inputs)
        options = ", ".join(
            f"{OPTION_TYPES[kind]}? {name}=None" for name, kind in self.kinds.items()
        )
        forward = self._define(op, f"{tensors}, *, {options}", self._forward, self._fake_forward)
        self.forward = getattr(torch.ops.kernvet, op).default
        if self.schema.gradients:
            arguments = f"Tensor[] tensors, str names, str wanted, *, {options}"
            self.backward = self._define(
                f"{op}_backward", arguments, self._backward, self._fake_backward
            )
            forward.register_autograd(self._differentiate, setup_context=self._save)

    @staticmethod
    def _define(
        name: str, arguments: str, run: Callable[..., Any], fake: Callable[..., Any]
    ) -> Any:
        defined = torch.library.custom_op(
            f"kernvet::{name}", run, mutates_args=(), schema=f"({arguments}) -> Tensor[]"
        )
        defined.register_fake(fake)
        return defined

    def _text_of(self, options: Mapping[str, Any]) -> str:
        given = {name: value for name, value in options.items() if value is not None}
        # The dispatcher's integers are signed.
        unsigned = {name: given[name] % 2**64 for name in given if self.kinds[name] == "unsigned64"}
        return to_json(given | unsigned)

    def _forward(self, *inputs: Tensor | None, **options: Any) -> list[Tensor]:
        tensors = _present(self.inputs, inputs)
        return list(run_pass(self.op, tensors, self._text_of(options), self.written).values())

    def _fake_forward(self, *inputs: Tensor | None, **options: Any) -> list[Tensor]:
        tensors = _present(self.inputs, inputs)
        layouts = output_layouts(self.op, tensors, _present([*options], [*options.values()]))
        made = (layouts[name] for name in self.written if name in layouts)
        first = next(iter(tensors.values()))
        return [first.new_empty(shape, dtype=dtype) for shape, dtype in made]

    def _backward(
        self, tensors: list[Tensor], names: str, wanted: str, **options: Any
    ) -> list[Tensor]:
        named, text = dict(zip(names.split(), tensors, strict=True)), self._text_of(options)
        # A trace cannot hold a layer's workspace, so its stages are computed again.
        saved = _core.LayerWorkspace()
        if self.op == "layer":
            inputs = {name: named[name] for name in self.inputs if name in named}
            run_pass(self.op, inputs, text, self.written, saved=saved)
        gradients = gradients_of(self.op, wanted.split())
        return list(run_pass(self.op, named, text, gradients, True, saved).values())

    def _fake_backward(
        self, tensors: list[Tensor], names: str, wanted: str, **_: Any
    ) -> list[Tensor]:
        named = dict(zip(names.split(), tensors, strict=True))
        return [named[name].new_empty(named[name].shape) for name in wanted.split()]

    def _names_written(self, tensors: Mapping[str, Any]) -> list[str]:
        """An output NAME_out exists only beside the input NAME."""
        return [name for name in self.written if not name.endswith("_out") or name[:-4] in tensors]

    def _save(self, ctx: Any, inputs: Any, keyword_only_inputs: Any, output: list[Tensor]) -> None:
        tensors = _present(self.inputs, inputs)
        ctx.written, ctx.options = self._names_written(tensors), keyword_only_inputs
        results = dict(zip(ctx.written, output, strict=True))
        ctx.mark_non_differentiable(
            *(t for name, t in results.items() if name not in self.returned)
        )
        tensors |= {name: t for name, t in results.items() if name in self.schema.saved}
        ctx.names = list(tensors)
        ctx.save_for_backward(*tensors.values())

    def _differentiate(self, ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
        needed = dict(zip(self.inputs, ctx.needs_input_grad, strict=False))
        leaves = [name for name, is_needed in needed.items() if is_needed]
        gradients_of(self.op, leaves)
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        for name, gradient in zip(ctx.written, upstream, strict=True):
            if name in self.returned:
                tensors[f"d_{name}"] = gradient
        gradients = self.backward(
            list(tensors.values()), " ".join(tensors), " ".join(leaves), **ctx.options
        )
        by_name = dict(zip(leaves, gradients, strict=True))
        return tuple(by_name.get(name) for name in needed)

    def _takes(self, name: str, value: Any) -> bool:
        if name not in self.inputs:
            return name in self.kinds and _is_plain(value)
        if not isinstance(value, Tensor) or not value.is_cpu:
            return False
        # A compiler traces backward at once, even if it is never called.
        needs_gradient = value.requires_grad and torch.is_grad_enabled() and self.op != "quantize"
        return name in self.schema.gradients or not needs_gradient

    def _by_name(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """PyTorch 2.5's Dynamo follows neither `|` of dicts nor a zip of unequal lengths."""
        return {**{self.inputs[place]: each for place, each in enumerate(arguments)}, **named}

    def can_record(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
        """Whether the custom op takes these arguments as they are. Any other call goes to the eager
        function, which converts or refuses it."""
        given = self._by_name(arguments[: self.schema.positional], named)
        return len(given) == len(arguments) + len(named) and all(
            self._takes(name, value) for name, value in given.items() if value is not None
        )

    def record(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """kernvet.torch.OP, in Python that Dynamo can follow."""
        given = self._by_name(arguments, named)
        options = {}
        for name, value in given.items():
            if name in self.inputs or value is None:
                continue
            if isinstance(value, torch.dtype):
                options[name] = OWN_NAMES[str(value).removeprefix("torch.")]
            elif self.kinds.get(name) == "unsigned64" and value >= 2**63:
                options[name] = value - 2**64
            else:
                options[name] = value
        inputs = [given.get(name) for name in self.inputs]
        if self.op == "quantize":
            return tuple(self.forward(*[t if t is None else t.detach() for t in inputs], **options))
        results = self.forward(*inputs, **options)
        return (results[0], results[1]) if given.get("residual") is not None else results[0]
