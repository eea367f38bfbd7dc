"""One call of a Python kernel on one case, with its gradients by autograd."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernvet._arrays import Bits, as_numpy, as_torch
from kernvet._gpu.device import DeviceCopy, as_emulated_cuda
from kernvet._gpu.stand_in import skimming
from kernvet._kernel import results
from kernvet._kernel.earlier import EarlierResults
from kernvet._kernel.parameters import Binding
from kernvet._kernel.settings import Settings

Tensors = dict[str, Any]


def _always_compiling() -> contextlib.AbstractContextManager[None]:
    """After a few variants of a function, torch.compile would run the plain function instead."""
    if (dynamo := sys.modules.get("torch._dynamo")) is None:
        return contextlib.nullcontext()
    unlimited: contextlib.AbstractContextManager[None] = dynamo.config.patch(
        cache_size_limit=sys.maxsize, accumulated_cache_size_limit=sys.maxsize
    )
    return unlimited


class BoundFunction:
    """A user's function as the kernel of one op."""

    def __init__(self, function: Callable[..., Any], binding: Binding, settings: Settings) -> None:
        self.function, self.binding, self.settings = function, binding, settings
        self.schema = binding.schema
        self.has_emulated_tensors = False  # whether they are CUDA tensors of the emulated GPU
        self.is_hollow = False  # whether the next case is; see properties/draw/hollow.h
        self.requires_grad = ""  # of the next case; see properties/op/requires_grad.h
        # The outputs that it must return, in order, and the inputs that it may change.
        self.declared = settings.outputs or self.schema.returned
        self.overwritten = [*map(binding.own_name, settings.overwrites), *self.schema.overwritten]

    def run(
        self,
        bits: Mapping[str, Bits],
        options: dict[str, Any],
        memory: Any,
        earlier: EarlierResults,
    ) -> tuple[list[str], list[str]]:
        """Fills the output tensors in `bits`. Returns the outputs that the function gave, and notes
        for the report. `memory` holds the bytes of all the tensors, and of their guards."""
        schema, with_torch = self.schema, self.settings.arrays == "torch"
        shared = {name: (as_torch if with_torch else as_numpy)(each) for name, each in bits.items()}
        device = DeviceCopy(memory, self.settings.device) if self.settings.is_on_device() else None
        placed = device.views_of(shared) if device else shared
        if self.has_emulated_tensors:
            placed = {name: as_emulated_cuda(name, each) for name, each in shared.items()}
        inputs = {name: placed[name] for name in schema.inputs if name in shared}
        buffers = {name: placed[name] for name in self.binding.buffers if name in shared}
        upstream = {out: inputs[name] for out, name in schema.upstream.items() if name in inputs}
        values = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in options.items()
        }
        with skimming(inputs) if self.is_hollow else contextlib.nullcontext():
            by_autograd = with_torch and upstream and not self.binding.names_upstream()
            leaves = self._make_leaves(inputs, shared) if by_autograd else {}
            if with_torch and not upstream:
                for name in inputs.keys() & self.requires_grad.split("+"):
                    inputs[name] = inputs[name].detach().requires_grad_()
            returned = self.function(**self.binding.arguments(values | inputs | buffers))
            named = self._outputs_in(returned, inputs, buffers, shared)
            # With d_out in its **kwargs, a function may return its own gradients, or have none.
            is_followed = any(getattr(named.get(name), "requires_grad", False) for name in upstream)
            if self.binding.takes_upstream() and (named.keys() & leaves or not is_followed):
                leaves = {}
            # A declared output that is missing is a finding of its own kind.
            if leaves and all(name in named or name not in self.declared for name in upstream):
                named = results.gradients(named, upstream, leaves, bool(self.requires_grad)) | named
        if self.is_hollow:
            return [], []
        if device:
            device.copy_back()
        stored = {name: result for name, result in named.items() if name in shared}
        if not stored and not any(name in shared for name in self.declared):
            raise TypeError(f"it returned none of {', '.join(schema.outputs)}")
        for name, result in stored.items():
            results.store(name, result, shared[name])
        earlier.look_again()
        earlier.keep(stored, device.copy if device else memory)
        notes = (results.type_note(name, each, shared[name]) for name, each in stored.items())
        return list(named), [note for note in notes if note]

    def _make_leaves(self, inputs: Tensors, shared: Tensors) -> Tensors:
        """Replaces each input whose gradient the case asks for with one that requires a gradient.
        Returns autograd's leaves, under the names of their gradients."""
        leaves = {}
        for name, tensor in inputs.items():
            if self.schema.gradients.get(name) not in shared:
                continue
            # Autograd lets no leaf be changed in place, so such an input becomes a copy of one.
            in_place = name in self.overwritten
            leaf = (tensor.clone() if in_place else tensor.detach()).requires_grad_()
            inputs[name] = tensor.detach().copy_(leaf) if in_place else leaf
            leaves[self.schema.gradients[name]] = leaf
        return leaves

    def _outputs_in(
        self, returned: Any, inputs: Tensors, buffers: Tensors, shared: Tensors
    ) -> Tensors:
        """Collects the outputs that were returned, written into buffers, or left in inputs."""
        schema = self.schema
        # Each of these inputs becomes the output NAME_out, as residual becomes residual_out.
        changed = [
            name
            for name in self.overwritten
            if name in (*schema.overwritten, *schema.on_request) and f"{name}_out" in schema.outputs
        ]
        if returned is None and "out" not in buffers:
            others = [name for name in self.overwritten if name not in changed or schema.returned]
            returned = results.in_place(others, inputs, shared)
        if isinstance(returned, Mapping):
            returned = schema.named(returned)
        named = {f"{name}_out": inputs[name] for name in changed if name in inputs}
        if returned is not None or not named:
            # An error message suggests the first outputs, so those that were not asked for go last.
            known = sorted(schema.outputs, key=lambda n: n in schema.on_request and n not in shared)
            named |= results.by_name(returned, known, self.declared, buffers)
        return named

    @contextlib.contextmanager
    def torch_state(self, bits: Mapping[str, Bits], options: dict[str, Any]) -> Iterator[None]:
        """Seeds torch's generator for one `run`, so that the kernel's dropout repeats.

        The case alone says whether autograd is on, whatever mode the caller is in. Many kernels
        take their fast path only when it is off, as it is in inference.
        """
        if self.settings.arrays != "torch":
            yield
            return
        import torch

        # An op of the user's own may have an option `seed` with another meaning.
        seed = 0 if self.schema.returned else options.get("seed", 0)
        has_gradients = any(name in bits for name in self.schema.upstream.values())
        on_cpu = not (self.settings.is_on_device() or self.has_emulated_tensors)
        with (
            torch.random.fork_rng([] if on_cpu else None),
            torch.inference_mode(False),
            torch.set_grad_enabled(has_gradients or self.requires_grad == "none"),
            _always_compiling(),
        ):
            (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
            yield
