"""A .cu plug-in on the emulated GPU, and our own kernels from their PTX."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/rmsnorm.cu").read_text()
STORE = "out[c] = x[c] * rstd * gamma[c];"


@pytest.fixture
def check(command, monkeypatch):
    """Checks the example with some of its text replaced. Returns the status, output and result."""

    monkeypatch.setenv("KERNVET_CACHE", "cache")

    def run(*replacements, flags=("--cases", 30), name="my kernel.cu"):
        text = EXAMPLE
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        if replacements or not Path(name).exists():
            Path(name).write_text(text)
        status, output = command(
            "check",
            "--backend",
            name,
            "--device",
            "emulated",
            "--seed",
            1,
            "--json",
            "r.json",
            *flags,
        )
        result = json.loads(Path("r.json").read_text())["ops"][0] if status in (0, 1) else None
        return status, output, result

    return run


def place_of(text):
    lines = Path("my kernel.cu").read_text().splitlines()
    return f"my kernel.cu:{1 + next(i for i, line in enumerate(lines) if text in line)}:"


def test_the_example_passes_and_is_counted(check):
    assert len(EXAMPLE.splitlines()) < 60
    status, output, result = check(flags=("--cases", 30, "--counts"))
    assert status == 0, output
    assert "not a GPU" in output
    assert f"counted: {result['counts']['launches']} launches" in output
    assert result["counts"]["global_sectors"] > 0


@pytest.mark.parametrize(
    ("old", "new", "kind", "words", "line"),
    [
        ("  __syncthreads();\n", "", "race", "no barrier", "of_warp[threadIdx.x / 32] = squares"),
        (
            "c < width; c += kThreads) sq",
            "c <= width; c += kThreads) sq",
            "memory",
            "of x",
            "c <= width",
        ),
        (
            "  const float rstd",
            "  if (threadIdx.x < 40) __syncthreads();\n  const float rstd",
            "race",
            "divergent barrier",
            "threadIdx.x < 40",
        ),
        ("threadIdx.x % 32 == 0", "threadIdx.x == 0", "memory", "uninitialized", "total += part"),
        (
            "rows, kThreads>>>",
            "rows, kThreads, 50000>>>",
            "exception",
            "cudaFuncSetAttribute",
            None,
        ),
    ],
    ids=["no_barrier", "overrun", "divergent_barrier", "uninitialized", "too_much_shared"],
)
def test_a_fault_is_traced_to_its_line(check, old, new, kind, words, line):
    status, output, result = check((old, new))
    assert status == 1, output
    assert result["failure"]["kind"] == kind
    assert words in result["failure"]["message"]
    assert "normalize_rows" in result["failure"]["message"]
    assert line is None or place_of(line) in result["failure"]["message"]
    assert "--device emulated" in output


def test_an_overrun_from_one_local_array_into_the_next_is_found(check):
    arrays = """float first[8], second[8];
  for (int i = 0; i < 8; ++i) first[(i + width) % 8] = second[(i + width) % 8] = 0;
  float squares = first[width % 2 + 7] + second[width % 2 + 6];"""
    status, output, result = check(("float squares = 0;", arrays))
    assert status == 1, output
    assert "a local array at byte 32, outside its 32 bytes" in result["failure"]["message"]
    assert place_of("width % 2 + 7") in result["failure"]["message"]


def test_a_maximum_does_not_hide_fresh_device_memory(check):
    status, output, _ = check(
        ("float eps) {", "float eps, const float* fresh) {"),
        ("float total = 0;", "float total = fmaxf(*fresh, 0);"),
        ("  normalize_rows<<<", "  float* fresh;\n  cudaMalloc(&fresh, 4);\n  normalize_rows<<<"),
        ('"eps"));', '"eps"), fresh);'),
    )
    assert status == 1, output


def test_a_suppressed_line_is_counted(check):
    overrun = "[[maybe_unused]] float before = ((const volatile float*)x)[-1];"
    assert check((STORE, f"{STORE}\n  {overrun}"))[0] == 1
    line = place_of("volatile").rstrip(":")
    status, output, result = check(flags=("--cases", 10, "--suppress", line))
    assert status == 0, output
    assert f"suppressed: {result['counts']['suppressed']} findings" in output


def test_an_instruction_that_we_lack_leaves_the_kernel_unchecked(check):
    """Even though the narrow cases never reach it."""
    lacking = 'if (width > 50) asm volatile("{.reg .b32 t; mov.u32 t, %clock;}");'
    status, output, _ = check(("  float total = 0;", f"  {lacking}\n  float total = 0;"))
    assert status == 3, output
    assert "NOT CHECKED rmsnorm" in output
    assert "'mov.u32' with the operand '%clock'" in output
    assert place_of("%clock") in output


def test_a_compiler_error_and_a_missing_call_are_named(check):
    status, output, _ = check((STORE, "out[c] = nothing;"))
    assert status == 2
    assert '"nothing" is undefined' in output
    status, output, _ = check(
        ("  if (rows == 0)", "  cudaGraphDestroy(nullptr);\n  if (rows == 0)")
    )
    assert status == 3
    assert "cudaGraphDestroy" in output


def test_a_default_check_reaches_real_sizes(check):
    status, output, result = check(flags=("--budget", "1s"))
    assert status == 0, output
    assert result["most_launched"] > 2**32
    assert min(result["largest"]["E"], result["largest"]["T"]) > 65535


IN_CHUNKS = """
  const long width = x->shape[x->rank - 1];
  for (int row = 0; row < rows; row += 65535)
    normalize_rows<<<min(rows - row, 65535), kThreads>>>(floats("x") + {0}(row * width),
        floats("gamma"), floats("out") + {0}(row * width), width, call->real(call, "eps"));
  if (false) normalize_rows<<<"""
COUNTED = "const long width = x->shape[x->rank - 1]; rows = unsigned(rows * width) / width;"


@pytest.mark.parametrize(
    ("launch", "finding"),
    [
        (IN_CHUNKS.format("long"), ""),
        (IN_CHUNKS.format("unsigned"), "the launcher's offset overflows 32 bits"),
        (COUNTED + "normalize_rows<<<", "the launcher's count overflows 32 bits"),
    ],
)
def test_a_launchers_own_arithmetic_must_not_wrap(check, launch, finding):
    status, output, _ = check(("  normalize_rows<<<", launch), flags=("--budget", "1s"))
    assert (status, finding in output) == (int(bool(finding)), True), output


def test_host_code_may_not_read_device_memory(check):
    peek = "  if (*static_cast<float*>(x->data) == 7) return -1;"
    status, output, result = check(
        ("  if (rows == 0) return KERNVET_OK;\n", f"  if (rows == 0) return KERNVET_OK;\n{peek}\n")
    )
    assert (status, result["failure"]["kind"]) == (1, "memory"), output
    assert place_of("== 7")[:-1] in output


def test_a_plug_in_that_exits_on_an_error_still_gets_its_finding(check):
    exits = (
        "  return cudaGetLastError()",
        "  if (cudaPeekAtLastError()) exit(1);\n  return cudaGetLastError()",
    )
    status, output, result = check(exits, (STORE, "out[c + 1] = 0;"))
    assert (status, result["failure"]["kind"]) == (1, "memory"), output


def test_a_build_is_kept_until_a_header_changes_and_takes_the_users_standard(check, monkeypatch):
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", "-std=c++17")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Ifar")
    Path("far").mkdir()
    Path("far/my gain.h").write_text("static_assert(__cplusplus == 201703);\n#define GAIN 1\n")
    include = ("#include <kernvet/plugin.h>", '#include <kernvet/plugin.h>\n#include "my gain.h"')
    assert check(include, (STORE, "out[c] = GAIN * x[c] * rstd * gamma[c];"))[0] == 0
    (library,) = Path("cache").glob("plug-ins/*/plugin.so")
    built = library.stat().st_mtime_ns
    assert check()[0] == 0
    assert library.stat().st_mtime_ns == built
    Path("my gain.h").write_text("#define GAIN 2\n")  # it hides the other
    assert check()[0] == 1


def test_the_device_must_fit_the_backend(command):
    status, output = command("check", "--backend", "cpu", "--device", "emulated")
    assert (status, "cuda-ptx" in output) == (2, True)
    status, output = command(
        "check", "--backend", ROOT / "examples/rmsnorm.cu", "--device", "emulated:sm_70"
    )
    assert (status, "sm_80, sm_89, sm_90" in output) == (2, True)


def test_cub_wmma_cooperative_groups_and_libdevice_agree_with_the_host(command):
    plugin = ROOT / "python/tests/cuda/libraries.cu"
    status, output = command(
        "check", "--backend", plugin, "--device", "emulated", "--case", "swiglu dtype=f32"
    )
    assert status == 0, output


# The C++ tests check the same backend on smaller cases.
@pytest.mark.full
@pytest.mark.parametrize("gpu", ["sm_80", "sm_89", "sm_90"])
def test_our_kernels_pass_from_their_ptx(command, gpu):
    status, output = command(
        "check", "--backend", f"cuda-ptx:{gpu}", "--cases", 15, "--seed", gpu[3:]
    )
    assert status == 0, output
    assert output.count("PASS") >= 9
