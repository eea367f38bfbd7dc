"""Wraps our CPU kernels as the differentiable functions of `kernvet.torch`.

passes      runs one forward or backward pass, from a plan that is cached by shapes and options
memory      allocates the outputs, and reuses large ones
eager       the autograd function for eager calls
custom_ops  the same ops as torch.ops.kernvet.OP, for torch.compile and torch.export
shapes      the output shapes and types that a trace needs
"""

from kernvet._torch_version import refuse_old_torch

refuse_old_torch()
