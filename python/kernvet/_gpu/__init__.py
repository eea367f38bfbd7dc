"""Gives a Python kernel a GPU to run on: a real one, or one that runs Triton's PTX on the CPU.

device     copies a case's memory to a real device and back
emulation  the emulated GPU, and `kernvet.emulate`
driver     the Triton driver that sends launches to it
arguments  packs a launch's arguments as a kernel's parameters
autotune   runs an autotuner's configurations without timing them

The last three import Triton, so `emulation` imports them only when it is used.
"""
