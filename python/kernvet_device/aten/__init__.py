"""Runs PyTorch's own ops on the emulated GPU, by running their CPU kernels on the same memory.

on_host.cpp is the one function that stands in for every CUDA kernel, and build.py compiles it.
on_stream.h puts each op on its stream, and routes.py says how each op is treated. The package
`mappings` has the ops that have no CPU kernel, or whose CPU kernel does something else. Custom ops
and extensions are left alone. allocator.py says where tensors get their memory.
"""

import ctypes

from kernvet_device.compiler import BuildError
from kernvet_device.library import refuse


def install() -> None:
    """Replaces PyTorch's CUDA kernels. Call it once, after `import torch`; it starts no device."""
    import torch

    if torch.version.cuda is None:
        return

    from kernvet_device.aten import allocator, build, mappings, routes

    try:
        on_host = ctypes.CDLL(str(build.built_library()))
    except (BuildError, OSError) as error:
        what = f"PyTorch's own ops, since their stand-in could not be built ({error})"
        # A program that never uses the GPU has no need of them.
        torch.cuda._lazy_call(lambda: refuse(what))
        return

    allocator.install(on_host)
    host_ops = mappings.define_host_ops()
    for full_name, route in routes.all_routes(host_ops.keys()):
        name, _, overload = full_name.partition(".")
        host_name = host_ops.get(full_name, name)
        on_host.kernvet_run_on_host(
            name.encode(), host_name.encode(), overload.encode(), ctypes.byref(route)
        )
    mappings.recurrent.steer_away_from_cudnn()
