import ctypes
from ctypes import byref, c_int, c_int64, c_void_p

import torch
from torch import Tensor

from peers import Ways

# From dnnl_types.h and dnnl_common_types.h.
TYPES = {torch.bfloat16: 2, torch.float32: 3}
CPU, IN_ORDER, ANY_LAYOUT, QUERY_WEIGHTS = 1, 1, 1, 131
SOURCE, TARGET, WEIGHTS = 1, 17, 33


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class OneDnn:
    """Its matmul, with the weights packed ahead and a kept output, on OpenMP's threads."""

    def __init__(self, threads: int) -> None:
        self.library = ctypes.CDLL("libdnnl.so")
        self.library.dnnl_primitive_desc_query_md.restype = c_void_p
        self.engine = self._make("engine_create", CPU, ctypes.c_size_t(0))
        self.stream = self._make("stream_create", self.engine, IN_ORDER)

    def _make(self, function: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        if status := getattr(self.library, f"dnnl_{function}")(byref(made), *arguments):
            raise NotImplementedError(f"dnnl_{function} returned {status}")
        return made

    def _layout(self, matrix: Tensor) -> c_void_p:
        sizes, strides = (c_int64 * 12)(*matrix.shape), (c_int64 * 12)(*matrix.stride())
        return self._make("memory_desc_create_with_strides", 2, sizes, TYPES[matrix.dtype], strides)

    def _memory(self, role: int, matrix: Tensor) -> Argument:
        layout, address = self._layout(matrix), c_void_p(matrix.data_ptr())
        return Argument(role, self._make("memory_create", layout, self.engine, address))

    def linear(self, x: Tensor, weight: Tensor) -> Ways:
        out, sizes = x.new_empty(len(x), len(weight)), (c_int64 * 12)(*weight.T.shape)
        free = self._make("memory_desc_create_with_tag", 2, sizes, TYPES[x.dtype], ANY_LAYOUT)
        layouts = self._layout(x), free, None, self._layout(out)
        matmul = self._make("matmul_primitive_desc_create", self.engine, *layouts, None)
        chosen = c_void_p(self.library.dnnl_primitive_desc_query_md(matmul, QUERY_WEIGHTS, 0))
        packed = self._make("memory_create", chosen, self.engine, c_void_p(-1))
        sides = self._layout(weight.T), self.engine, chosen, self.engine
        reorder = self._make("reorder_primitive_desc_create", *sides, None)
        execute = self.library.dnnl_primitive_execute
        both = (Argument * 2)(self._memory(SOURCE, weight.T), Argument(TARGET, packed))
        execute(self._make("primitive_create", reorder), self.stream, 2, both)
        primitive = self._make("primitive_create", matmul)
        arguments = (Argument * 3)(
            self._memory(SOURCE, x), Argument(WEIGHTS, packed), self._memory(TARGET, out)
        )
        return [lambda: (execute(primitive, self.stream, 3, arguments), out)[1]]
