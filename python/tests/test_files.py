"""Files as people save them give the clean file's result; damaged ones get exit 2."""

import io
import json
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


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_in_the_form_of_one_over_two_gibibytes(command, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    ones = np.ones((2, 3), "f4")
    save("a.npz", gate=ones, up=0 * ones, out=0 * ones)
    assert b"PK\6\6" in Path("a.npz").read_bytes()
    assert command("verify", "--op", "swiglu", "a.npz")[0] == 0


def test_an_archive_with_a_changed_byte_is_refused(command):
    ones = np.ones((200, 300), "f4")
    np.savez("a.npz", gate=ones, up=0 * ones, out=0 * ones)
    damaged = bytearray(Path("a.npz").read_bytes())
    damaged[200_000] ^= 1
    Path("a.npz").write_bytes(damaged)
    status, output = command("verify", "--op", "swiglu", "a.npz")
    assert status == 2 and "checksum" in output, output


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


def read_raw(path):
    """Each tensor's (dtype, shape, bytes), whatever its type."""
    contents = Path(path).read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    entries = json.loads(contents[8:start])
    entries.pop("__metadata__", None)
    return {
        name: (each["dtype"], each["shape"], contents[start:][slice(*each["data_offsets"])])
        for name, each in entries.items()
    }


def write_raw(path, tensors):
    entries, data = {}, b""
    for name, (dtype, shape, bits) in tensors.items():
        offsets = [len(data), len(data) + len(bits)]
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += bits
    text = json.dumps(entries).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


FOREIGN = {
    "exponents": ("F8_E8M0", [3], b"abc"),
    "freqs_cis": ("C64", [1, 2], bytes(range(16))),
    "nibbles": ("F4", [2], b"z"),
    "nothing": ("C64", [0], b""),
}


def test_unneeded_tensors_of_other_types_are_ignored_and_kept(clean, command):
    write_raw("a", FOREIGN | read_raw("clean"))
    status, output = command("verify", *FLAGS, "a")
    assert status == 0 and output.endswith(clean)
    assert "unknown tensor 'nibbles' is ignored" in output
    assert command("run", *FLAGS, "a", "-o", "b")[0] == 0
    assert FOREIGN.items() <= read_raw("b").items()
    assert command("verify", "b")[0] == 0


def test_a_needed_tensor_of_another_type_is_named(clean, command):
    write_raw("a", read_raw("clean") | {"attn_bias": FOREIGN["freqs_cis"]})
    status, output = command("verify", *FLAGS, "a")
    assert status == 2
    assert "attention needs tensor 'attn_bias', but it has the unknown dtype \"C64\"" in output


ODD_ARRAYS = {
    "note": np.array("layer 3"),
    "settings": np.array({"causal": True}),
    "when": np.array("2020-01-01", "M8[D]"),
    "table": np.zeros(2, [("shape", "f4"), ("b", "i2")]),
    "wide": np.zeros(2, "c16"),
    "freqs_cis": np.asfortranarray([[1 + 2j, 3], [4, 5j]], ">c8"),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_unneeded_arrays_of_other_types(arrays, clean, command, save):
    save("a.npz", **arrays, **ODD_ARRAYS)
    with zipfile.ZipFile("a.npz", "a") as zipped:
        zipped.writestr("README.txt", "from the second run")
        zipped.writestr("empty/", "")
    for files in (["a.npz"], loose(arrays | ODD_ARRAYS)):
        status, output = command("verify", *FLAGS, *files)
        assert status == 0 and output.endswith(clean), output
        assert all(f"unknown tensor '{name}' is ignored" in output for name in ODD_ARRAYS)
    status, output = command("run", *FLAGS, "a.npz", "-o", "b")
    assert status == 0 and "tensor 'note' is left out" in output
    expected = ODD_ARRAYS["freqs_cis"].astype("<c8").tobytes()
    assert read_raw("b")["freqs_cis"] == ("C64", [2, 2], expected)
    save("a.npz", **arrays | {"bias": ODD_ARRAYS["settings"]})
    status, output = command("verify", *FLAGS, "a.npz")
    assert status == 2 and "needs tensor 'bias', but this is a pickle" in output


# A child's peak includes that of the process that started it, so a small one starts it.
PEAK_KIB = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.parametrize("kind", ["safetensors", "stored", "deflated"])
def test_reading_holds_the_tensors_once(python, root, kind):
    def peak(rows):
        x = np.random.default_rng(0).integers(0, 256, (rows, 4096), "u1").view("f4")
        arrays = {"x": x, "gamma": np.ones(1024, "f4")}
        if kind == "safetensors":
            save_file(arrays, "a")
        else:
            with open("a", "wb") as file:
                (np.savez if kind == "stored" else np.savez_compressed)(file, **arrays)
        verify = root / "build/bin/kernvet", "verify", "--op", "rmsnorm", "a"
        status, kib = python("-c", PEAK_KIB, *verify)[1].split()[-2:]
        assert status == "3"  # read, and it holds no output
        return int(kib) * 1024

    assert peak(8192) - peak(1) < 1.5 * 8192 * 4096
