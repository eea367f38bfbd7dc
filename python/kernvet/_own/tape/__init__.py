"""Runs a PyTorch function once in float64, and records each ATen op as a step that can be replayed.

The list of steps is the tape. Its outputs are the exact answers.

steps      the `Tape` and its `Step`
aten       sorts ATen ops by how they round
openings   decomposes ("opens") fused ops, such as layer_norm, into plain ones
wide       the tensor subclass that shows the kernel's dtype and holds float64 values
recorder   the dispatch mode that turns each op into a step
recording  records a whole call, forward and backward
fitness    notices inputs on which the reference overflows or needs too much memory
"""

from kernvet._torch_version import refuse_old_torch

refuse_old_torch()
