"""Files as people save them give the clean file's result; damaged ones get exit 2."""

import io
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import kernvet

FLAGS = ["--op", "attention", "--option", "causal=true"]


@pytest.fixture
def arrays():
    rng = np.random.default_rng(0)
    named = {name: rng.normal(size=(2, 3, 5, 4)).astype("f4") for name in ("q", "k", "v", "d_out")}
    named["seqlens_k"] = np.array([5, 3], "i4")
    exact = kernvet.reference.attention(**named, causal=True)
    return named | {name: exact[name].astype("f4") for name in ("out", "d_q")}


@pytest.fixture
def verdict(command):
    def run(*arguments):
        status, output = command("verify", *FLAGS, *arguments)
        assert status == 0, output
        return output.split("\n", 1)[1]

    return run


@pytest.fixture
def clean(arrays, verdict):
    save_file(arrays, "clean")
    return verdict("clean")


def loose(arrays, version=None):
    folder = Path("données à voir")
    folder.mkdir(exist_ok=True)
    for name, array in arrays.items():
        with (folder / f"{name} 1.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
    return [f"{name}={folder}/{name} 1.npy" for name in arrays]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(arrays, clean, verdict, version):
    assert verdict(*loose(arrays, version)) == clean


def test_fortran_order_big_endian_and_any_integers(arrays, clean, verdict):
    odd = {
        name: np.asfortranarray(x).astype(x.dtype.newbyteorder(">")) for name, x in arrays.items()
    }
    for lengths in (">i8", "u1", "<i2"):
        assert verdict(*loose(odd | {"seqlens_k": arrays["seqlens_k"].astype(lengths)})) == clean


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives_with_other_names(arrays, clean, verdict, save):
    names = {"q": "Q", "k": "key", "out": "o", "d_q": "dq", "d_out": "grad_out"}
    save("a.npz", **{names.get(name, name): x for name, x in arrays.items()})
    assert verdict("a.npz") == clean


def test_zero_dimensional_and_empty_arrays(arrays, verdict):
    assert "d_q" in verdict(*loose(arrays | {"bias": np.array(0.5, "f4")}))
    assert "d_q" in verdict(*loose({name: x[:0] for name, x in arrays.items()}))


def test_raw_bits_need_a_declared_type(command):
    gate = np.linspace(-3, 3, 40).astype(ml_dtypes.bfloat16)
    out = kernvet.reference.swiglu(gate, gate)["out"].astype(ml_dtypes.bfloat16)
    np.savez("a.npz", gate=gate, up=gate.view("u2"), out=out)
    status, output = command("verify", "--op", "swiglu", "a.npz")
    assert status == 2 and "gate is stored as raw bytes" in output and "--dtype gate=bf16" in output
    assert command("verify", "--op", "swiglu", "--dtype", "bf16", "a.npz")[0] == 0
    assert command("verify", "--op", "swiglu", "--dtype", "f16", "a.npz")[0] == 1


def npy(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def archive(name, contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, contents)
    return file.getvalue()


def header(descr="'<f4'", shape="(1,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"


DAMAGED = {
    "pickle": (pickle.dumps({"q": [1.0]}), "numpy.savez(path"),
    "torch.save": (archive("model/data.pkl", b"x"), "this is a pickle"),
    "objects": (npy(header("'|O'")), "this is a pickle"),
    "absurd": (npy(header(shape="(1099511627776, 1099511627776)")), "cut short"),
    "negative": (npy(header(shape="(-1,)")), "expected counts"),
    "nested": (npy(header(shape="(" * 30000 + ")")), "expected counts"),
    "nine axes": (npy(header(shape="(1,1,1,1,1,1,1,1,1)"), b"1234"), "at most 8 axes"),
    "complex": (npy(header("'<c8'"), b"12345678"), "unknown dtype"),
    "no dtype": (npy(header("''")), "unknown dtype"),
    "bomb": (archive("q.npy", npy(header(), bytes(1 << 24))), "but the archive says"),
    "cut archive": (archive("q.npy", npy(header(), b"1234"))[:-5], "cut short"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_damaged_files(command, kind):
    contents, message = DAMAGED[kind]
    Path("file").write_bytes(contents)
    status, output = command("verify", *FLAGS, "file")
    assert status == 2 and message in output, output


def test_two_names_for_one_tensor(arrays, command):
    np.savez("a.npz", **arrays, query=arrays["q"])
    status, output = command("verify", *FLAGS, "a.npz")
    assert status == 2 and "both stand for q" in output
