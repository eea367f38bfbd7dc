#!/usr/bin/env bash
# Installs a wheel or a git URL into a new environment, and uses it from outside the checkout.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python3 -m venv "$folder/env"
"$folder/env/bin/pip" install --quiet "$1"
cd "$folder"
cat >mine.py <<'PYTHON'
import kernvet
import numpy as np


@kernvet.declare(arrays="numpy", dtypes=["f32"])
def linear(x, weight):
    return np.matmul(x, weight.T)


if __name__ == "__main__":
    report = kernvet.check("linear", linear, cases=30, seed=1)
    print(report)
    assert report.ok
PYTHON
env/bin/python mine.py
env/bin/kernvet check --backend mine.py:linear --cases 30 --seed 1
env/bin/kernvet check attention --cases 30 --seed 1
