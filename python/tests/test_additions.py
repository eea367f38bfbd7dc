"""Inputs on request, such as `residual`, reach only the kernels and files that ask for them."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import kernvet

SMALL = {"cases": 40, "seed": 1, "small": True, "save_dir": None}
NUMPY = SMALL | {"arrays": "numpy", "dtypes": ["f32"], "backward": False}


def normalized(x, gamma):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma


def test_a_default_or_kwargs_does_not_ask():
    seen = set()

    def with_default(x, gamma, residual="mine"):
        assert residual == "mine"
        return normalized(x, gamma)

    def with_kwargs(gate, up, **more):
        seen.update(more)
        return kernvet.reference.swiglu(gate, up)["out"]

    report = kernvet.check("rmsnorm", with_default, **NUMPY)
    assert (report.ok, report.unused, report.skipped) == (True, ("residual",), 0)
    kernvet.assert_kernel("swiglu", with_kwargs, **NUMPY)
    assert not seen & {"activation", "alpha", "limit", "up_offset"}


def test_fp4_is_drawn_only_on_request():
    seen = set()

    def kernel(x, format, scale_rule):
        seen.update((format, scale_rule))
        raise kernvet.Unsupported

    kernvet.check("quantize", kernel, arrays="numpy", **SMALL)
    assert {"e4m3", "pow2"} <= seen and not seen & {"e2m1", "mx", "nvfp4"}
    kernvet.check("quantize", kernel, arrays="numpy", dtypes=["e2m1"], **SMALL)
    assert {"e2m1", "mx", "nvfp4"} <= seen


def test_a_parameter_without_a_default_asks():
    def forgets(x, gamma, residual):
        return normalized(x, gamma)

    assert "normalized before the sum" in kernvet.check("rmsnorm", forgets, **NUMPY).causes


def test_an_output_of_an_input_that_is_not_asked_for_is_refused():
    def kernel(x, gamma, residual=None):
        return normalized(x, gamma)

    with pytest.raises(ValueError, match="given no residual"):
        kernvet.check("rmsnorm", kernel, outputs=["out", "residual_out"], **NUMPY)


def values_of(codes):
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    table = np.concatenate([magnitudes, -magnitudes])
    return table[np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), 2 * codes.shape[1])]


@pytest.mark.parametrize(
    "declared",
    [
        {"dtypes": ["e2m1"]},
        {"dtypes": ["e2m1"], "fixed": {"scale_rule": "mx"}},
        {"fixed": {"a_format": "e2m1", "b_format": "e2m1"}},
    ],
)
def test_an_fp4_product_that_names_no_block_gets_those_of_mx(declared):
    def product(block):
        def kernel(a, b, a_scale, b_scale):
            a, b = values_of(a), values_of(b)
            blocks = np.arange(a.shape[1]) // block
            return (a * a_scale[:, blocks]) @ (b * b_scale[:, blocks]).T

        return kernvet.check("scaled_matmul", kernel, arrays="numpy", **SMALL, **declared)

    report = product(32)
    assert report.ok and report.skipped == 0, report
    assert product(2**30).findings[0].kind == "value"


def test_one_global_scale_may_come_alone():
    def forgets(a, b, a_scale, b_scale, b_global_scale):
        a, b = values_of(a), values_of(b)
        blocks = np.arange(a.shape[1]) // 16
        return (a * a_scale[:, blocks]) @ (b * b_scale[:, blocks]).T

    report = kernvet.check("scaled_matmul", forgets, arrays="numpy", dtypes=["e2m1"], **SMALL)
    assert report.causes == ("b_global_scale ignored",), report


def test_a_fused_norm_may_work_in_place():
    def fused(x, residual, weight):
        residual += x
        x[...] = normalized(residual, weight)

    settings = NUMPY | {"requires": ["residual"], "overwrites": ["residual", "x"]}
    report = kernvet.check("rmsnorm", fused, **settings)
    assert report.ok and set(report.judged) == {"out", "residual_out"}, report


def test_a_model_gives_its_activation_only_to_a_kernel_that_takes_one(command, tmp_path):
    config = {"hidden_size": 8, "intermediate_size": 24, "hidden_act": "relu2"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "k.py").write_text(
        "import kernvet\n"
        "declared = kernvet.declare(arrays='numpy', backward=False, dtypes=['f32'])\n"
        "@declared\n"
        "def old(gate, up): return kernvet.reference.swiglu(gate, up)['out']\n"
        "@declared\n"
        "def new(gate, up, activation): return gate.clip(0) ** 2 * up\n"
    )
    for name in ("old", "new"):
        status, output = command(
            "check", "swiglu", "--backend", f"k.py:{name}", "--model", ".", "--cases", 9
        )
        assert status == 0 and " 0 skipped" in output, output
        assert ("does not follow the model's activation" in output) == (name == "old")


def version_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()["kernvet"]


def test_an_added_tensor_counts_from_format_2(command):
    x, residual = np.random.default_rng(0).standard_normal((2, 3, 8), np.float32)
    plain = {"x": x, "gamma": np.ones(8, np.float32)}
    summed = plain | {"residual": residual, "out": normalized(x + residual, 1).astype(np.float32)}
    kernvet.save_case("plain", "rmsnorm", plain)
    kernvet.save_case("new", "rmsnorm", summed)
    assert (version_of("plain"), version_of("new")) == ("1", "2")
    assert command("verify", "new")[0] == 0

    own = summed | {"out": normalized(x, 1).astype(np.float32)}
    save_file(own, "old", {"kernvet": "1", "op": "rmsnorm"})
    status, output = command("verify", "old")
    assert status == 0 and "has no residual in format 1" in output, output
    assert (
        "residual" in kernvet.load_case("old") and "residual" not in kernvet.load_case("old").inputs
    )
    assert command("run", "old", "--backend", "cpu", "-o", "again")[0] == 0
    assert version_of("again") == "1" and "residual" in kernvet.load_case("again")

    np.savez("loose.npz", **summed)
    status, output = command("verify", "--op", "rmsnorm", "loose.npz")
    assert status == 0 and "is used as rmsnorm's residual" in output, output


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"inv_freq": np.ones(2, np.float32)}, "give one or the other"),
        ({"mscale": 2}, "mscale is 2"),
    ],
)
def test_tables_take_no_scaling(more, message):
    table = np.ones((1, 2), np.float32)
    with pytest.raises(ValueError, match=message):
        kernvet.reference.rope(np.ones((1, 1, 1, 4), np.float32), table, table, **more)
