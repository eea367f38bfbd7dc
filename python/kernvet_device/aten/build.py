"""Compiles on_host.cpp against the installed PyTorch, whose C++ interface changes often."""

from pathlib import Path

import torch

from kernvet_device import compiler

SOURCE = Path(__file__).with_name("on_host.cpp")
OLDEST_TORCH = "2.8"


def built_library() -> Path:
    if torch.__version__ < OLDEST_TORCH:
        raise compiler.BuildError(
            f"it needs PyTorch {OLDEST_TORCH} or later, and this is {torch.__version__}"
        )
    root = Path(torch.__file__).parent
    release = f"{torch.__version__} {torch.version.git_version}".encode()
    code = SOURCE.read_bytes() + SOURCE.with_name("on_stream.h").read_bytes()
    arguments = [
        *("-std=c++20", "-O1", "-w", "-DNDEBUG"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{root / 'include'}", str(SOURCE)),
        *(f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_cuda"),
    ]
    return compiler.built_library("on_host.so", release + code, arguments)
