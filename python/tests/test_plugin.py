"""The C plug-in: the example as it is, and with one line changed."""

import re
import subprocess
from pathlib import Path

import pytest

LAST_LINE = "  return KERNVET_OK;"


def compile_library(source, name, *flags):
    Path("source.c").write_text(source)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wall", "-Werror", *flags, "source.c", "-o", name, "-lm"],
        check=True,
    )


@pytest.fixture
def check(root, command):
    def run(old="", new="", *flags):
        source = (root / "examples/rmsnorm_plugin.c").read_text()
        assert old in source and len(source.splitlines()) < 60
        compile_library(source.replace(old, new), "mine.so", f"-I{root}/include")
        return command("check", "--backend", "./mine.so", "--cases=40", "--seed=1", *flags)

    return run


def test_the_example_passes(check):
    status, output = check()
    assert status == 0 and "PASS rmsnorm: 40 cases run, 0 skipped" in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("__builtin_trap();", "crashed: signal"),
        ("*out = 0;", "wrote outside out, at element offset 9"),
        ("return 7;", "raised: status 7"),
        ('call->real(call, "epsilon");', "the real option 'epsilon'"),
    ],
)
def test_misbehaviour_is_shrunk(check, line, message):
    status, output = check(LAST_LINE, f"if (width > 8) {line}\n{LAST_LINE}")
    assert status == 1 and message in output and "--case 'rmsnorm dtype=f32 E=9'" in output, output


def test_a_hang_is_a_finding(check):
    status, output = check(
        LAST_LINE, f"for (;;) {{}}\n{LAST_LINE}", "--timeout=1s", "--shrink-budget=0"
    )
    assert status == 1 and "hung: no answer within 1 s" in output


def test_declarations_are_checked(check):
    status, output = check('"x gamma eps"', '"x gama eps"')
    assert status == 2 and "the nearest is 'gamma'" in output
    status, output = check("kernvet_plugin_v1", "kernvet_plugin_v2")
    assert status == 2 and "does not export kernvet_plugin_v1" in output
    status, output = check("", "", "--dtype=bf16")
    assert status == 3 and "does not take bf16" in output


# Device memory is separate host memory here, so a missing copy in either direction would fail.
MOCK_DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return getenv("NO_DEVICE") ? 100 : 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return 0; }
int cuCtxSetCurrent(void* context) { return 0; }
int cuCtxSynchronize(void) { return getenv("SPOILED") ? 700 : 0; }
int cuMemAlloc_v2(void** memory, size_t size) {
  return getenv("SPOILED") ? 700 : !(*memory = calloc(size, 1));
}
int cuMemsetD8_v2(void* to, unsigned char byte, size_t size) { return !memset(to, byte, size); }
int cuMemFree_v2(void* memory) { free(memory); return 0; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) { return !memcpy(to, from, size); }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) { return !memcpy(to, from, size); }
"""


def test_cuda_pointers_on_a_mock_driver(check, monkeypatch, tmp_path):
    compile_library(MOCK_DRIVER, "libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    status, output = check("KERNVET_DETERMINISTIC", "KERNVET_CUDA_POINTERS")
    assert status == 0 and "CUDA pointers" in output
    monkeypatch.setenv("NO_DEVICE", "1")
    status, output = check("KERNVET_DETERMINISTIC", "KERNVET_CUDA_POINTERS")
    assert status == 3 and "cuInit failed with CUDA error 100" in output


@pytest.mark.parametrize("status", ["KERNVET_OK", "KERNVET_UNSUPPORTED", "7"])
def test_an_illegal_address_gets_a_new_worker(root, command, monkeypatch, tmp_path, status):
    compile_library(MOCK_DRIVER, "libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    spoil = f'if (width > 8) return setenv("SPOILED", "1", 1) + {status};\n{LAST_LINE}'
    source = (root / "examples/rmsnorm_plugin.c").read_text().replace(LAST_LINE, spoil)
    source = source.replace("KERNVET_DETERMINISTIC", "KERNVET_CUDA_POINTERS")
    compile_library("#include <stdlib.h>\n" + source, "mine.so", f"-I{root}/include")
    ended, output = command("check", "--backend", "./mine.so", "--cases=40", "--seed=1")
    assert ended == 1 and "crashed: CUDA error 700" in output, output
    assert "--case 'rmsnorm dtype=f32 E=9'" in output


PRINTS_ITS_BLOCK = r"""
#include <stdio.h>
#include <kernvet/plugin.h>
static int run(const kernvet_call* call) {
  fprintf(stderr, "got %d,%d\n", (int)call->integer(call, "block", 0),
          (int)call->integer(call, "block", 1));
  return KERNVET_UNSUPPORTED;
}
static const kernvet_kernel kernel = {
    .op = "quantize", .accepts = "x block", .outputs = "codes scale", .run = run,
    .fixed = "block=[1,0] block=[ 2, 4 ],block=3,8, R=5"};
const kernvet_plugin* kernvet_plugin_v1(void) {
  static const kernvet_plugin plugin = {.name = "blocks", .kernels = &kernel, .kernel_count = 1};
  return &plugin;
}
"""


def test_a_fixed_value_may_hold_commas(root, command):
    compile_library(PRINTS_ITS_BLOCK, "mine.so", f"-I{root}/include")
    output = command("check", "--backend", "./mine.so", "--cases=20", "--seed=1")[1]
    assert set(re.findall(r"got (\S+)", output)) == {"1,0", "2,4", "3,8"}, output
