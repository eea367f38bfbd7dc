"""Which of an op's inputs and options go to which of a function's parameters."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from kernvet._schema import Schema

_GRADIENT_NAMES = ("grad_output", "grad_out", "dout")


def _is_required(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    return parameter.default is parameter.empty and not variadic


class Binding:
    """Matches one function's parameters to one op.

    A parameter may have the op's own name, such as `q`, or a usual name from other libraries, such
    as `query`. If the function has both, the op's own name wins.
    """

    def __init__(
        self,
        schema: Schema,
        parameters: Mapping[str, inspect.Parameter],
        asked: Collection[str] = (),
    ) -> None:
        """`asked` holds the names in `requires` and `fixed`."""
        self.schema, self.parameters = schema, parameters
        # An input or option on request, such as `activation`, goes only to a function that asks for
        # it. A parameter with no default asks too.
        wanted = {*asked, *(name for name, each in parameters.items() if _is_required(each))}
        wanted |= {
            own for name, meanings in schema.usual_names if name in wanted for own in meanings
        }
        withheld = set(schema.on_request) - wanted
        self.offered = [name for name in schema.inputs + schema.options if name not in withheld]
        self.upstream = list(schema.upstream.values())
        self.usual: dict[str, tuple[str, ...]] = {}  # each usual name, and the op's names for it
        of_gradient = [(name, self.upstream[:1]) for name in _GRADIENT_NAMES if self.upstream]
        for name, meanings in (*schema.usual_names, *of_gradient):
            taken = {*parameters, *(own for each in self.usual.values() for own in each)}
            free = tuple(own for own in meanings if own not in taken | withheld)
            # A window_size that is one number means different things in different libraries.
            if name in parameters and (free or not meanings) and not self._is_one_number(name):
                self.usual[name] = free
        self.own = [name for name in self.offered if name in parameters]
        # These are outputs to write into. One such as out=None keeps its default unless asked for.
        self.buffers = [
            name
            for name in schema.outputs
            if name in parameters and (_is_required(parameters[name]) or name in asked)
        ]
        self.to_kwargs: list[str] = []
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            required = [self.usual[name] for name in self.usual if _is_required(parameters[name])]
            placed = {*self.own, *(own for each in required for own in each)}
            self.to_kwargs = [name for name in self.offered if name not in placed]
        carried = {*self.own, *self.to_kwargs, *(o for each in self.usual.values() for o in each)}
        # All the inputs and options that reach the function, by the op's names.
        self.taken = [name for name in self.offered if name in carried]

    def _is_one_number(self, name: str) -> bool:
        return name == "window_size" and isinstance(self.parameters[name].default, int)

    def misfit(self, function_name: str) -> str | None:
        """Says why the function cannot be a kernel of this op, or returns None if it can."""
        for name, each in self.parameters.items():
            if _is_required(each) and name not in [*self.offered, *self.usual, *self.buffers]:
                passed = ", ".join(self.offered)
                return (
                    f"{function_name} needs {name!r}, but {self.schema.name} passes only: {passed}"
                )
        if missing := [name for name in self.schema.operands if name not in self.taken]:
            return f"{function_name} must take the arguments {', '.join(missing)} by name"
        gradients = [name for name in self.buffers if name in self.schema.gradients.values()]
        if gradients and not self.takes_upstream():
            buffer, upstream = gradients[0], self.upstream[0]
            return f"{function_name} takes the buffer {buffer}, so it must take {upstream} too"
        return None

    def own_name(self, name: str) -> str:
        """The op's name for a parameter that has a usual one."""
        return next(iter(self.usual.get(name, ())), name)

    def needs_usual_names(self) -> bool:
        return any(_is_required(self.parameters[name]) for name in self.usual) or any(
            name not in self.own + self.to_kwargs for name in self.schema.operands
        )

    def refuse_unasked(self, names: Collection[str | None]) -> None:
        """Refuses a setting such as outputs=["residual_out"] if the function gets no `residual`.

        No case would have that output, so the check would pass without judging it.
        """
        for name in filter(None, names):
            source = name.removeprefix("d_").removesuffix("_out")
            if (
                source in self.schema.on_request
                and source in self.schema.inputs
                and source not in self.taken
            ):
                raise ValueError(
                    f"the settings name {name}, but the function is given no {source}; "
                    f"pass requires=[{source!r}], or give that parameter no default"
                )

    def drawn_upstream(self, declared: Collection[str | None]) -> list[str]:
        """The upstream gradients that a case may have. `declared` are the outputs, if known."""
        has_requests = any(name in self.schema.on_request for name in self.taken)

        def is_drawn(output: str, name: str) -> bool:
            if self.takes_upstream():
                return name in self.taken
            return has_requests and (not declared or output in declared)

        return [
            name
            for output, name in self.schema.upstream.items()
            if name not in self.schema.on_request or is_drawn(output, name)
        ]

    def takes_upstream(self) -> bool:
        return any(name in self.taken for name in self.upstream)

    def names_upstream(self) -> bool:
        """Whether a parameter is named for an upstream gradient. **kwargs does not count."""
        return any(name in self.own or (name,) in self.usual.values() for name in self.upstream)

    def unused(self) -> list[str]:
        return [
            name
            for name, each in self.parameters.items()
            if name not in [*self.own, *self.usual, *self.buffers]
            and each.kind is not each.VAR_KEYWORD
        ]

    def implied(self) -> dict[str, str]:
        """The options that the names fix. As in PyTorch, is_causal aligns the mask top left."""
        implies_alignment = "is_causal" in self.usual and "align" not in self.own + self.to_kwargs
        return {"align": "top_left"} if implies_alignment else {}

    def exclusive(self) -> list[str]:
        """As in PyTorch, attn_mask is a mask or a bias, and never goes with is_causal."""
        if "attn_mask" not in self.usual:
            return []
        return [*self.usual["attn_mask"], *self.usual.get("is_causal", ())]

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {name: values.get(name) for name in self.own + self.to_kwargs + self.buffers}
        for name, meanings in self.usual.items():
            arguments[name] = next((values[own] for own in meanings if own in values), None)
        if "attn_mask" in self.usual and (mask := arguments["attn_mask"]) is not None:
            arguments["attn_mask"] = mask[(None,) * (values["q"].ndim - mask.ndim)]
        no_window = "window_size" in self.usual and arguments["window_size"] == (-1, -1)
        if no_window and self.parameters["window_size"].default is None:
            arguments["window_size"] = None
        if "enable_gqa" in self.usual:
            arguments["enable_gqa"] = True
        return arguments
