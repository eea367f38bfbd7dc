"""`device=`. To kernvet, "cpu:0" is a device like any other, with memory of its own."""

import ctypes
from pathlib import Path

import pytest
import torch

import kernvet

pytestmark = pytest.mark.usefixtures("one_torch_thread")


def swiglu(gate, up):
    return (torch.nn.functional.silu(gate.float()) * up.float()).to(gate.dtype)


def check(kernel, **settings):
    settings = {"cases": 60, "seed": 1, "small": True, "save_dir": None} | settings
    return kernvet.check("swiglu", kernel, device="cpu:0", **settings)


def test_a_sound_kernel_passes_on_unaligned_tensors_too():
    remainders = set()

    def kernel(gate, up):
        remainders.add(gate.data_ptr() % 16)
        return swiglu(gate, up)

    report = check(kernel, cases=200)
    assert report.ok and "d_gate" in str(report), report
    assert len(remainders) > 1


def test_a_kernel_may_write_its_buffer():
    def kernel(gate, up, out):
        out.copy_(swiglu(gate, up))

    assert check(kernel).ok


def test_a_changed_input_is_found():
    def kernel(gate, up):
        out = swiglu(gate, up)
        up.zero_()
        return out

    assert "changed its input up" in str(check(kernel, backward=False))


def test_a_write_to_a_guard_is_found():
    def kernel(gate, up, out):
        out.copy_(swiglu(gate, up))
        if out.numel():
            ctypes.memset(out.data_ptr() - 1, 0, 1)

    assert "wrote outside out, at element offset -1" in str(check(kernel))


SPOILING = """
import kernvet, torch

def fail(*_):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")

@kernvet.declare(device="cpu:0", backward=False)
def kernel(gate, up):
    if gate.shape[-1] > 8:
        torch.cpu.synchronize = fail
    return (torch.nn.functional.silu(gate.float()) * up.float()).to(gate.dtype)
"""


@pytest.mark.full
def test_a_spoiled_device_gets_a_new_worker(command):
    Path("mine.py").write_text(SPOILING)
    status, output = command(
        "check", "--backend=mine.py:kernel", "--seed=1", "--option=F=8:9", "--dtype=f32"
    )
    assert status == 1 and "crashed: RuntimeError: CUDA error" in output, output
    assert "passes: with F=8" in output


def test_a_spoiled_device_is_one_finding_in_this_process(monkeypatch):
    monkeypatch.setattr(torch.cpu, "synchronize", torch.cpu.synchronize)
    names = {}
    exec(SPOILING, names)
    report = check(names["kernel"], keep_going=True)
    assert [finding.kind for finding in report.findings] == ["crash"], report
    assert "illegal memory access" in str(report)


def test_the_next_kernel_is_not_blamed_for_a_spoiled_device(monkeypatch):
    names = {}
    exec(SPOILING, names)
    monkeypatch.setattr(torch.cpu, "synchronize", names["fail"])
    report = check(swiglu)
    assert not report.ok and not report.findings, report
    assert "an earlier call left the device unusable" in str(report)


@pytest.mark.parametrize("device", ["cuda:99", "xpu:99", "meta"])
def test_a_device_that_is_not_there_is_refused(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(kernvet.Unsupported, match=f"'{device}', but torch finds no GPU"):
        kernvet.check("swiglu", swiglu, device=device, cases=1, save_dir=None)
