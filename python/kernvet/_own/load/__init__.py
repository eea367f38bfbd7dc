"""Reads each way to define an op as a `Program`, which draws inputs and calls the reference.

program      the interface that the three formats share
function     `@kernvet.op` on a function or an nn.Module
kernelbench  a KernelBench task
definition   a FlashInfer-Bench or SOL-ExecBench definition, whose `workloads` are in another file
sequences    draws a definition's offsets, page numbers and lengths
fp4          holds a definition's FP4 tensors as bytes
address      picks the format from the file name that the user gave
modules      treats an nn.Module's parameters and buffers as inputs
shapes       parses shapes such as "T 2*E"
values       draws the values of input tensors
edges        gives them zero rows, far rows, -inf, or the ends of their range
costs        estimates the reference's time and memory at given sizes
tracebacks   shows only the user's frames of an error
"""
