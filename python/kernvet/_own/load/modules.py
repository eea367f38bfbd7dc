"""An nn.Module as a function, with its parameters and its float buffers as inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from kernvet._own.load.program import RESERVED, Invalid, Tensors
from kernvet._own.load.values import Values, rounded

CONSTRUCTION_SEED = 42  # as in KernelBench


def _state_of(module: torch.nn.Module) -> dict[str, Tensor]:
    named = (*module.named_parameters(), *module.named_buffers())
    return {path: each for path, each in named if each.is_floating_point()}


def _call_with(module: torch.nn.Module, state: Tensors, *arguments: Any, **named: Any) -> Any:
    counters = {
        p: each.clone() for p, each in module.named_buffers() if not each.is_floating_point()
    }
    return functional_call(module, counters | state, arguments, named)


class ModuleState:
    def __init__(self, module: torch.nn.Module, taken: Collection[str]) -> None:
        """`taken` holds the names of the op's other inputs, its options and its sizes."""
        self.module, self.state = module, _state_of(module)
        self.paths: dict[str, str] = {}  # such as {"project_weight": "project.weight"}
        for path in self.state:
            name = path.replace(".", "_")
            name = name if name[0].isalpha() else f"layer_{name}"
            while name in taken or name in RESERVED or name in self.paths:
                name += "_"
            self.paths[name] = path
        learned = {path for path, each in module.named_parameters() if each.requires_grad}
        self.constants = {name for name, path in self.paths.items() if path not in learned}

    def draw(self, values: Values) -> Tensors:
        """Returns the module's own values, with noise added to any that start as one constant.
        Weights of all ones and biases of all zeros would hide a kernel that ignores them, and
        weights that never change would hide one that keeps a copy of the first that it saw."""
        drawn = {}
        for name, path in self.paths.items():
            own = self.state[path].detach().cpu().double()
            is_learned = name not in self.constants or path.rpartition(".")[2].startswith(
                "running_"
            )
            if is_learned and own.numel() > 0 and own.min() == own.max():
                own = own + (values.unit(name, own.shape) - 0.5) * (own.abs().max() or 1)
            elif is_learned and values.varies_weights:
                own = own * (values.unit(name, own.shape) + 0.5)
            drawn[name] = rounded(own, values.dtype)
        return drawn

    def validate(self, inputs: Tensors) -> None:
        for name, path in self.paths.items():
            wanted = list(self.state[path].shape)
            if name not in inputs:
                raise Invalid(f"{name} is missing; it is the module's {path}")
            if list(inputs[name].shape) != wanted:
                raise Invalid(f"{name} has shape {list(inputs[name].shape)}, expected {wanted}")

    def call(self, inputs: Tensors, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        state = {path: inputs[name] for name, path in self.paths.items()}
        return _call_with(self.module, state, *arguments, **named)

    def call_other(
        self,
        other: torch.nn.Module,
        inputs: Tensors,
        arguments: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Any:
        """Calls the module under test with this module's parameters. Each goes to the parameter
        with the same path, or else to the first free one with the same shape."""
        theirs = _state_of(other)
        free = [path for path in theirs if path not in self.state]
        state = {}
        for name, path in self.paths.items():
            shape = self.state[path].shape
            fitting = [each for each in free if theirs[each].shape == shape]
            if path in theirs and theirs[path].shape == shape:
                state[path] = inputs[name]
            elif fitting:
                free.remove(fitting[0])
                state[fitting[0]] = inputs[name]
            elif name not in self.constants:
                raise TypeError(
                    f"{type(other).__name__} has no parameter to take the reference's {path}, of "
                    f"shape {list(shape)}; it has {', '.join(theirs) or 'none'}"
                )
        return _call_with(other, state, *arguments, **named)


def is_module(value: Any) -> bool:
    """Whether `value` is an nn.Module, or a subclass of it."""
    return issubclass(value if isinstance(value, type) else type(value), torch.nn.Module)
