"""Whole programs under `kernvet emulate`: their builds, their modules and their libraries."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "python/tests/cuda"
NVCC = shutil.which("nvcc")
pytestmark = pytest.mark.skipif(NVCC is None, reason="needs nvcc")


def needs_headers(*names):
    folder = Path(NVCC or "nvcc").resolve().parents[1] / "include"
    missing = [name for name in names if not (folder / name).exists()]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing} of the CUDA toolkit")


needs_libraries = needs_headers("cublasLt.h", "cufft.h", "curand.h", "cudnn.h")


def build(*words):
    """Runs a compiler as `kernvet emulate` would, in a fixture that outlasts one test."""
    command = [ROOT / "build/bin/kernvet", "emulate", "--", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "exit status was 0" in done.stderr, done.stdout + done.stderr


@pytest.fixture
def emulate(command):
    """Returns the status, the output, and the messages of the findings and gaps."""

    def run(*words, gpu="sm_80", **variables):
        status, output = command(
            "emulate", "--gpu", gpu, "--json", "r.json", "--", *words, **variables
        )
        result = json.loads(Path("r.json").read_text())
        entries = result["findings"] + result["lacking"]
        return status, output, "\n".join(each["message"] for each in entries)

    return run


@pytest.fixture(scope="module")
def host_libraries(tmp_path_factory):
    program = tmp_path_factory.mktemp("programs") / "host_libraries"
    libraries = ["-lcublas", "-lcublasLt", "-lcufft", "-lcurand", "-lcudnn"]
    only_machine_code = ["-gencode", "arch=compute_80,code=sm_80"]
    build("nvcc", *only_machine_code, SOURCES / "host_libraries.cu", *libraries, "-o", program)
    return program


@needs_libraries
@pytest.mark.parametrize(
    ("task", "wanted", "message"),
    [
        ("products", 0, "PASS"),
        ("host_operand", 1, "cublasSgemm's operand A of 4 bytes reaches outside"),
        ("short_result", 1, "cublasSgemm's operand C of 8 bytes reaches outside"),
        ("device_alpha", 1, "cublasSgemm's alpha is in device memory"),
        ("in_place", 1, "cublasSgemm writes its result over a factor"),
        ("other_stream", 1, "cublasSgemm on the default stream reads memory that cudaMemset"),
        ("integers", 3, "lacks cublasGemmEx of CUDA_R_8I"),
        ("scaled", 3, "CUBLASLT_MATMUL_DESC_D_SCALE_POINTER"),
        ("rotation", 3, "lacks cublasSrot"),
        ("cufft", 3, "lacks cufftPlan1d"),
        ("cudnn", 3, "lacks cudnnCreate"),
        ("curand", 3, "lacks curandCreateGenerator"),
    ],
)
def test_calls_to_nvidias_libraries(emulate, host_libraries, task, wanted, message):
    status, output, _ = emulate(host_libraries, task)
    assert status == wanted and message in output, output


@pytest.mark.parametrize("name", ["libcublas.so", "libcublasLt.so"])
def test_cublas_may_be_opened_by_name(emulate, name):
    program = f"import ctypes as c; print(c.CDLL('{name}').cublasLtCreate(c.byref(c.c_void_p())))"
    _, output, gaps = emulate(sys.executable, "-c", program)
    assert (output.startswith("0\n"), gaps) == (True, ""), output


@pytest.mark.parametrize(
    ("script", "gpu"),
    [
        ("make", "sm_89"),
        pytest.param("cmake -S . -B . && cmake --build .", "sm_90", marks=pytest.mark.full),
    ],
)
def test_a_project_is_built_for_the_emulated_gpu_and_linked(emulate, script, gpu):
    shutil.copytree(SOURCES / "linked", ".", dirs_exist_ok=True)
    status, output, _ = emulate("sh", "-c", f"{script} && ./linked", gpu=gpu)
    assert status == 0, output
    assert f"hi! {gpu}  1.50 {-(2**40)} c 0xff   7%\nin the other file\nsum 4321\n" in output

    status, output, messages = emulate("./linked", "past the end", gpu=gpu)
    assert status == 1, output
    assert "other.cu:8: return values[index]" in messages and "main.cu:" in messages

    status, output, messages = emulate("./linked", gpu="sm_80")
    assert status == 3 and f"has PTX for {gpu}" in messages, output


def test_a_managed_variable_is_read_only_after_a_wait(emulate):
    Path("m.cu").write_text("""
        __managed__ int result;
        __global__ void set() { result = 7; }
        int main(int count, char**) {
          set<<<1, 1>>>();
          if (count > 1) cudaDeviceSynchronize();
          return result - 7;
        }""")
    build("nvcc", "m.cu", "-o", "m")
    assert emulate("./m", "waits")[0] == 0
    assert "managed memory that the launch of set writes" in emulate("./m")[2]


@pytest.mark.full
def test_cooperative_groups_span_a_grid_and_a_cluster(emulate):
    build("nvcc", "-arch=sm_90", SOURCES / "groups.cu", "-o", "groups")
    status, output, _ = emulate("./groups", gpu="sm_90")
    assert status == 0, output
    for left_out, line in (("grid", "= in[count - 1 - own];"), ("cluster", "counts")):
        status, _, messages = emulate("./groups", left_out, gpu="sm_90")
        assert (status, line in messages) == (1, True), messages


def test_a_runtime_that_is_linked_statically_is_named(emulate):
    shutil.copytree(SOURCES / "linked", ".", dirs_exist_ok=True)
    subprocess.run(["nvcc", "-rdc=true", "main.cu", "other.cu", "-o", "linked"], check=True)
    status, output, messages = emulate("./linked")
    assert status == 3 and "of linked, which has CUDA's runtime linked in statically" in messages, (
        output
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("-c -arch=compute_80 -code=sm_80", {"80"}),
        (
            "-c -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a",
            {"80", "90a"},
        ),
        ("-c --generate-code=arch=compute_89,code=[sm_89]", {"89"}),
        ("-c -arch native", {"80"}),
        ("-c -arch=sm_89 -DNAME=compute_80", {"89"}),
        ("-cubin -arch=compute_80 -code=sm_80", set()),
        ("-ptx -arch=native", set()),
    ],
)
def test_nvcc_keeps_ptx(emulate, options, kept):
    _, output, _ = emulate("nvcc", "-dryrun", *options.split(), SOURCES / "linked/other.cu")
    assert "exit status was 0" in output, output
    assert {each.split(",")[0] for each in output.split("kind=ptx,sm=")[1:]} == kept


# Its arguments are a module's file, and how many bytes to give the kernel.
LOADER = """
import ctypes, sys
from ctypes import byref, c_size_t, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
module, kernel, memory, value = c_void_p(), c_void_p(), c_void_p(), ctypes.c_int()
cuda.cuModuleLoad(byref(module), sys.argv[1].encode())
cuda.cuModuleGetFunction(byref(kernel), module, b"mark")
cuda.cuMemAlloc_v2(byref(memory), c_size_t(int(sys.argv[2])))
arguments = (c_void_p * 1)(ctypes.addressof(memory))
if cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None) == 0:
    cuda.cuMemcpyDtoH_v2(byref(value), memory, c_size_t(4))
    print("stored", value.value)
