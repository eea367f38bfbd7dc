#!/usr/bin/env bash
# Installs a wheel, an sdist or a git URL into a new environment, and uses it from outside the checkout.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python3 -m venv "$folder/env"
"$folder/env/bin/pip" install --quiet "$1" pytest
cd "$folder"
cat >mine.py <<'PYTHON'
import kernvet
import numpy as np


@kernvet.declare(arrays="numpy", dtypes=["f32"])
def linear(x, weight):
    return np.matmul(x, weight.T)


def test_linear():
    assert kernvet.assert_kernel("linear", linear).passed == 30
PYTHON
env/bin/pytest -q mine.py --kernvet-cases 30 --kernvet-seed 1
env/bin/kernvet check --backend mine.py:linear --cases 30 --seed 1 --jobs 2
env/bin/kernvet check attention --cases 30 --seed 1
env/bin/kernvet check swiglu --backend cuda-emulated --cases 10 --seed 1
cat >launch.py <<'PYTHON'
import ctypes

cuda, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuModuleLoadData(ctypes.byref(module), b".version 8.0 .target sm_80 .entry idle() { ret; }")
cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"idle")


def test_launch():
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None) == 0
PYTHON
env/bin/pytest -q launch.py --kernvet-emulate -W error
env/bin/kernvet emulate -- env/bin/pytest -q launch.py
