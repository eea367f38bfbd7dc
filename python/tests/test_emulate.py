"""`kernvet emulate`, `pytest --kernvet-emulate`, and checks on CUDA tensors."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PYTEST = ("-m", "pytest", "-p", "pytest_kernvet", "-p", "no:cacheprovider", "--noconftest")
# Through the driver's calls alone, this stores to the element that its first argument names.
LAUNCH = """
import ctypes as c, sys
cuda, module, kernel, x = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p(), c.c_uint64()
cuda.cuModuleLoadData(c.byref(module), b'''.version 8.0 .target sm_80 .address_size 64
.entry store(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.global.u32 [a], 1; ret; }''')
cuda.cuModuleGetFunction(c.byref(kernel), module, b"store")
cuda.cuMemAlloc_v2(c.byref(x), c.c_size_t(40))
x.value += 4 * int(sys.argv[1])
cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, c.byref(c.pointer(x)), None)
"""


@pytest.fixture
def emulate(command):
    def run(program, *arguments):
        status, output = command(
            "emulate", "--json", "run.json", "--", sys.executable, "-c", program, *arguments
        )
        record = json.loads(Path("run.json").read_text())
        assert record["status"] == status
        return status, output, record

    return run


def test_nvml_and_nvidia_smi_describe_the_emulated_gpu(command):
    query = "--query-gpu=name,compute_cap,memory.total,clocks.sm"
    output = command(
        "emulate", "--gpu", "sm_90", "--", "nvidia-smi", query, "--format=csv,noheader"
    )
    assert output[1].startswith("NVIDIA H100 (emulated), 9.0, 16384 MiB, [N/A]\n")
    program = "import torch; print(torch.cuda._raw_device_uuid_nvml(), end=' ');"
    program += "print([f'GPU-{torch.cuda.get_device_properties(0).uuid}'])"
    by_nvml, by_cuda = command("emulate", "--", sys.executable, "-c", program)[1].split()[:2]
    assert by_nvml == by_cuda and "GPU-" in by_nvml


@pytest.mark.parametrize(
    ("element", "ending", "status", "words"),
    [
        (9, "", 0, "PASS: 1 launch on an emulated sm_80"),
        (9, "sys.exit(7)", 7, "exit status was 7"),
        (9, "import os; os.abort()", 128 + signal.SIGABRT, "FAIL"),
        (10, "", 1, "at byte 40 of the allocation that parameter 1 points to, which has 40"),
        (10, "import os; os._exit(0)", 1, "1 finding"),
        (-(2**20), "", 1, "out of bounds"),
        (9, "cuda.cuGraphCreate()", 3, "the emulator lacks cuGraphCreate"),
        (10, "cuda.cuGraphCreate()", 1, "the emulator lacks cuGraphCreate"),
    ],
)
def test_the_status_follows_findings_then_gaps_then_the_command(
    emulate, element, ending, status, words
):
    got, output, record = emulate(LAUNCH + ending, element)
    assert (got, record["launches"]) == (status, 1), output
    assert words in output


STREAMS = """
a, b, event = c.c_void_p(), c.c_void_p(), c.c_void_p()
for stream in (a, b): cuda.cuStreamCreate(c.byref(stream), {flags})
cuda.cuEventCreate(c.byref(event), 0)
cuda.cuCtxSynchronize()
def store(stream):
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, c.byref(c.pointer(x)), None)
store(a)
"""
UPLOAD = "cuda.cuCtxSynchronize(); cuda.cuMemcpyHtoD_v2(x, b'1234', c.c_size_t(4))"


@pytest.mark.parametrize(
    ("flags", "then", "races"),
    [
        (1, "store(b)", True),
        (0, "store(b)", True),
        (1, "store(None)", True),
        (1, "cuda.cuMemsetD8Async(c.c_uint64(x.value + 3), 0, c.c_size_t(1), b)", True),
        (1, "cuda.cuEventRecord(event, b); cuda.cuStreamWaitEvent(b, event, 0); store(b)", True),
        (1, "cuda.cuEventRecord(event, a); cuda.cuStreamWaitEvent(b, event, 0); store(b)", False),
        (1, "cuda.cuStreamSynchronize(a); store(b)", False),
        (1, "cuda.cuStreamQuery(a); store(b)", True),
        (1, "while cuda.cuStreamQuery(a): pass\nstore(b)", False),
        (0, "store(None); store(b)", False),
        (1, "x.value += 4; store(b)", False),
        (1, "store(a)", False),
        (1, f"{UPLOAD}; store(b)", True),
        (0, f"{UPLOAD}; store(b)", False),
        (1, "cuda.cuMemAllocAsync(c.byref(x), c.c_size_t(4), a); store(b)", True),
        (1, "cuda.cuMemAllocAsync(c.byref(x), c.c_size_t(4), b); store(b)", False),
    ],
)
def test_work_on_two_streams_needs_an_order(emulate, flags, then, races):
    status, output, _ = emulate(LAUNCH + STREAMS.format(flags=flags) + then, 0)
    assert (status, "with no event" in output) == (int(races), races), output


@pytest.mark.parametrize(("suffix", "races"), [("", False), ("_ptsz", True)])
def test_a_per_thread_default_stream_waits_for_no_other(emulate, suffix, races):
    arguments = "kernel, 1, 1, 1, 1, 1, 1, 0, None, c.byref(c.pointer(x)), None"
    program = LAUNCH + STREAMS.format(flags=0) + f"cuda.cuLaunchKernel{suffix}({arguments})"
    status, output, record = emulate(program, 0)
    assert (status, "on another stream" in output) == (int(races), races), output
    assert races or record["launches"] == 3


def test_a_copy_must_not_overlap_itself(emulate):
    copy = "cuda.cuMemcpyDtoD_v2(x, c.c_uint64(x.value + 4), c.c_size_t(8))"
    status, output, _ = emulate(LAUNCH + copy, 0)
    assert (status, "overlap" in output) == (1, True), output


def test_a_reset_frees_all_memory(emulate):
    status, output, _ = emulate(LAUNCH + "cuda.cudaDeviceReset()" + STREAMS.format(flags=0), 0)
    assert (status, "of the freed memory" in output) == (1, True), output


def test_a_destroyed_stream_takes_no_work(emulate):
    program = LAUNCH + STREAMS.format(flags=0) + "cuda.cuStreamDestroy_v2(a); store(a)"
    status, output, _ = emulate(program, 0)
    assert (status, "stream that was destroyed" in output) == (1, True), output


def test_the_host_may_not_touch_device_memory(emulate):
    status, output, _ = emulate(LAUNCH + "print('got', c.c_int.from_address(x.value).value)", 0)
    assert (status, "got 1" in output, "host code touches" in output) == (1, True, True), output
    status, output, record = emulate(LAUNCH + "c.c_int.from_address(8).value", 0)
    assert (status, record["findings"]) == (128 + signal.SIGSEGV, []), output


READ, WRITE = "c.c_int.from_address(x.value).value", "c.c_int.from_address(x.value).value = 2"
FROM_FILE = "assert open('/dev/zero', 'rb', 0).readinto(c.c_int.from_address(x.value)) == 4"
SEND = "cuda.cuCtxSynchronize(); cuda.cuMemcpyHtoDAsync_v2(y, x, c.c_size_t(4), None);"


@pytest.mark.parametrize("allocate", ["cuMemAllocManaged", "cuMemHostAlloc"])
@pytest.mark.parametrize(
    ("then", "finding"),
    [
        (READ, "that the launch of store writes"),
        (f"cuda.cuStreamSynchronize(None); {READ}", ""),
        (f"x.value += 4; {WRITE}", ""),
        (f"x.value += 4; {WRITE}; x.value -= 4; {READ}", "that the launch of store writes"),
        (FROM_FILE, "that the launch of store writes"),
        (f"x.value += 4; {FROM_FILE}", ""),
        (SEND + WRITE, "that cuMemcpyHtoD reads"),
        (SEND + READ, ""),
        (f"{SEND} cuda.cuCtxSynchronize(); {WRITE}", ""),
    ],
)
def test_the_host_waits_before_it_touches_memory_that_it_shares(emulate, allocate, then, finding):
    program = LAUNCH.replace("cuMemAlloc_v2", allocate)
    program += "y = c.c_uint64(); cuda.cuMemAlloc_v2(c.byref(y), c.c_size_t(4))\n"
    status, output, _ = emulate(program + then, 0)
    assert (status, finding in output) == (int(bool(finding)), True), output


def test_the_host_may_poll_a_volatile_flag(emulate):
    program = LAUNCH.replace("cuMemAlloc_v2", "cuMemHostAlloc").replace("st.g", "st.volatile.g")
    assert emulate(program + READ, 0)[0] == 0


def test_a_large_block_with_unknown_registers_is_noted(emulate):
    program = LAUNCH.replace("kernel, 1, 1, 1, 1,", "kernel, 1, 1, 1, 512,")
    assert "not checked whether the registers" in emulate(program, 0)[1]


def test_a_run_without_a_launch_is_not_checked(emulate):
    status, output, _ = emulate("pass")
    assert (status, "NOT CHECKED" in output, "launched no kernel" in output) == (3, True, True)


def test_bad_usage_is_named(command):
    assert command("emulate", "--", "no such program")[0] == 2
    status, output = command("emulate", "--gpu", "sm_70", "--", "true")
    assert (status, "sm_80, sm_89, sm_90" in output) == (2, True)


def test_a_signal_reaches_the_command_and_the_summary_still_comes(root):
    program = LAUNCH + "print(flush=True); import time; time.sleep(60)"
    words = [root / "build/bin/kernvet", "emulate", "--", sys.executable, "-c", program, "10"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"exit status was 143" in process.stderr.read()
    assert process.returncode == 1


def test_the_users_sitecustomize_still_runs(emulate, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('mine ran')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "mine ran" in emulate("pass")[1]


def test_importing_kernvet_and_emulating_on_cpu_tensors_leave_cuda_alone(python):
    program = """if True:
        import ctypes, kernvet
        from kernvet._gpu import stand_in
        assert "kernvet/gpu" not in open("/proc/self/maps").read()
        stand_in.calls()
        assert not hasattr(ctypes.CDLL(None), "cuInit")
        try: assert not hasattr(ctypes.CDLL("libcuda.so.1"), "kernvet_lend")
        except OSError: pass
    """
    status, output = python("-c", program)
    assert status == 0, output


def test_each_test_of_a_suite_gets_its_outcome(python):
    options = ("--kernvet-emulate", "-n", "1", "-v", "-rs")
    status, output = python(*PYTEST, *options, HERE / "suite_on_device.py")
    outcomes = re.findall(r"\] (PASSED|FAILED|SKIPPED|X\w+|ERROR) \S+::test_([a-z]+)_", output)
    assert len(outcomes) == (HERE / "suite_on_device.py").read_text().count("def test_"), output
    assert [got.lower() for got, _ in outcomes] == [expected for _, expected in outcomes], output
    assert status == 1
    for words in ("suite_on_device.py:2", "freed memory", "lacks cudaStreamBeginCapture", "timed"):
        assert words in output


def test_a_suite_that_launches_nothing_is_not_checked(python):
    Path("test_plain.py").write_text("def test_plain(): assert 1 + 1 == 2")
    status, output = python(*PYTEST, "--kernvet-emulate")
    assert (status, "launched no kernel" in output) == (3, True), output
    status, output = python(*PYTEST, "--kernvet-emulate", "--kernvet-gpu", "sm_70")
    assert (status, "sm_80, sm_89, sm_90" in output) == (4, True), output


def test_a_suppressed_line_is_counted_for_a_command_and_a_suite(command, python):
    program = LAUNCH.replace("st.global", "\n.loc 1 7 1\nst.global")
    program = program.replace("ret; }", 'ret; } .file 1 "mine.cu" ')
    status, output = command(
        "emulate", "--suppress", "mine.cu:7", "--", sys.executable, "-c", program, 10
    )
    assert (status, "0 findings, and 1 suppressed" in output) == (0, True), output
    program = program.replace("sys.argv[1]", "10")
    Path("test_overrun.py").write_text(f"def test_overrun(): exec({program!r})")
    status, output = python(*PYTEST, "--kernvet-emulate", "--kernvet-suppress", "mine.cu:7")
    assert (status, "findings suppressed: 1" in output) == (0, True), output


def test_a_finding_that_no_test_sees_still_fails_the_run(python):
    Path("test_late.py").write_text(
        f"import atexit, os, sys\nsys.argv[1:] = ['9']\n{LAUNCH}\nx.value += 4\n"
        "arguments = kernel, *[1] * 6, 0, None, c.byref(c.pointer(x)), None\n"
        "atexit.register(cuda.cuLaunchKernel, *arguments)\n"
        "def test_clears(): os.environ.clear()"
    )
    status, output = python(*PYTEST, "--kernvet-emulate")
    assert (status, "no test was failed" in output) == (1, True), output


ANSWER = '''
import torch
from torch.utils.cpp_extension import load_inline

source = """
__global__ void add_kernel(const float* a, const float* b, float* out, int n, int fault) {
  __shared__ float tile[64];
  const int i = blockIdx.x * 64 + threadIdx.x;
  tile[threadIdx.x ^ 32] = (i ^ 32) < n ? a[i ^ 32] : 0;
  if (fault != 1) __syncthreads();
  if (i < n + (fault == 2)) out[i] = tile[threadIdx.x] + b[i];
}
torch::Tensor add(torch::Tensor a, torch::Tensor b, int fault) {
  TORCH_CHECK(a.is_cuda());
  auto out = torch::zeros_like(a);
  if (fault == 3 && a.data_ptr<float>()[0] == 7) return out;
  add_kernel<<<a.numel() / 64 + 1, 64>>>(
      a.data_ptr<float>(), b.data_ptr<float>(), out.data_ptr<float>(), a.numel(), fault);
  return out;
}"""
declared = "torch::Tensor add(torch::Tensor a, torch::Tensor b, int fault);"
extension = load_inline("kernvet_test_add", declared, source, functions=["add"])

def answer(add):
    return type("ModelNew", (torch.nn.Module,), {"forward": lambda self, a, b: add(a, b)})

Right, Racing, Overrunning, Peeking = (
    answer(lambda a, b, f=f: extension.add(a, b, f)) for f in range(4))
OnlyAten, WrongAten = answer(torch.add), answer(torch.sub)
'''
TASK = """
import torch
class Model(torch.nn.Module):
    def forward(self, a, b): return a + b
def get_inputs(): return [torch.randn(1, 128).cuda(), torch.randn(1, 128, device="cuda")]
def get_init_inputs(): return []
"""


@pytest.mark.full
def test_answers_that_build_an_extension_get_their_verdicts(command):
    Path("answer.py").write_text(ANSWER)
    Path("task.py").write_text(TASK)
    for name, expected, words in [
        ("Right", 0, "PASS"),
        ("Racing", 1, "tile[threadIdx.x ^ 32] = "),
        ("Overrunning", 1, "out[i] = tile[threadIdx.x] + b[i];"),
        ("Peeking", 1, "host code touches device memory"),
        ("OnlyAten", 3, "launched no kernel"),
        ("WrongAten", 3, "launched no kernel"),
    ]:
        options = ("--backend", f"answer.py:{name}", "--device", "emulated", "--cases", 10)
        status, output = command("check", "task.py", *options)
        assert (status, words in output) == (expected, True), output


def test_a_task_that_asks_for_cuda_needs_none_for_its_reference():
    import torch

    import kernvet

    Path("task.py").write_text(TASK)
    answer = type("ModelNew", (torch.nn.Module,), {"forward": lambda self, a, b: a + b})
    assert kernvet.check("task.py", answer, cases=3, seed=1).ok
