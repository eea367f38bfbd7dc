from collections.abc import Callable, Mapping
from typing import Any

import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from peers import Ways


class OnnxRuntime:
    """Weights are constants, which it packs ahead. It has no bf16 kernels for these on x86."""

    def __init__(self, threads: int) -> None:
        self.settings = onnxruntime.SessionOptions()
        self.settings.intra_op_num_threads = threads

    def _node(
        self,
        op: str,
        inputs: Mapping[str, Tensor],
        weight: Tensor | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> Callable[[], Any]:
        feed = {name: tensor.contiguous().numpy() for name, tensor in inputs.items()}
        weights = [] if weight is None else [numpy_helper.from_array(weight.numpy(), "weight")]
        names = [*feed, *(each.name for each in weights)]
        graph = helper.make_graph(
            [helper.make_node(op, names, ["out"], domain=domain, **attributes)],
            op,
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, feed[n].shape) for n in feed],
            [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
            weights,
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
        session = onnxruntime.InferenceSession(model.SerializeToString(), self.settings)
        # Bound memory is its quickest call.
        binding, (out,) = session.io_binding(), session.run(None, feed)
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("out", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        return lambda: (session.run_with_iobinding(binding), feed, out)[-1]

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Ways:
        if q.dtype != torch.float32:
            return []
        ways = [self._node("Attention", {"q": q, "k": k, "v": v}, is_causal=int(causal))]
        # Its flash attention is in this op, which takes [B,S,H·D] and has no groups.
        heads, group = q.shape[1], q.shape[1] // k.shape[1]
        whole = {"q": q, "k": k.repeat_interleave(group, 1), "v": v.repeat_interleave(group, 1)}
        flat = {name: tensor.transpose(1, 2).flatten(2) for name, tensor in whole.items()}
        for inputs in (flat, whole | {"q": flat["q"]}):
            options = {"num_heads": heads, "unidirectional": int(causal)}
            run = self._node("MultiHeadAttention", inputs, None, "com.microsoft", **options)
            out = run().reshape(len(q), -1, heads, v.shape[-1]).swapaxes(1, 2)
            ways.append(lambda run=run, out=out: (run(), out)[1])  # type: ignore[misc]
        return ways

    def linear(self, x: Tensor, weight: Tensor) -> Ways:
        return [self._node("MatMul", {"x": x}, weight.T)] if x.dtype == torch.float32 else []

    def rmsnorm(self, x: Tensor, gamma: Tensor) -> Ways:
        if x.dtype != torch.float32:
            return []
        return [self._node("RMSNormalization", {"x": x}, gamma, epsilon=1e-6)]
