"""PyTorch's own ops in a hollow case, whose tensors may have billions of unfilled elements.

An op on large tensors only allocates its results. Their values are then unknown, as are those that
a skimmed launch leaves, and so no later op is computed either.
"""

import mmap
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from kernvet import _core
from kernvet._gpu import stand_in

_MOST_COMPUTED = 1 << 22  # elements
_NO_RESERVE = 0x4000  # MAP_NORESERVE
_aten = torch.ops.aten
_ALLOCATING = (_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty)
_NO_VALUES = (_aten.set_, _aten._unsafe_view, _aten.record_stream, _aten.is_pinned)


def _tensors_in(tree: Any) -> list[Any]:
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _untouched(like: Any, device: Any) -> Any:
    """A tensor whose memory costs nothing until it is touched."""
    size = like.untyped_storage().nbytes()
    if device.type != "cpu" or size == 0:
        return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return torch.frombuffer(memory, dtype=like.dtype).as_strided(like.shape, like.stride())


class HollowOps(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        given = _tensors_in((arguments, named))
        if op.namespace != "aten":  # a custom op, whose own use of PyTorch comes here too
            key = "CUDA" if any(each.is_cuda for each in given) else "CPU"
            with self:
                keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
                return op.redispatch(keys, *arguments, **named)
        if op.is_view or op.overloadpacket in _NO_VALUES:
            return op(*arguments, **named)
        is_known = not stand_in.calls().kernvet_has_skipped()
        is_small = all(each.numel() <= _MOST_COMPUTED for each in given)
        metas = {id(each): torch.empty_like(each, device="meta") for each in given}
        try:
            on_meta = tree_map(lambda x: metas.get(id(x), x), (arguments, named))
            shapes = op(
                *on_meta[0], **on_meta[1] | ({"device": "meta"} if "device" in named else {})
            )
        except (NotImplementedError, RuntimeError) as error:
            if is_known and is_small:
                return op(*arguments, **named)
            raise _core.Unsupported(f"{op} needs values that were not computed") from error
        allocates = op.overloadpacket in _ALLOCATING
        is_small = is_small and all(each.numel() <= _MOST_COMPUTED for each in _tensors_in(shapes))
        if is_small and (is_known or allocates):
            return op(*arguments, **named)
        source = max((each.device for each in given), key=lambda d: d.type != "cpu", default=None)
        device = torch.device(named.get("device") or source or "cpu")
        if not allocates:
            if source is not None and source.type == "cuda" and device.type == "cpu":
                raise _core.Unsupported("the host reads values that were not computed")
            stand_in.calls().kernvet_skip()
        originals = {id(metas[id(each)]): each for each in given}

        def result_for(each: Any) -> Any:
            if not isinstance(each, torch.Tensor):
                return each
            return originals[id(each)] if id(each) in originals else _untouched(each, device)

        return tree_map(result_for, shapes)
