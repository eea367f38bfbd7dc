"""The fused kernels behind scaled_dot_product_attention: flash, memory-efficient and cuDNN.

PyTorch chooses among them as it does on a GPU. All three are computed here by the plain equations
in f32. Their results differ in number and layout, between kernels and between releases, so each
op's meta kernel is asked for those.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet_device.aten.mappings.table import kept_by_dropout, maps, next_seed
from kernvet_device.library import refuse


@dataclass
class Attention:
    """One call's operands in f32, with the axes batch, head, position and channel."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    diagonal: int | None  # With a causal mask, query i sees the keys up to i + diagonal.
    scale: float
    dropout: float
    seed: int

    def forward(self) -> tuple[Tensor, Tensor]:
        weights, logsumexp = self._weights()
        return self._dropped(weights) @ self._for_each_head(self.value), logsumexp

    def backward(self, d_out: Tensor, out: Tensor, logsumexp: Tensor) -> list[Tensor]:
        """Uses the given `out` and `logsumexp`, which in ring attention cover other keys too."""
        weights, _ = self._weights(logsumexp)
        d_weights = self._dropped(d_out @ self._for_each_head(self.value).mT)
        d_scores = weights * (d_weights - (d_out * out).sum(-1, keepdim=True))
        d_query = d_scores @ self._for_each_head(self.key) * self.scale
        d_key = _sum_over_group(d_scores.mT @ self.query * self.scale, self.key)
        d_value = _sum_over_group(self._dropped(weights).mT @ d_out, self.value)
        return [d_query, d_key, d_value, d_scores]

    def _weights(self, logsumexp: Tensor | None = None) -> tuple[Tensor, Tensor]:
        scores = (self.query @ self._for_each_head(self.key).mT).mul_(self.scale)
        if self.bias is not None:
            scores += self.bias
        if self.diagonal is not None:
            hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(self.diagonal + 1)
            scores.masked_fill_(hidden, -torch.inf)
        if logsumexp is None:
            logsumexp = scores.logsumexp(-1)
            return torch._safe_softmax(scores, -1), logsumexp
        # A query that sees no key has weights of 0.
        shift = logsumexp.masked_fill(logsumexp.isneginf(), 0)
        return scores.sub_(shift[..., None]).exp_(), logsumexp

    def _dropped(self, weights: Tensor) -> Tensor:
        if self.dropout == 0:
            return weights
        kept = kept_by_dropout(weights.contiguous(), self.dropout, self.seed)
        return torch.where(kept, weights / (1 - self.dropout), 0)

    def _for_each_head(self, shared: Tensor) -> Tensor:
        return shared.repeat_interleave(self.query.size(1) // shared.size(1), dim=1)


def _sum_over_group(gradient: Tensor, shared: Tensor) -> Tensor:
    return gradient.unflatten(1, (shared.size(1), -1)).sum(2)


class Call:
    """A call of one of the fused ops, with its arguments by name and its results still empty."""

    def __init__(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        op = getattr(torch.ops.aten, name).default
        declared = op._schema.arguments
        self.name = name
        self.given = {argument.name: argument.default_value for argument in declared}
        self.given.update(zip(self.given, arguments, strict=False), **options)
        if self.given.get("return_debug_mask"):
            refuse(f"the debug mask of aten::{name}")
        on_meta = [_empty_like(a, "meta") for a in arguments]
        self.results = [_empty_like(r, "cpu") for r in op(*on_meta, **options)]

    def attention(self, seed: int) -> Attention:
        query, key, value = (self.given[name].float() for name in ("query", "key", "value"))
        # Flash attention aligns its causal mask with the last key, and the others with the first.
        diagonal = key.size(2) - query.size(2) if "flash" in self.name else 0
        scale = self.given["scale"]
        return Attention(
            query,
            key,
            value,
            bias=self.given.get("attn_bias"),
            diagonal=diagonal if self.given["is_causal"] else None,
            scale=query.size(3) ** -0.5 if scale is None else scale,
            dropout=self.given["dropout_p"],
            seed=seed,
        )


def _empty_like(value: Any, device: str) -> Any:
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device)


def _seed_in(state: Tensor) -> Tensor:
    return state.view(-1)[:1].view(torch.int64)


def _map_kernel(name: str, seed_result: int) -> None:
    @maps(name)
    def forward(*arguments: Any, **options: Any) -> tuple[Any, ...]:
        call = Call(name, arguments, options)
        seed = next_seed() if call.given["dropout_p"] else 0
        out, logsumexp = call.attention(seed).forward()
        for result in call.results[1:]:
            if isinstance(result, Tensor):
                result.zero_()
        call.results[0].copy_(out)
        # The log-sum-exp may be left out, padded, or given a last axis of 1.
        if call.results[1] is not None and call.results[1].numel():
            call.results[1].flatten(2)[..., : out.size(2)] = logsumexp
        _seed_in(call.results[seed_result]).fill_(seed)
        return tuple(call.results)

    @maps(f"{name}_backward")
    def backward(*arguments: Any, **options: Any) -> tuple[Any, ...]:
        call = Call(f"{name}_backward", arguments, options)
        seed = int(_seed_in(call.given["philox_seed"])) if call.given["dropout_p"] else 0
        d_out, out = arguments[0].float(), call.given["out"].float()
        logsumexp = call.given["logsumexp"].flatten(2)[..., : out.size(2)]
        gradients = call.attention(seed).backward(d_out, out, logsumexp)
        for result, gradient in zip(call.results, gradients, strict=False):
            if result is not None:
                result.copy_(gradient.sum_to_size(result.shape))
        return tuple(call.results)


_map_kernel("_scaled_dot_product_flash_attention", seed_result=6)
_map_kernel("_scaled_dot_product_cudnn_attention", seed_result=6)
_map_kernel("_scaled_dot_product_efficient_attention", seed_result=2)
