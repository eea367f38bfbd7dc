"""A case's memory on the device that a PyTorch kernel runs on."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from kernvet import _core
from kernvet._gpu import stand_in

_MOST_BYTES = 1 << 32  # only cases with huge strides need more, and they touch little of it


class DeviceCopy:
    """Copies a case's whole memory to the device and back, guard bytes included. So tensors keep
    their alignment, and stray writes and changed inputs are still seen."""

    def __init__(self, memory: Any, device: str) -> None:
        import torch

        if memory.nbytes > _MOST_BYTES:
            raise _core.Unsupported("far strides are not yet laid out in CUDA memory")
        self.host = torch.from_numpy(memory)
        self.copy = self.host.to(device, copy=True)

    def views_of(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._view_of(tensor) for name, tensor in tensors.items()}

    def _view_of(self, tensor: Any) -> Any:
        """Each view gets its own storage object. Otherwise autograd would take a write to one
        tensor for a write to all of them."""
        storage = tensor.untyped_storage()
        first = tensor.data_ptr() - self.host.data_ptr() if tensor.numel() else 0
        part = self.copy.untyped_storage()[first : first + storage.nbytes()]
        view = self.copy.new_empty(0, dtype=tensor.dtype)
        return view.set_(part, 0, tensor.shape, tensor.stride())

    def copy_back(self) -> None:
        wait_for(self.copy.device)  # the kernel may have used another stream
        self.host.copy_(self.copy)


class _Lent:
    """A host tensor's memory, which is the emulated GPU's for as long as this object lives."""

    def __init__(self, name: str, tensor: Any) -> None:
        self._tensor = tensor
        first = stand_in.calls().kernvet_device_address(tensor.data_ptr())
        size = tensor.untyped_storage().nbytes()
        stand_in.calls().kernvet_lend(name.encode(), first, size)
        weakref.finalize(self, stand_in.calls().kernvet_take_back, first)
        interface = {"data": (first, False), "shape": (size,), "typestr": "|u1", "version": 2}
        self.__cuda_array_interface__ = interface


def as_emulated_cuda(name: str, tensor: Any) -> Any:
    """A CUDA tensor on the same memory, with exact bounds. Findings call it by `name`. It counts as
    still being written on the current stream, as a tensor that an earlier op has made would."""
    import torch

    view = torch.empty(0, dtype=tensor.dtype, device="cuda")
    if tensor.numel() == 0:
        return view.as_strided(tensor.shape, tensor.stride())
    storage = torch.as_tensor(_Lent(name, tensor), device="cuda").untyped_storage()
    span = (ctypes.c_uint64 * 3)(storage.data_ptr(), storage.data_ptr() + storage.nbytes(), True)
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    maker = f"the caller's op that makes {name}".encode()
    stand_in.calls().kernvet_submit(stream, maker, span, ctypes.c_size_t(1))
    return view.set_(storage, 0, tensor.shape, tensor.stride())


@functools.cache
def _side_stream() -> Any:
    import torch

    return torch.cuda.Stream()


@contextlib.contextmanager
def on_stream(is_side: bool) -> Iterator[None]:
    """Makes the default stream current, or else one that is not ordered with it."""
    import torch

    with torch.cuda.stream(_side_stream() if is_side else torch.cuda.default_stream()):
        yield


def _module_of(device: Any) -> Any:
    """Returns a module such as torch.cuda, or None if PyTorch has none for that device."""
    import torch

    return getattr(torch, torch.device(device).type, None)


def is_present(device: str) -> bool:
    import torch

    module, index = _module_of(device), torch.device(device).index or 0
    return module is not None and module.is_available() and index < module.device_count()


def wait_for(device: Any) -> None:
    _module_of(device).synchronize(device)


def is_spoiled(device: str) -> bool:
    """After an illegal address, CUDA fails every call until the process ends."""
    try:
        wait_for(device)
    except RuntimeError:
        return True
    return False
