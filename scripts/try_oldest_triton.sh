#!/usr/bin/env bash
# Runs the emulated GPU's tests on the oldest Triton that pyproject.toml allows, with the PyTorch that
# came with it, which is a build for CUDA 12. It installs them into build/oldest-triton.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
oldest=$(sed -n 's/^optional-dependencies.triton = .*"triton>=\(.*\)"\]$/\1/p' "$root/pyproject.toml")
python=$root/build/oldest-triton/bin/python
python3 -m venv "$root/build/oldest-triton"
"$python" -m pip install --quiet "triton==$oldest.*" "torch==2.8.*" -r "$root/requirements/test.txt"
cd "$root/python/tests"
"$python" -m pytest -q test_emulate.py test_aten.py test_triton.py test_real_sizes.py
