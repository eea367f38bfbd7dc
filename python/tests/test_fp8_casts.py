"""The FP8 casts against ml_dtypes, on every 16-bit value and every tie."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

FORMATS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}


def hard_inputs(fp8):
    codes = np.arange(256, dtype=np.uint8).view(fp8).astype(np.float32)
    values = np.unique(np.abs(codes[np.isfinite(codes)]))
    values = np.append(values, 2 * values[-1] - values[-2])  # the tie that overflows
    ties = (values[:-1] + values[1:]) / 2
    ties = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    bits = np.arange(65536, dtype=np.uint16)
    halves = [bits.view(kind).astype(np.float32) for kind in (np.float16, ml_dtypes.bfloat16)]
    return np.concatenate([*halves, ties, -ties])[None]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_reference_and_cpu_agree_with_ml_dtypes(command, tmp_path, name, saturate):
    x = hard_inputs(FORMATS[name])
    largest = np.float32(ml_dtypes.finfo(FORMATS[name]).max)
    codes = (np.clip(x, -largest, largest) if saturate else x).astype(FORMATS[name])
    tensors = {"x": x, "given_scale": np.ones((1, 1), np.float32), "codes": codes.view(np.uint8)}
    options = json.dumps({"format": name, "saturate": saturate})
    save_file(tensors, tmp_path / "theirs", {"kernvet": "1", "op": "quantize", "options": options})

    assert command("run", "theirs", "--backend", "cpu", "-o", "ours")[0] == 0
    status, output = command("verify", "theirs", "ours")
    assert status == 0, output