"""


def write_ptx(name, target, value, has_lines=True):
    lines = ('.file 1 "mark.py"', ".loc 1 42 0") if has_lines else ("", "")
    Path(name).write_text(f""".version 8.0
        .target sm_{target}
        .address_size 64
        .visible .entry mark(.param .u64 to) {{
          .reg .b64 %to;
          {lines[1]}
          ld.param.u64 %to, [to];
          st.global.u32 [%to], {value};
          ret;
        }}
        {lines[0]}
        """)


@pytest.fixture
def load(emulate):
    def run(image, room=4, **options):
        return emulate(sys.executable, "-S", "-c", LOADER, image, room, **options)

    return run


@pytest.mark.parametrize("compression", ["none", "speed", "size"])  # LZ4 and zstd
def test_a_fat_binary_gives_the_ptx_that_fits_best(load, compression):
    targets = {"80": 1, "86": 2, "90": 3, "90a": 4}
    for target, value in targets.items():
        write_ptx(f"{target}.ptx", target, value)
    images = [f"--image3=kind=ptx,sm={target},file={target}.ptx" for target in targets]
    subprocess.run(
        ["fatbinary", "--create=all.fatbin", "-64", f"--compress-mode={compression}", *images],
        check=True,
    )
    for gpu, value in {"sm_80": 1, "sm_89": 2, "sm_90": 4}.items():
        status, output, _ = load("all.fatbin", gpu=gpu)
        assert status == 0 and f"stored {value}" in output, output

    damaged = bytearray(Path("all.fatbin").read_bytes())
    damaged[24:32] = b"\x7f" * 8  # the first entry's size
    Path("all.fatbin").write_bytes(damaged)
    status, output, messages = load("all.fatbin")
    assert status == 3 and "damaged" in messages, output


def test_a_cubin_leads_back_to_its_ptx(load):
    def assemble(stem, value, has_lines):
        os.makedirs(Path(stem).parent, exist_ok=True)
        write_ptx(f"{stem}.ptx", "80", value, has_lines)
        lines = ["-lineinfo"] if has_lines else []
        subprocess.run(["ptxas", "-arch=sm_80", *lines, f"{stem}.ptx", "-o", f"{stem}.cubin"])
        return f"{stem}.cubin"

    cubins = [assemble(f"cache/{value}/mark", value, has_lines=True) for value in (5, 6)]
    for cubin, value in zip(cubins, (5, 6), strict=True):
        assert f"stored {value}" in load(cubin, TRITON_CACHE_DIR="cache")[1]
    # Only the cache has the source's lines.
    assert "mark.py:42" in load(cubins[0], room=2, TRITON_CACHE_DIR="cache")[2]
    assert "stored 5" in load(cubins[0], TRITON_CACHE_DIR="elsewhere")[1]

    status, output, messages = load(assemble("bare/mark", 7, has_lines=False))
    assert status == 3 and "-lineinfo" in messages, output


# Its argument is a module's file.
CROWDER = """
import ctypes, sys
from ctypes import byref, c_int, c_size_t, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
module, kernel, memory = c_void_p(), c_void_p(), c_void_p()
registers, threads, blocks = c_int(), c_int(), c_int()
cuda.cuModuleLoad(byref(module), sys.argv[1].encode())
cuda.cuModuleGetFunction(byref(kernel), module, b"hoard")
cuda.cuFuncGetAttribute(byref(registers), 4, kernel)
cuda.cuFuncGetAttribute(byref(threads), 0, kernel)
cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(byref(blocks), kernel, 96, c_size_t(0))
print("registers", registers.value, "threads", threads.value, "blocks", blocks.value)
cuda.cuMemAlloc_v2(byref(memory), c_size_t(4))
arguments = (c_void_p * 1)(ctypes.addressof(memory))
for count in (threads.value, 1024):
    if cuda.cuLaunchKernel(kernel, 1, 1, 1, count, 1, 1, 0, None, arguments, None) == 0:
        print("launched", count)
