"""torch.cuda._compile_kernel loads a cubin, whose PTX the stand-in keeps if it sees the kernel
compiled. But PyTorch opens NVRTC with ctypes, which passes over a preloaded library."""

import ctypes

import torch.cuda._utils

from kernvet_device import library


def install() -> None:
    find = getattr(torch.cuda._utils, "_get_nvrtc_library", None)
    if find is None:
        return

    def through_stand_in() -> ctypes.CDLL:
        nvrtc = ctypes.CDLL(find()._name, ctypes.RTLD_GLOBAL)  # so that the stand-in finds it
        vars(nvrtc)["nvrtcCompileProgram"] = library.calls().nvrtcCompileProgram
        return nvrtc

    torch.cuda._utils._get_nvrtc_library = through_stand_in
