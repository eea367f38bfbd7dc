"""Kept plans, reused memory, and traces."""

import os
import re
import runpy
import threading
from contextlib import suppress
from inspect import Parameter, Signature

import numpy as np
import pytest
import torch

import kernvet
import kernvet.torch as ours
from kernvet._schema import schema_of
from kernvet._torch_version import LOWEST

functional = torch.nn.functional
close = torch.testing.assert_close


def test_a_kept_plan_serves_only_calls_of_its_kind():
    for _ in range(2):
        x, weight = torch.randn(2, 8, 8)
        for a, b in [(x, weight), (x.T, weight), (x[1:], weight), (x.half(), weight.half())]:
            close(ours.linear(a, b), a @ b.T)
            close(ours.linear(weight=a, x=b), b @ a.T)
        close(ours.linear(torch._neg_view(x), weight), -x @ weight.T)
        for eps in (1.0, 2, torch.rand(())):
            close(ours.rmsnorm(x, x[0], eps=eps), functional.rms_norm(x, (8,), x[0], float(eps)))
        assert ours.linear(x.requires_grad_(), weight).grad_fn is not None


def test_an_input_that_must_be_converted_is_read_anew():
    q, k, v = torch.randn(3, 1, 2, 6, 8)
    for mask in (torch.ones(6, 6).tril().long(), torch.ones(6, 6).triu().long()):
        expected = functional.scaled_dot_product_attention(q, k, v, mask.bool())
        close(ours.attention(q, k, v, mask=mask), expected)


def test_values_are_checked_on_every_call():
    logits = torch.randn(2, 5)
    ours.cross_entropy(logits, torch.tensor([1, 2]))
    with pytest.raises(ValueError, match=r"target.*7"):
        ours.cross_entropy(logits, torch.tensor([1, 7]))


def test_a_tangent_is_refused():
    x = torch.randn(2, 8)
    ours.swiglu(x, x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        ours.swiglu(torch.autograd.forward_ad.make_dual(x, x), x)


HOLDERS = {
    "a view": lambda out: out[1:],
    "an array": lambda out: out.numpy(),
    "a storage": lambda out: out.untyped_storage(),
    "a graph": lambda out: (out * torch.ones(1, requires_grad=True)).sum(),
    "a capsule": lambda out: out.__dlpack__(),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_large_memory_is_used_again_only_when_nothing_holds_it(holder):
    x = torch.randn(600 + list(HOLDERS).index(holder), 512)
    address = ours.swiglu(x, x).data_ptr()
    out = ours.swiglu(x, x)
    assert out.data_ptr() == address and out.is_contiguous() and out._base is None
    held = HOLDERS[holder](out)
    del out
    assert ours.swiglu(x, x).data_ptr() != address, held


@pytest.mark.parametrize("cases", [8, pytest.param(25, marks=pytest.mark.full)])
@pytest.mark.parametrize("op", kernvet._core.op_names())
def test_a_trace_has_the_shapes_and_values_of_an_eager_call(op, cases, one_torch_thread):
    from torch.fx.experimental.proxy_tensor import make_fx

    function = getattr(ours, op)

    def by_trace(**arguments):
        tensors = {name: t for name, t in arguments.items() if isinstance(t, torch.Tensor)}
        graph = make_fx(lambda given: function(**arguments | given), tracing_mode="fake")
        graph = graph({name: t.detach() for name, t in tensors.items()})
        (node,) = (node for node in graph.graph.nodes if "kernvet" in str(node.target))
        real = node.target(
            *(
                tensors.get(each.name)
                for each in node.target._schema.arguments
                if not each.kwarg_only
            ),
            **node.kwargs,
        )
        fake, true = ([(t.shape, t.dtype) for t in each] for each in (node.meta["val"], real))
        assert fake == true
        results = graph(tensors)
        names = ["codes", "scale", "global_scale"] if op == "quantize" else ["out", "residual_out"]
        return dict(zip(names, results, strict=False)) if isinstance(results, tuple) else results

    # FP8 has no gradient by autograd.
    inputs, _, _, options = kernvet._core.describe(op)
    names = [name for name in inputs + options if name[:2] != "d_"]
    names = [name for name in names if "_scale" not in name or not schema_of(op).gradients]
    by_trace.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names])
    report = kernvet.check(op, by_trace, cases=cases, small=True, seed=1, philox_dropout=True)
    assert report.ok and report.skipped == 0, report


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.gamma = (torch.nn.Parameter(torch.randn(*s)) for s in [(16, 16), (16,)])

    def forward(self, x):
        normed, total = ours.rmsnorm(x, self.gamma, residual=x, eps=1e-5)
        q = ours.rope(ours.linear(normed, self.weight, out_dtype=torch.float32))
        out = ours.attention(
            q, q, total, causal=True, window=(3, -1), dropout_p=0.1, seed=2**63 + 1
        )
        return ours.swiglu(out, x)


def test_compile_takes_the_whole_graph_with_gradients():
    block = Block()
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in (5, 9):
        x = torch.randn(2, 3, length, 16, requires_grad=True)
        outs = block(x), compiled(x)
        close(*outs)
        close(*(torch.autograd.grad(out.sum(), [x, *block.parameters()]) for out in outs))


