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
