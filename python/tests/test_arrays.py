"""The kinds of array and option that the Python functions take."""

import ml_dtypes
import numpy as np
import pytest
import torch

import kernvet

X = np.linspace(-3, 3, 24, dtype="f4").reshape(4, 6)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **request):
        return self.array.__dlpack__(**request)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_an_option_may_be_a_dtype():
    expected = kernvet.reference.quantize(X, format="e5m2")["codes"]
    for dtype in (torch.float8_e5m2, ml_dtypes.float8_e5m2, np.dtype(ml_dtypes.float8_e5m2)):
        assert np.array_equal(kernvet.reference.quantize(X, format=dtype)["codes"], expected)
    with pytest.raises(ValueError, match="unknown dtype"):
        kernvet.reference.quantize(X, format=torch.complex64)
    with pytest.raises(ValueError, match="an option is <object"):
        kernvet.reference.quantize(X, format=object())


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_array_may_have_only_dlpack(wrap, dtype):
    x = torch.from_numpy(X).to(getattr(torch, dtype)).T
    exact = kernvet.reference.swiglu(x, x)["out"]
    assert np.array_equal(kernvet.reference.swiglu(wrap(x), wrap(x))["out"], exact)
    out = torch.from_numpy(exact).to(x.dtype)
    kernvet.assert_close("swiglu", {"gate": wrap(x), "up": wrap(x)}, wrap(out))
    with pytest.raises(AssertionError):
        kernvet.assert_close("swiglu", {"gate": wrap(x), "up": wrap(x)}, wrap(2 * out))


@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_fp8_codes_by_dlpack(dtype):
    codes, one = torch.from_numpy(X).to(getattr(torch, f"float8_{dtype}")), np.ones((1, 1), "f4")
    got = kernvet.reference.scaled_matmul(OnlyDLPack(codes), OnlyDLPack(codes), one, one)["out"]
    assert np.array_equal(got, codes.double() @ codes.double().T)


def test_a_dlpack_array_of_another_type_is_named():
    with pytest.raises(ValueError, match="complex64"):
        kernvet.reference.swiglu(OnlyDLPack(X.astype("c8")), X)