@pytest.mark.full
def test_an_export_is_saved_and_runs_at_another_length(tmp_path):
    block, x = Block(), torch.randn(2, 3, 9, 16)
    lengths = {"x": {2: torch.export.Dim("length")}}
    program = torch.export.export(block, (torch.randn(2, 3, 5, 16),), dynamic_shapes=lengths)
    assert "kernvet.attention" in str(program)
    torch.export.save(program, tmp_path / "block.pt2")
    close(torch.export.load(tmp_path / "block.pt2").module()(x), block(x))


def compiled(call):
    torch.compiler.reset()
    return torch.compile(call, backend="aot_eager")


def counted(call):
    from torch.utils.flop_counter import FlopCounterMode

    def run(x):
        with FlopCounterMode(display=False):
            return call(x)

    return run


UNUSUAL_CALLS = {
    "quantized parameter": lambda x: ours.quantize(x[0, 0])[1],
    "no such gradient": lambda x: ours.rope(x.detach(), cos=x[0, 0, :, :4], sin=x[0, 1, :, :4]),
    "NumPy's scalar": lambda x: ours.attention(x, x, x, scale=1 / np.sqrt(x.shape[-1])),
    "NumPy's type": lambda x: ours.linear(x, x[0, 0], out_dtype=np.float32),
    "tensor as a real": lambda x: ours.rmsnorm(x, x[0, 0, 0], eps=torch.tensor(0.5)),
    "tensor as a seed": lambda x: ours.attention(x, x, x, dropout_p=0.5, seed=torch.tensor(7)),
}


@pytest.mark.parametrize("traced", [pytest.param(compiled, marks=pytest.mark.full), counted])
@pytest.mark.parametrize("name", UNUSUAL_CALLS)
def test_a_trace_takes_what_an_eager_call_takes(traced, name):
    x, call = torch.randn(1, 2, 4, 8, requires_grad=True), UNUSUAL_CALLS[name]
    got, expected = traced(call)(x), call(x)
    assert torch.equal(got, expected) and got.requires_grad == expected.requires_grad


@pytest.mark.parametrize("traced", [compiled, counted])
def test_a_trace_refuses_what_an_eager_call_refuses(traced):
    x = torch.randn(4, 8)
    with pytest.raises(TypeError, match="too many positional"):
        traced(lambda x: ours.rmsnorm(x, x[0], x))(x)
    with pytest.raises(TypeError, match="multiple values"):
        traced(lambda x: ours.linear(x, x, x=2 * x))(x)
    with pytest.raises(kernvet.Unsupported, match="takes CPU tensors"):
        traced(lambda x: ours.swiglu(x, x))(x.to("meta"))


def test_a_plan_made_under_a_transform_serves_later_calls():
    x = torch.randn(3, 37)
    with suppress(ValueError):
        torch.func.functionalize(lambda z: z + ours.swiglu(x, x))(x)
    close(ours.swiglu(x, x), functional.silu(x) * x)


def test_a_forked_child_finds_the_pool_unlocked():
    from kernvet._torch.memory import _pool_lock

    _pool_lock.acquire()
    threading.Timer(0.2, _pool_lock.release).start()
    if (child := os.fork()) == 0:
        os._exit(int(_pool_lock.locked()))
    assert os.waitpid(child, 0)[1] == 0


def test_a_second_derivative_is_refused():
    x = torch.randn(4, 64, requires_grad=True)
    loss = kernvet.torch.rmsnorm(x, torch.ones(64)).sum()
    with pytest.raises(kernvet.Unsupported, match="rmsnorm has no second derivative"):
        torch.autograd.grad(loss, x, create_graph=True)


@pytest.mark.parametrize("kept_bytes", [0, 4 * 191])
def test_a_view_past_its_storage_is_refused(kept_bytes):
    x, flat = torch.randn(4, 64, requires_grad=True), torch.ones(192)
    gamma, rows, eps = flat[128:], flat[128:].expand(4, 64), flat[-1]
    out, plain = ours.rmsnorm(x, gamma), x.detach()
    ours.rmsnorm(plain, gamma)  # its plan is now kept
    flat.untyped_storage().resize_(kept_bytes)
    calls = [
        lambda: ours.rmsnorm(plain, gamma),
        lambda: ours.rmsnorm(x, gamma),
        lambda: ours.rmsnorm(plain, plain[0], eps=eps),
        lambda: torch.ops.kernvet.rmsnorm(plain, gamma),
        lambda: out.backward(plain),
        lambda: ours.rmsnorm(x, plain[0]).backward(rows),
        lambda: kernvet.reference.rmsnorm(plain, gamma),
        lambda: kernvet.assert_close("rmsnorm", {"x": plain, "gamma": plain[0]}, rows),
    ]
    for call in calls:
        with pytest.raises(
            ValueError, match=f"768 bytes into a storage that has only {kept_bytes}"
        ):
            call()
    report = kernvet.check("rmsnorm", lambda x, gamma: rows, case="rmsnorm T=4 E=64", save_dir=None)
    assert "out reaches 768 bytes" in str(report)


def test_an_old_pytorch_is_refused(monkeypatch, root):
    lowest = ".".join(map(str, LOWEST))
    assert set(re.findall(r"torch>=([\d.]+)", (root / "pyproject.toml").read_text())) == {lowest}
    monkeypatch.setattr(torch, "__version__", "2.4.1+cpu")
    message = f"needs PyTorch {lowest} or later, and 2.4.1"
    for package in ("kernvet._torch", "kernvet._own.tape"):
        with pytest.raises(ImportError, match=message):
            runpy.run_module(package + ".__init__")
    with pytest.raises(ValueError, match=message):
        kernvet.check("rmsnorm", lambda x, gamma: x)