"""


def test_registers_bound_a_launch_where_a_cubin_for_the_gpu_counts_them(emulate):
    loads = "".join(f"ld.volatile.global.u32 %r{i}, [%at];" for i in range(100))
    stores = "".join(f"st.volatile.global.u32 [%at], %r{i};" for i in range(100))
    Path("hoard.ptx").write_text(f""".version 8.0
        .target sm_80
        .address_size 64
        .visible .entry hoard(.param .u64 at) .maxnreg 81 {{
          .reg .b64 %at; .reg .b32 %r<100>;
          ld.param.u64 %at, [at]; {loads} {stores}
        }}""")
    subprocess.run(
        ["ptxas", "-arch=sm_80", "-lineinfo", "hoard.ptx", "-o", "hoard.cubin"], check=True
    )
    images = [
        f"--image3=kind={a},sm=80,file=hoard.{b}" for a, b in [("ptx", "ptx"), ("elf", "cubin")]
    ]
    subprocess.run(["fatbinary", "--create=hoard.fatbin", "-64", *images], check=True)

    # A thread's registers are rounded up to 88, so each quarter of a multiprocessor holds 5 warps.
    for image, gpu in [("hoard.cubin", "sm_80"), ("hoard.fatbin", "sm_89")]:
        status, output, messages = emulate(sys.executable, "-S", "-c", CROWDER, image, gpu=gpu)
        assert "registers 81 threads 640 blocks 6\nlaunched 640" in output, output
        assert status == 1 and "cannot launch hoard: ptxas gave each thread 81" in messages, output
    for image, gpu in [("hoard.ptx", "sm_80"), ("hoard.cubin", "sm_90"), ("hoard.fatbin", "sm_90")]:
        status, output, _ = emulate(sys.executable, "-S", "-c", CROWDER, image, gpu=gpu)
        assert status == 0 and "launched 1024" in output, output


@needs_headers("nvrtc.h")
def test_nvrtc_from_cpp(emulate):
    source = SOURCES / "compiled_at_run_time.cpp"
    build("nvcc", source, "-lnvrtc", "-lcuda", "-o", Path("square").resolve())
    for image in ("ptx", "cubin"):
        status, output, _ = emulate("./square", image)
        assert status == 0 and "[4, 9, 16]" in output, output


# Each squares three numbers, and then one too many.
SQUARE = """
source = 'extern "C" __global__ void square(int* x) {\\n x[threadIdx.x] *= x[threadIdx.x]; }'
"""
WITH_BINDINGS = """
import array, ctypes, sys
from cuda.bindings import driver, nvrtc
_, program = nvrtc.nvrtcCreateProgram(source.encode(), b"square.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_80"])
image = b" " * getattr(nvrtc, f"nvrtcGet{sys.argv[1]}Size")(program)[1]
getattr(nvrtc, f"nvrtcGet{sys.argv[1]}")(program, image)
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
_, kernel = driver.cuModuleGetFunction(driver.cuModuleLoadData(image)[1], b"square")
values, (_, memory) = array.array("i", [2, 3, 4]), driver.cuMemAlloc(12)
driver.cuMemcpyHtoD(memory, values, 12)
for threads in (3, 4):
    arguments = ((int(memory),), (ctypes.c_void_p,))
    driver.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, 0, arguments, 0)
    driver.cuMemcpyDtoH(values, memory, 12)
    print(values.tolist())
"""
WITH_TORCH = """
import torch
kernel = torch.cuda._compile_kernel(source, "square")
values = torch.tensor([2, 3, 4], dtype=torch.int32, device="cuda")
for threads in (3, 4):
    kernel(grid=(1, 1, 1), block=(threads, 1, 1), args=[values])
    print(values.tolist())
"""


@pytest.mark.parametrize(
    ("script", "image"),
    [
        pytest.param(WITH_BINDINGS, "PTX", id="ptx"),
        pytest.param(WITH_BINDINGS, "CUBIN", id="cubin"),
        pytest.param(WITH_TORCH, "CUBIN", id="torch", marks=pytest.mark.full),
    ],
)
def test_nvrtc_from_python(emulate, script, image):
    status, output, messages = emulate(sys.executable, "-c", SQUARE + script, image)
    assert status == 1 and "[4, 9, 16]" in output, output
    assert "square.cu:2" in messages and "lacks" not in messages
