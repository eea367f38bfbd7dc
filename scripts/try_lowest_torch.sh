#!/usr/bin/env bash
# Runs the Python package that is in build/ on the lowest PyTorch that pyproject.toml allows.
#
#   scripts/try_lowest_torch.sh          installs that PyTorch into build/lowest-torch
#   scripts/try_lowest_torch.sh PYTHON   uses an interpreter that already has it, NumPy and ml_dtypes
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
lowest=$(sed -n 's/^optional-dependencies.torch = \["torch>=\(.*\)"\]$/\1/p' "$root/pyproject.toml")
python=${1:-$root/build/lowest-torch/bin/python}
if [ $# -eq 0 ]; then
  python3 -m venv "$root/build/lowest-torch"
  "$python" -m pip install --quiet "torch==$lowest.*" numpy ml_dtypes
fi
PYTHONPATH=$root/build/python "$python" - "$lowest" <<'PYTHON'
import sys

import torch
import torch.nn.functional as F

import kernvet
import kernvet.torch

assert torch.__version__.startswith(sys.argv[1] + "."), torch.__version__
quick = {"cases": 20, "seed": 1, "save_dir": None, "shrink_budget": 0}

# kernvet's kernels: eager, with an output large enough to be reused, and then traced.
x, gamma = torch.randn(1024, 512, requires_grad=True), torch.randn(512)
traced = torch.compile(kernvet.torch.rmsnorm, fullgraph=True, backend="aot_eager")
expected = F.rms_norm(x, [512], gamma, 1e-6)
for rmsnorm in (kernvet.torch.rmsnorm, traced):
    torch.testing.assert_close(rmsnorm(x.detach(), gamma), expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), x, retain_graph=True) for y in (rmsnorm(x, gamma), expected))
    )

# A PyTorch kernel of a built-in op.
kernvet.assert_kernel("swiglu", lambda gate, up: F.silu(gate) * up, dtypes=["f32"], **quick)


# An op of one's own, with its gradients.
def block(x, w):
    y = F.layer_norm(F.gelu(x @ w.T), w.shape[:1])[None]
    return F.scaled_dot_product_attention(y, y, y, is_causal=True)


op = kernvet.op(x="T E", w="N E")(block)
kernvet.assert_kernel(op, block, dtypes=["f32"], **quick)
assert kernvet.check(op, lambda x, w: 1.01 * block(x, w), dtypes=["f32"], **quick).failed == 1
print("kernvet works with PyTorch", torch.__version__)
PYTHON
