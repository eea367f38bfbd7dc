"""Gives a Python kernel a GPU to run on: a real one, or the emulated one.

device     puts a case's tensors on either
stand_in   the stand-in for CUDA's libraries, and how a process comes to have it as its device
emulation  a stretch of work on the emulated GPU, and `kernvet.emulate`
hollow     PyTorch's ops in a case whose tensors are too large to fill
suppress   the lines at which the emulator passes over findings
suite      the pytest plug-in's part in `--kernvet-emulate`
driver     a Triton driver that launches on CPU tensors
arguments  packs the arguments of such a launch as a kernel's parameters

The last two import Triton, so `emulation` imports them only when it needs them.
"""
