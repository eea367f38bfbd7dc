"""A user's own PyTorch function as an op. docs/own-ops.md describes the method.

What is called   program; function, modules, kernelbench, definition, workloads; loading
On which inputs  shapes, values; costs, recipes
The tape         aten, openings, recorder, tape, fitness, runs: one run in float64, as plain steps
The allowance    bounds, sums, elementwise, row_dots; reruns, jumps, expectation
The driver       description, answers, server
The kernel       kernels
"""
