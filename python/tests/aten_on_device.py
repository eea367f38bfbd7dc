"""PyTorch's own ops on the emulated GPU. test_aten.py runs this file under `kernvet emulate`."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

BF16 = {"dtype": torch.bfloat16, "device": "cuda"}


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def results_and_gradients(function, inputs, parameters=()):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    out = out[0] if isinstance(out, tuple) else out
    d_out = torch.arange(out.numel()).cos().view(out.shape).bfloat16().to(out)
    return [out, *torch.autograd.grad(out, [*inputs, *parameters], d_out)]


def assert_all_close(got, expected, **tolerances):
    assert all(x.is_cuda for x in got)
    assert_close(
        [x.cpu().double() for x in got], [x.cpu().double() for x in expected], **tolerances
    )


def test_importing_torch_leaves_a_child_free_to_use_the_gpu():
    assert not torch.cuda.is_initialized()
    if (child := os.fork()) == 0:
        os._exit(int(torch.ones(7, device="cuda").sum()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_fresh_memory_holds_nan_and_results_have_exact_sizes():
    assert torch.empty(5, device="cuda").isnan().all()
    assert (randn(3, 5) + 1).untyped_storage().nbytes() == 60


def test_results_keep_their_layouts_and_aliases():
    x = randn(3, 5).T
    assert (x * 2).stride() == (x.bfloat16() * 2).stride() == (1, 5)
    assert x.add_(1) is x
    with pytest.raises(RuntimeError, match="single memory location"):
        x.T.view(-1)[1:].copy_(x.T.view(-1)[:-1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_out_argument_is_resized(dtype):
    x, out = randn(4, 3, dtype=dtype), torch.empty(0, dtype=dtype, device="cuda")
    assert torch.add(x, x, out=out) is out
    assert out.is_cuda and torch.equal(out.cpu(), 2 * x.cpu())
    assert torch.equal(torch.cat([x, x], out=out.resize_(0)).cpu(), x.cpu().repeat(2, 1))


@pytest.mark.parametrize(
    "mixed",
    [
        lambda x: x + x.cpu(),
        lambda x: x.cpu() @ x,
        lambda x: torch.cat([x, x.cpu()]),
        lambda x: x.cpu()[torch.tensor([0], device="cuda")],
        lambda x: x.index_select(0, torch.tensor(0)),
        lambda x: torch.tensor(1.0).add_(x.sum()),
        lambda x: F.conv1d(x[None], x.cpu()[..., None]),
        lambda x: torch._foreach_add([x], [x.cpu()]),
        lambda x: x.normal_(generator=torch.Generator()),
    ],
)
def test_mixing_devices_raises(mixed):
    with pytest.raises(RuntimeError, match="device"):
        mixed(randn(2, 2))


def test_cpu_scalars_indices_and_copies_are_allowed():
    x = torch.arange(4.0, device="cuda")
    x[torch.tensor([0])] = torch.tensor(5.0)
    assert (x * torch.tensor(2.0))[torch.tensor([0, 3])].tolist() == [10, 6]
    assert torch.zeros(4).copy_(x).tolist() == [5, 1, 2, 3]
    assert x.nonzero().is_cuda and x.topk(1).indices.item() == 0


def test_types_that_only_the_cpu_takes_raise():
    whole = torch.ones(2, 2, dtype=torch.int64, device="cuda")
    with pytest.raises(RuntimeError, match="not implemented on CUDA"):
        whole @ whole
    with pytest.raises(RuntimeError, match="not implemented on CUDA"):
        F.layer_norm(torch.ones(2, 2, **BF16), [2], randn(2))
    with pytest.raises(RuntimeError, match="same dtype"):
        torch.ones(2, 2, **BF16) @ randn(2, 2)


def test_16_bit_sums_are_made_in_f32():
    beta = torch.zeros(8, **BF16, requires_grad=True)
    F.layer_norm(torch.randn(1000, 8, **BF16), [8], None, beta).sum().backward()
    table = torch.zeros(1, 8, **BF16, requires_grad=True)
    F.embedding(torch.zeros(1000, dtype=torch.int64, device="cuda"), table).sum().backward()
    query, key = torch.ones(1, 512, 1, 8, **BF16), torch.zeros(1, 1, 2, 8, **BF16)
    value = torch.ones_like(key, requires_grad=True)
    F.scaled_dot_product_attention(query, key, value, enable_gqa=True).mul(2).sum().backward()
    assert [x.grad.unique().item() for x in (beta, table, value)] == [1000, 1000, 512]
    _, mean, rstd = torch.native_layer_norm(query, [8], None, None, 1e-5)
    assert mean.dtype == rstd.dtype == torch.float32


@pytest.mark.parametrize("weight_type", [torch.bfloat16, torch.float32])
def test_16_bit_batch_norm_updates_its_running_mean(weight_type):
    layer = nn.BatchNorm1d(2, momentum=0.5).to("cuda", weight_type)
    layer(torch.full((1000, 2), 3, **BF16)).sum().backward()
    assert layer.running_mean.tolist() == [1.5, 1.5] and layer.bias.grad.tolist() == [1000, 1000]


def test_16_bit_ops_keep_their_checks():
    x = torch.ones(4, **BF16)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    with pytest.raises(RuntimeError, match="with a bool tensor"):
        x - (x > 0)


def test_scalars_are_not_rounded_to_16_bits():
    x, y = torch.randn(2, 1000, **BF16)
    assert torch.equal(x + 0.3, (x.float() + 0.3).bfloat16())
    assert torch.equal(x.add(y, alpha=0.3), x.float().add(y.float(), alpha=0.3).bfloat16())
    assert torch.equal(torch._foreach_add([x], 0.3)[0], x + 0.3)
    # A scalar on the device is an operand like any other, so it is rounded.
    on_device = torch.tensor(0.3, device="cuda")
    assert torch.equal(x * on_device, x * on_device.bfloat16())
    assert (x + y.float()).dtype == x.sum(dtype=torch.float32).dtype == torch.float32


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(4, 6, 3, groups=2), (2, 4, 5, 5)),
        (lambda: nn.Conv1d(4, 4, 3, groups=4), (2, 4, 5)),
        (lambda: nn.ConvTranspose1d(4, 2, 3, stride=2), (2, 4, 5)),
        (lambda: nn.BatchNorm2d(4), (2, 4, 3, 3)),
        (lambda: nn.BatchNorm2d(4).eval(), (2, 4, 3, 3)),
        (lambda: nn.InstanceNorm1d(4, affine=True), (2, 4, 5)),
        (lambda: nn.RMSNorm([3, 8], eps=1e-5), (2, 3, 8)),
        (lambda: nn.LSTM(4, 3, num_layers=2), (3, 2, 4)),
        (lambda: nn.GRU(4, 3, bidirectional=True), (3, 2, 4)),
        (lambda: nn.RNN(4, 3), (3, 2, 4)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 8, dropout=0), (3, 2, 16)),
        (nn.LogSigmoid, (3, 2)),
    ],
)
def test_a_layer_agrees_with_the_cpu(make, shape):
    on_cpu, x = make().double(), torch.randn(shape)
    on_gpu = copy.deepcopy(on_cpu).float().cuda()
    expected = results_and_gradients(on_cpu, [x.double()], on_cpu.parameters())
    got = results_and_gradients(on_gpu, [x.cuda()], on_gpu.parameters())
    assert_all_close(
        [*got, *on_gpu.buffers()], [*expected, *on_cpu.buffers()], rtol=1e-4, atol=1e-4
    )


def test_a_recurrent_layer_runs_in_inference_mode():
    layer, x = nn.GRU(4, 3).cuda(), randn(3, 2, 4)
    with torch.inference_mode():
        got = layer(x)
    assert_close(got, layer(x))


def test_convolutions_give_cudnns_layouts():
    x = randn(2, 4, 3, 3, 3).to(memory_format=torch.channels_last_3d).requires_grad_()
    out, d_x = results_and_gradients(lambda x: F.conv3d(x, randn(4, 4, 2, 2, 2)), [x])
    assert out.stride(1) == d_x.stride(1) == 1
    assert F.conv2d(x[:, :, 0].double(), randn(4, 4, 2, 2).double()).is_contiguous()


def test_ops_that_choose_a_kernel_by_device_agree_with_the_cpu():
    def sample(x, grid):
        return F.grid_sample(x, grid, align_corners=True)

    def ctc(scores):
        return F.ctc_loss(scores.log_softmax(2), torch.tensor([1, 2]).int(), [5], [2])

    shapes_for = {sample: [(1, 2, 3, 3), (1, 2, 2, 2)], ctc: [(5, 1, 3)], torch.ldexp: [(3,), (3,)]}
    for function, shapes in shapes_for.items():
        inputs = [torch.rand(shape) for shape in shapes]
        got = results_and_gradients(function, [x.cuda() for x in inputs])
        assert_all_close(got, results_and_gradients(function, inputs), rtol=1e-5, atol=1e-5)


FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.parametrize("backend", FUSED)
@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": -0.5}])
def test_fused_attention_agrees_with_the_cpu(backend, options):
    def attend(*inputs):
        return F.scaled_dot_product_attention(*inputs, **options)

    inputs = torch.randn(3, 2, 2, 5, 8).half()
    with sdpa_kernel(backend):
        got = results_and_gradients(attend, inputs.cuda())
    with sdpa_kernel(SDPBackend.MATH):
        expected = results_and_gradients(attend, inputs.double())
    assert_all_close(got, expected, rtol=2e-3, atol=2e-3)


def test_attention_takes_a_bias_and_rows_that_see_nothing():
    bias = torch.randn(1, 1, 5, 5)
    bias[..., 2, :] = -torch.inf
    inputs = [*torch.randn(3, 2, 2, 5, 8), bias]
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        got = results_and_gradients(F.scaled_dot_product_attention, [x.cuda() for x in inputs])
    expected = results_and_gradients(F.scaled_dot_product_attention, inputs)
    assert_all_close(got, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("backend", FUSED)
def test_attention_drops_the_same_weights_in_both_passes(backend):
    query = torch.zeros(1, 1, 16, 16, **BF16)
    value = torch.eye(16, **BF16)[None, None].requires_grad_()
    with sdpa_kernel(backend):
        weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights.backward(value.detach())
    assert weights.unique().tolist() == [0, 2 / 16]
    assert torch.equal(value.grad, weights.mT)


def test_autocast_and_the_gradient_scaler_train_a_model():
    model, x = nn.Linear(8, 4).cuda(), randn(16, 8)
    target = torch.arange(16, device="cuda") % 4
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.5), torch.GradScaler(init_scale=2**30)
    losses = []
    for _ in range(30):
        with torch.autocast("cuda"):
            scores = model(x)
            loss = F.nll_loss(scores.log_softmax(1), target)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert (scores.dtype, loss.dtype) == (torch.float16, torch.float32)
    assert losses[0] == losses[1] > losses[-1] and scaler.get_scale() < 2**30


@pytest.mark.parametrize("kind", ["foreach", "fused"])
def test_optimizers_agree_with_the_cpu(kind):
    start, gradient = torch.randn(2, 5)
    ends = []
    for device, options in (("cpu", {}), ("cuda", {kind: True})):
        weight = start.to(device, copy=True)
        weight.grad = gradient.to(device, copy=True)
        nn.utils.clip_grad_norm_([weight], 0.1)
        torch.optim.AdamW([weight], lr=0.1, **options).step()
        ends.append(weight.cpu())
    assert_close(*ends)


def test_random_numbers_follow_the_cuda_generator_alone():
    def draw():
        return torch.cat(
            [randn(9), F.dropout(torch.ones(99, device="cuda")), torch.randperm(9, device="cuda")]
        )

    torch.manual_seed(1)
    cpu_state, first = torch.get_rng_state(), draw()
    state, second = torch.cuda.get_rng_state(), draw()
    assert torch.equal(torch.get_rng_state(), cpu_state) and not torch.equal(first, second)
    torch.cuda.set_rng_state(state)
    with torch.random.fork_rng():
        assert torch.equal(draw(), second)
    assert torch.equal(draw(), second)
    assert torch.equal(randn(9, generator=torch.Generator("cuda").manual_seed(1)), first[:9])
    assert not torch.equal(
        randn(9, generator=torch.Generator("cuda").manual_seed(2**32 + 1)), first[:9]
    )


def test_checkpointing_repeats_dropout():
    x = torch.ones(99, device="cuda", requires_grad=True)
    out = torch.utils.checkpoint.checkpoint(F.dropout, x, use_reentrant=False)
    out.sum().backward()
    assert torch.equal(x.grad, out) and out.unique().tolist() == [0, 2]


def test_streams_events_and_pinned_memory():
    side, pinned = torch.cuda.Stream(), torch.arange(3.0).pin_memory()
    with torch.cuda.stream(side):
        x = pinned.cuda(non_blocking=True) * 2
    side.record_event().wait()
    x.record_stream(torch.cuda.current_stream())
    back = x.to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert back.is_pinned() and back.tolist() == [0, 2, 4]


def test_products_and_counts_that_only_a_gpu_has():
    a, b = torch.randn(2, 32, 32, **BF16)
    assert torch.equal(torch.mm(a, b, out_dtype=torch.float32), a.float() @ b.float())
    ends = torch.tensor([16, 32], dtype=torch.int32, device="cuda")
    if torch.__version__ >= "2.9":  # Until then, PyTorch had only a CUDA kernel for it.
        grouped = torch._grouped_mm(a, torch.stack([b, -b]), ends)
        assert_close(grouped, torch.cat([a[:16] @ b, a[16:] @ -b]))
    assert torch.histc(ends, 2, 0, 40).tolist() == [1, 1]

    a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).T
    rows, columns = randn(32, 1), randn(1, 32)
    scaled = torch._scaled_mm(a, b, rows, columns, out_dtype=torch.bfloat16)
    assert_close(scaled, (a.float() @ b.float() * rows * columns).bfloat16())


def test_mappings_ignore_the_default_device():
    x = torch.randn(1, 1, 4, 8, **BF16)
    expected = F.scaled_dot_product_attention(x, x, x, is_causal=True)
    with torch.device("cuda"):
        assert torch.equal(F.scaled_dot_product_attention(x, x, x, is_causal=True), expected)


def test_torch_compile_does_not_trace_a_mapping():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    eager_softmax = torch.compiler.disable(lambda x: x.softmax(0), recursive=False)
    out = torch.compile(lambda x: eager_softmax(x), backend=backend)(torch.zeros(4, **BF16))
    assert out.tolist() == [0.25] * 4 and graphs == []


def test_a_custom_op_runs_its_own_cuda_kernel():
    library = torch.library.Library("kernvet_test", "DEF")
    library.define("which(Tensor x) -> str")
    library.impl("which", lambda x: "the CPU's", "CPU")
    library.impl("which", lambda x: f"the GPU's, on {x.device}", "CUDA")
    assert torch.ops.kernvet_test.which(randn(1)) == "the GPU's, on cuda:0"


def test_what_is_missing_is_named():
    with pytest.raises(NotImplementedError, match="lacks the op aten::batch_norm_stats"):
        torch.batch_norm_stats(randn(2, 2), 1e-5)
    with pytest.raises(NotImplementedError, match="lacks the op aten::_fft_r2c"):
        torch.fft.rfft(randn(8).half())
