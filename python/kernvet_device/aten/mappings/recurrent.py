"""Recurrent layers. They are steered away from cuDNN, to the fused cells that are mapped here.

A cell's workspace is read only by its own backward op, and has the size that it has on a GPU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernvet_device.aten.mappings.table import as_kernel, maps

_layers = torch.library.Library("aten", "IMPL")


def _without_cudnn(op: Any) -> Callable[..., Any]:
    def layer(*arguments: Any) -> Any:
        was_enabled = torch._C._get_cudnn_enabled()
        torch._C._set_cudnn_enabled(False)
        try:
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)
        finally:
            torch._C._set_cudnn_enabled(was_enabled)

    return as_kernel(layer)


def steer_away_from_cudnn() -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        overloads = getattr(torch.ops.aten, name)
        for op in (overloads.input, overloads.data):
            for key in ("AutogradCUDA", "CUDA"):
                _layers.impl(op, _without_cudnn(op), key)


@maps("_cudnn_rnn_flatten_weight")
def flatten_weights(weights: list[Tensor], *_: Any) -> Tensor:
    """Only cuDNN needs the weights to share a buffer, so they stay where they are."""
    return torch.cat([weight.flatten() for weight in weights])


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@maps("_thnn_fused_lstm_cell")
def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    admit, forget, emit = admit.sigmoid(), forget.sigmoid(), emit.sigmoid()
    candidate = candidate.tanh()
    new_cell = forget * cell + admit * candidate
    return emit * new_cell.tanh(), new_cell, torch.cat([admit, forget, candidate, emit], 1)


@maps("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    d_hidden: Tensor | None,
    d_new_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    admit, forget, candidate, emit = workspace.chunk(4, 1)
    squashed = new_cell.tanh()
    d_hidden = torch.zeros_like(cell) if d_hidden is None else d_hidden
    d_total = _biased(d_hidden * emit * (1 - squashed.square()), d_new_cell)
    d_gates = torch.cat(
        [
            d_total * candidate * admit * (1 - admit),
            d_total * cell * forget * (1 - forget),
            d_total * admit * (1 - candidate.square()),
            d_hidden * squashed * emit * (1 - emit),
        ],
        1,
    )
    return d_gates, d_total * forget, d_gates.sum(0) if has_bias else None


@maps("_thnn_fused_gru_cell")
def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, update = (input_reset + hidden_reset).sigmoid(), (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (hidden - new), torch.cat([reset, update, new, hidden, hidden_new], 1)


@maps("_thnn_fused_gru_cell_backward")
def gru_cell_backward(
    d_out: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    reset, update, new, hidden, hidden_new = workspace.chunk(5, 1)
    d_update = d_out * (hidden - new) * update * (1 - update)
    d_new = d_out * (1 - update) * (1 - new.square())
    d_reset = d_new * hidden_new * reset * (1 - reset)
    d_from_input = torch.cat([d_reset, d_update, d_new], 1)
    d_from_hidden = torch.cat([d_reset, d_update, d_new * reset], 1)
    d_biases = (d_from_input.sum(0), d_from_hidden.sum(0)) if has_bias else (None, None)
    return d_from_input, d_from_hidden, d_out * update, *d_biases
