"""Checks the kernels of other projects, as they are released.

table     declares a library's checks, and runs them as a batch
formulas  the references that several libraries share
serving   what the checks of vLLM and SGLang share

Each other module has the checks of one library. It imports that library only when a kernel is
called, so that the process of the reference never does.
"""
