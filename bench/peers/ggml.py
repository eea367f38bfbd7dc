import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p

import torch
from torch import Tensor

from peers import Ways

TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 30}  # from ggml.h


class Settings(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


class Ggml:
    """llama.cpp's library, on graphs built ahead. Its results are f32 whatever the inputs are."""

    def __init__(self, threads: int, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self.backend = self._call("backend_cpu_init")
        self._call("backend_cpu_set_n_threads", self.backend, threads)
        self.context = c_void_p()

    def _call(self, name: str, *arguments: object) -> c_void_p:
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def _op(self, name: str, *arguments: object) -> c_void_p:
        return self._call(name, self.context, *arguments)

    def _copies(self, *tensors: Tensor) -> list[c_void_p]:
        self.context = self._call("init", Settings(2 << 30))
        copies = []
        for tensor in tensors:
            sizes = (c_int64 * tensor.dim())(*reversed(tensor.shape))
            copies.append(self._op("new_tensor", TYPES[tensor.dtype], tensor.dim(), sizes))
            ctypes.memmove(self._call("get_data", copies[-1]), tensor.data_ptr(), tensor.nbytes)
        return copies

    def _graph(self, result: c_void_p, view: Callable[[Tensor], Tensor] = Tensor.detach) -> Ways:
        graph = self._op("new_graph")
        self._call("build_forward_expand", graph, result)
        memory = (c_float * (self._call("nelements", result).value or 0)).from_address(
            self._call("get_data", result).value or 0
        )
        out = view(torch.frombuffer(memory, dtype=torch.float32))
        compute = self.library.ggml_backend_graph_compute
        return [lambda: (compute(self.backend, graph), out)[1]]

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Ways:
        _, heads, queries, width = q.shape
        hidden = torch.full((queries, k.shape[2]), -torch.inf, dtype=torch.float16).triu(1)
        own_q, own_k, own_v, own_v_by_column, mask = self._copies(
            q.float(), k, v, v.mT.contiguous(), hidden
        )
        scaling = mask if causal else None, c_float(width**-0.5), c_float(0)
        flash = self._op("flash_attn_ext", own_q, own_k, own_v, *scaling, c_float(0))
        weights = self._op("soft_max_ext", self._op("mul_mat", own_k, own_q), *scaling)
        in_steps = self._graph(self._op("mul_mat", own_v_by_column, weights))
        return in_steps + self._graph(
            flash, lambda out: out.view(queries, heads, -1).transpose(0, 1)
        )

    def linear(self, x: Tensor, weight: Tensor) -> Ways:
        own_x, own_weight = self._copies(x, weight)
        return self._graph(self._op("mul_mat", own_weight, own_x))

    def rmsnorm(self, x: Tensor, gamma: Tensor) -> Ways:
        own_x, own_gamma = self._copies(x.float(), gamma.float())
        normed = self._op("rms_norm", own_x, c_float(1e-6))
        return self._graph(self._op("mul_inplace", normed, own_gamma))
