"""PyTorch's profiler, which is refused, since the library that it loads would end the process."""

import torch

from kernvet_device import library


def install() -> None:
    if torch.version.cuda:
        profile = torch.autograd.profiler.profile
        profile._prepare_trace = lambda *_: library.refuse("PyTorch's profiler")
