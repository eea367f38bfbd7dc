"""Says how on_host.cpp is to run each of PyTorch's ops, so that it behaves as it does on a GPU.

The tables name ops without their overloads, and an entry also covers the op's in-place form.
"""

import ctypes
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import torch


class Route(ctypes.Structure):
    """The struct of on_host.cpp. Its first three members have a bit for each argument or result."""

    _fields_ = (
        ("arguments_on_any_device", ctypes.c_uint64),
        ("f32_arguments", ctypes.c_uint64),  # statistics, which are f32 beside 16-bit operands
        ("f32_results", ctypes.c_uint64),
        ("lacking", ctypes.c_bool),
        ("composite", ctypes.c_bool),  # PyTorch has a version made of other ops, which runs as is
        ("takes_cpu_scalars", ctypes.c_bool),
        ("widened", ctypes.c_bool),  # 16-bit operands are computed in f32, and rounded once
        ("promotes", ctypes.c_bool),  # operands may have different types
        ("needs_one_floating_type", ctypes.c_bool),  # which the CPU kernel does not ask for
        ("without_onednn", ctypes.c_bool),
    )


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


NAMESPACES = ("aten::", "fsdp::", "quantization::", "quantized::")

# These CUDA kernels launch nothing. They allocate, make views, or choose among other ops.
LEFT_ALONE = _names("""
    empty empty_strided _efficientzerotensor resize set is_set_to record_stream _fused_sdp_choice
    as_strided view view_as_real view_as_complex unfold _reshape_alias _nested_view_from_buffer
""")

# These have one kernel for all devices, which launches CUDA kernels or calls cuDNN by itself.
ALSO_REPLACED = _names("""
    copy_ convolution _convolution convolution_backward kaiser_window.beta
    ldexp.Tensor ldexp_ ldexp.out
""")

ON_ANY_DEVICE = {
    "copy": ("self", "src"),
    "fill": ("self",),
    "index": ("indices",),
    "_index_put_impl": ("indices",),
    "bernoulli": ("p",),
    "_use_cudnn_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_use_miopen_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    **dict.fromkeys(("_fused_adam", "_fused_adamw", "_fused_adagrad", "_fused_sgd"), ("lr",)),
}

PRODUCTS = _names("""
    mm bmm addmm baddbmm addbmm addmv dot vdot _addmm_activation
    convolution _convolution convolution_backward
""")

ELEMENTWISE = _names("""
    add sub rsub mul div addcmul addcdiv lerp xlogy
""")

# Their results after the first are statistics, which stay in f32.
WITH_STATISTICS = _names("""
    native_layer_norm native_batch_norm _native_batch_norm_legit _batch_norm_with_update
    cudnn_batch_norm _fused_rms_norm
""")
STATISTICS = _names("mean rstd save_mean save_invstd save_var")

# The CPU kernels of these round more than once in 16 bits, or lack those types.
OTHERS_IN_F32 = _names("""
    sum nansum mean prod norm linalg_vector_norm var std var_mean std_mean
    native_layer_norm_backward native_batch_norm_backward batch_norm_backward
    cudnn_batch_norm_backward _fused_rms_norm_backward native_group_norm native_group_norm_backward
    embedding_dense_backward nll_loss_forward nll_loss2d_forward
    _embedding_bag _embedding_bag_forward_only embedding_renorm renorm logit logit_backward
    mse_loss mse_loss_backward binary_cross_entropy binary_cross_entropy_backward glu_backward
    multi_margin_loss multi_margin_loss_backward
    multilabel_margin_loss_forward multilabel_margin_loss_backward
    native_dropout native_dropout_backward normal exponential multinomial
    _thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl
    _thnn_fused_gru_cell _thnn_fused_gru_cell_backward
""")

RESAMPLING = re.compile("avg_pool|grid_sampler|upsample_(bi|tri|linear)")

WIDENED = PRODUCTS | ELEMENTWISE | WITH_STATISTICS | OTHERS_IN_F32
OF_ONE_FLOATING_TYPE = PRODUCTS | {"native_layer_norm", "native_group_norm"}
WITHOUT_ONEDNN = PRODUCTS | {"gelu", "gelu_backward"}


def all_routes(mapped: Collection[str]) -> Iterator[tuple[str, Route]]:
    """Each op to replace, as in "aten::add.Tensor", and its route. `mapped` ops have a mapping."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    ops_with = torch._C._dispatch_get_registrations_for_dispatch_key
    composites = set(ops_with("CompositeExplicitAutograd"))
    also_replaced = {f"aten::{name}" for name in ALSO_REPLACED} & composites
    checking_devices = _ops_that_check_devices()
    for full_name in also_replaced.union(ops_with("CUDA")):
        name, _, overload = full_name.partition(".")
        family = name.partition("::")[2].removesuffix("_")
        if not name.startswith(NAMESPACES) or family in LEFT_ALONE:
            continue
        # These overloads multiply 16-bit matrices into an f32 one, and their mappings see to that.
        picks_type = family in PRODUCTS and "dtype" in overload
        route = Route(
            takes_cpu_scalars=full_name not in checking_devices or full_name in also_replaced,
            widened=(family in WIDENED or bool(RESAMPLING.search(family))) and not picks_type,
            needs_one_floating_type=family in OF_ONE_FLOATING_TYPE and not picks_type,
            promotes=family in ELEMENTWISE,
            without_onednn=family in WITHOUT_ONEDNN,
            f32_results=~1 if family in WITH_STATISTICS else 0,
        )
        if not (full_name in mapped or full_name in also_replaced or has_kernel(full_name, "CPU")):
            route.composite = full_name in composites
            route.lacking = not route.composite
        if family in ON_ANY_DEVICE:
            route.arguments_on_any_device = _argument_bits(name, overload, ON_ANY_DEVICE[family])
        if route.widened and "_norm" in family:
            route.f32_arguments = _argument_bits(name, overload, STATISTICS)
        yield full_name, route


def _argument_bits(name: str, overload: str, chosen: Collection[str]) -> int:
    arguments = torch._C._get_schema(name, overload).arguments
    return sum(1 << i for i, argument in enumerate(arguments) if argument.name in chosen)


def _ops_that_check_devices() -> set[str]:
    """The ops that refuse even a CPU tensor with no axes, by the table PyTorch was built from."""
    table = Path(torch.__file__).parents[1] / "torchgen/packaged/ATen/native/native_functions.yaml"
    entries = table.read_text(encoding="utf-8").split("\n- func: ")[1:] if table.exists() else []
    unchecked = re.compile(r"\n  device_check: NoCheck")
    return {
        f"aten::{entry[: entry.index('(')]}" for entry in entries if not unchecked.search(entry)
    }
