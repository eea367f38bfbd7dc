"""A user's GPU tests. test_emulate.py runs them, and expects the outcome in each one's name."""

import contextlib
import ctypes
import signal
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl

import kernvet
from kernvet._gpu.stand_in import interruptible
from kernvet_device.ledger import Ledger

QUICK = {"device": "emulated", "dtypes": ["f32"], "backward": False, "seed": 1, "save_dir": None}


@triton.jit(do_not_specialize=["count"])
def double(x, out, count, masks: tl.constexpr, block: tl.constexpr = 128):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(
        out + places, 2 * tl.load(x + places, places < count if masks else None), places < count
    )


def doubled(x, masks=True):
    assert x.is_cuda
    out = torch.empty_like(x)
    double[(triton.cdiv(len(x), 128),)](x, out, len(x), masks)
    return out


@kernvet.op(x="N")
def twice(x):
    return 2 * x


def test_passed_launch():
    x = torch.randn(100, device="cuda")
    assert torch.equal(doubled(x), 2 * x)


def test_failed_by_a_caught_overrun():
    with contextlib.suppress(RuntimeError):
        doubled(torch.ones(100, device="cuda"), masks=False)


@pytest.mark.xfail
def test_failed_though_a_failure_is_expected():
    doubled(torch.ones(100, device="cuda"), masks=False)


def test_failed_by_freed_memory():
    class Dangling:
        dtype, address = torch.float32, torch.ones(128, device="cuda").data_ptr()

        def data_ptr(self):
            return self.address

    double[(1,)](Dangling(), torch.empty(128, device="cuda"), 128, True)


def test_failed_by_a_child():
    program = "import ctypes as c; c.CDLL('libcuda.so.1').cuMemsetD8_v2(c.c_void_p(64), 0, 8)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_passed_after_a_finding():
    # PyTorch has loaded NVIDIA's runtime of its own version, so the other name leads to ours.
    other_version = 13 if torch.version.cuda.startswith("12") else 12
    assert ctypes.CDLL(f"libcudart.so.{other_version}").cudaGetLastError() == 0


def test_skipped_for_a_graph():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.ones(3, device="cuda")


def test_skipped_for_the_profiler():
    with torch.profiler.profile():
        torch.ones(3, device="cuda")


def test_passed_peak_memory_is_counted():
    torch.cuda.reset_peak_memory_stats()
    torch.empty(1000, device="cuda")
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() == 4000


def test_failed_by_its_values_though_it_timed():
    triton.testing.do_bench(lambda: None)
    torch.testing.assert_close(2, 3)


def test_skipped_for_timing():
    assert triton.testing.do_bench(lambda: doubled(torch.ones(100, device="cuda"))) < 1e-9


def test_passed_cpu_tensors_are_refused_as_on_a_gpu_but_not_inside_emulate():
    x, out = torch.ones(128), torch.empty(128)
    with pytest.raises(ValueError, match="cpu tensor"):
        double[(1,)](x, out, 128, True)
    with kernvet.emulate():
        double[(1,)](x, out, 128, True)
    assert (out == 2).all()


def test_passed_one_configuration_is_tuned():
    configs = [triton.Config({"block": block}) for block in (128, 256)]
    x = torch.ones(100, device="cuda")
    with Ledger() as ledger:
        triton.autotune(configs, key=[])(double)[(1,)](x, x, 100, True)
    assert ledger.counts()["launches"] == 2
    assert (x == 4).all()  # as on a GPU, tuning spoils a kernel that works in place


def test_passed_a_check_gets_cuda_tensors():
    report = kernvet.check(twice, lambda x: doubled(x.contiguous()), cases=4, **QUICK)
    assert report.ok, report
    assert "CPU tensors" not in report.text


def test_failed_by_an_op_of_pytorchs_on_another_stream():
    x = torch.ones(100, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        doubled(x)


def test_passed_streams_may_share_a_tensor_by_columns_or_wait():
    x, side = torch.ones(4, 8, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    x[:, :4] += 1
    with torch.cuda.stream(side):
        x[:, 4:] += 2
        assert x[0, 4].item() == 3  # the host waits for this
    assert doubled(x.flatten()).sum() == 160


def use_on_a_side_stream_and_free(records):
    x, side = torch.ones(100, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        doubled(x)
    if records:
        x.record_stream(side)
    return side


def test_failed_by_a_missing_record_stream():
    use_on_a_side_stream_and_free(records=False)
    torch.zeros(100, device="cuda")


def test_failed_by_a_side_stream_that_fills_a_new_tensor_too_early():
    doubled(torch.ones(100, device="cuda"))
    fresh = torch.empty(100, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        fresh.zero_()


def test_passed_with_record_stream_or_a_wait():
    use_on_a_side_stream_and_free(records=True)
    torch.zeros(100, device="cuda")
    torch.cuda.current_stream().wait_stream(use_on_a_side_stream_and_free(records=False))
    torch.zeros(100, device="cuda")
    use_on_a_side_stream_and_free(records=False)
    torch.cuda.empty_cache()
    torch.zeros(100, device="cuda")


def test_failed_by_reading_a_download_early():
    assert doubled(torch.ones(100, device="cuda")).to("cpu", non_blocking=True).sum() == 200


def test_passed_uploads_from_pinned_tensors_that_are_dropped():
    parts = [torch.full((100,), 1.0).pin_memory().cuda(non_blocking=True) for _ in range(5)]
    total = doubled(sum(parts)).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert total.sum() == 1000


def test_passed_a_check_calls_on_a_side_stream(monkeypatch):
    def on(stream):
        def kernel(x):
            with torch.cuda.stream(stream):
                return doubled(x)

        return kernel

    monkeypatch.setenv("KERNVET_LEDGERS", "")  # the findings are the check's, and not this test's
    settings = QUICK | {"cases": 2, "strides": False, "shrink_budget": 0}
    on_default = on(torch.cuda.default_stream())
    assert "getCurrentCUDAStream" in kernvet.check(twice, on_default, **settings).text
    assert kernvet.check(twice, on_default, side_stream=False, **settings).ok
    assert not kernvet.check(twice, on(torch.cuda.Stream()), side_stream=False, **settings).ok


@triton.jit
def spin(flag):
    while tl.load(flag) == 0:
        tl.store(flag + 1, tl.load(flag + 2) + 1)
        tl.debug_barrier()


def test_passed_a_signal_ends_a_launch():
    def give_up(*_):
        raise TimeoutError

    flag = torch.ones(3, device="cuda")
    spin[(1,)](flag)
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(TimeoutError), interruptible():
        spin[(1,)](flag.zero_())
