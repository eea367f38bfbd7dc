"""The ops that have no CPU kernel, or whose CPU kernel does not do what the CUDA one does.

Each mapping is a Python function of CPU tensors. It becomes the CPU kernel of a copy of its op in
the namespace `kernvet_host`, which on_host.cpp calls as it would call any other CPU kernel.
"""

from kernvet_device.aten.mappings import attention, convolution, norms, others, products, recurrent
from kernvet_device.aten.mappings.table import define_host_ops

__all__ = [
    "attention",
    "convolution",
    "define_host_ops",
    "norms",
    "others",
    "products",
    "recurrent",
]
