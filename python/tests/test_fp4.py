"""MXFP4 and NVFP4 against torchao, and in the types that files hold them in."""

import json
from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import save_file
from torchao.prototype.mx_formats import kernels, mx_tensor, nvfp4_tensor

import kernvet

pytestmark = pytest.mark.usefixtures("one_torch_thread")
FP4 = torch.float4_e2m1fn_x2
SMALL = {"cases": 100, "seed": 1, "small": True, "save_dir": None, "strides": False}
WHOLE_BLOCKS = {"R": range(1, 4096), "C": range(32, 4097, 32)}


def check_quantizer(kernel, rule, **settings):
    return kernvet.check(
        "quantize",
        kernel,
        dtypes=["f32", "bf16", "e2m1"],
        fixed={"scale_rule": rule},
        sizes=WHOLE_BLOCKS,
        **SMALL | settings,
    )


def mx_quantizer(mode):
    def kernel(x):
        scale, codes = mx_tensor.to_mx(x, FP4, 32, mx_tensor.ScaleCalculationMode[mode])
        return {"codes": codes, "scale": scale}

    return kernel


def nv_quantizer(x):
    global_scale = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max().float())
    scale, codes = nvfp4_tensor.nvfp4_quantize(x, 16, global_scale)
    return {"codes": codes, "scale": scale, "global_scale": global_scale}


@pytest.mark.parametrize(
    ("mode", "rule"), [("FLOOR", ""), ("EVEN", "scale_even"), ("CEIL", "scale_ceil")]
)
def test_torchaos_mxfp4_passes(mode, rule):
    report = check_quantizer(mx_quantizer(mode), "mx", conventions=f"finite_input+{rule}")
    assert report.ok and report.skipped == 0, report


def test_another_rounding_of_the_scale_is_named():
    report = check_quantizer(mx_quantizer("EVEN"), "mx", conventions="finite_input")
    assert report.causes == ("the scale's rounding",), report
    assert "scale_even" in report.findings[0].passes_with


def test_torchaos_nvfp4_passes():
    report = check_quantizer(
        nv_quantizer,
        "nvfp4",
        precision="reciprocal",
        conventions="finite_input+scale_floor:0.015625",
    )
    assert report.ok and report.skipped == 0, report


def test_a_product_of_torchaos_tensors_passes_as_it_is_saved(command):
    torch.manual_seed(0)
    a, b = (
        nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=x.abs().max() / 2688)
        for x in (torch.randn(5, 64), torch.randn(7, 64))
    )
    c = mx_tensor.MXTensor.to_mx(torch.randn(7, 64), FP4, 32)
    for other, block, more in ((b, 16, {"b_global_scale": b.per_tensor_scale}), (c, 32, {})):
        tensors = more | {
            "a": a.qdata.view(FP4),
            "b": other.qdata.view(FP4),
            "a_scale": a.scale,
            "b_scale": other.scale,
            "a_global_scale": a.per_tensor_scale,
        }
        out = a.dequantize(torch.float32) @ other.dequantize(torch.float32).T
        options = {"a_block": [1, 16], "b_block": [1, block]}
        kernvet.assert_close("scaled_matmul", tensors, out, **options)
        metadata = {"kernvet": "2", "op": "scaled_matmul", "options": json.dumps(options)}
        save_file(tensors | {"out": out}, "theirs", metadata)
        assert command("run", "theirs", "--backend", "cpu", "-o", "ours")[0] == 0
        status, output = command("verify", "theirs", "ours")
        assert status == 0, output


def test_scales_saved_as_bytes_are_declared(command):
    x = torch.randn(3, 64)
    tensors = mx_quantizer("FLOOR")(x)
    options = json.dumps({"format": "e2m1", "scale_rule": "mx", "block": [1, 32]})
    tensors = {"x": x} | {name: each.view(torch.uint8) for name, each in tensors.items()}
    save_file(tensors, "bytes", {"kernvet": "1", "op": "quantize", "options": options})
    status, output = command("verify", "bytes")
    assert status == 2 and "--dtype scale=e8m0" in output, output
    assert command("verify", "--dtype", "e8m0", "bytes")[0] == 0


def test_our_codes_go_straight_into_our_product():
    x, weight = torch.randn(2, 8, 64)
    (a, a_scale, a_global), (b, b_scale, b_global) = (
        kernvet.torch.quantize(each, format="e2m1", scale_rule="nvfp4") for each in (x, weight)
    )
    options = {"a_format": "e2m1", "b_format": "e2m1", "a_block": (1, 16), "b_block": (1, 16)}
    out = kernvet.torch.scaled_matmul(
        a, b, a_scale, b_scale, a_global_scale=a_global, b_global_scale=b_global, **options
    )
    assert (out - x @ weight.T).norm() < 0.25 * out.norm()


@pytest.mark.parametrize(
    ("wide_scale", "passes"),
    [
        (lambda amax, gain: amax / 6 * gain, True),
        (lambda amax, gain: amax * (gain * (1 / 6)), True),
        (lambda amax, gain: amax / 6 * gain * (1 - 2**-21), False),
    ],
)
def test_both_of_transformer_engines_orders_pass(wide_scale, passes):
    """In these blocks, the scale lies at or beside the tie between two E4M3 values."""
    codes = torch.arange(1, 127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    amax = torch.tensor(3.3)
    gain = torch.tensor(2688.0) / amax
    of_blocks = torch.cat([amax[None], (codes[1:] + codes[:-1]) / 2 * 6 / gain])[:, None]
    x = of_blocks * torch.linspace(-1, 1, 16)

    def rounded(wide):
        return wide.to(torch.float8_e4m3fn).float()

    assert (rounded(of_blocks / 6 * gain) != rounded(of_blocks * (gain * (1 / 6)))).any()
    scale = rounded(wide_scale(of_blocks, gain))
    quotients = (x * (1 / (scale * (1 / gain)))).clamp(-6, 6)
    outputs = {"codes": kernels.pack_uint4(kernels.f32_to_f4_unpacked(quotients))}
    outputs |= {"scale": scale, "global_scale": amax / 2688}
    with nullcontext() if passes else pytest.raises(AssertionError, match="scale"):
        kernvet.assert_close("quantize", {"x": x}, outputs, format="e2m1", scale_rule="nvfp4")
