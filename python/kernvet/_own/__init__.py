"""Lets a user's own PyTorch function serve as the reference of an op.

The search and the judge are in C++. They ask this package for each case's inputs, its exact outputs
and how far rounding may move those. Three folders do the work:

load/        reads a function, a KernelBench task or a definition as a `Program`, and draws inputs
tape/        runs a function once in float64, and records each ATen op as a step
allowance/   replays a tape with simulated rounding errors, to find how far a sound kernel may err

The files here connect those to the C++ side:

runs            records one call of a `Program` on a tape
probe           finds a small case on which the function runs
description     finds the op's outputs and gradients from that case
expenses        measures what larger cases will cost
suitable_edges  finds the edge values that the function can take
drawing         draws a case's inputs from its descriptor
hollow          gives the shapes of a case that is too large to draw
thresholds      scales those inputs until they reach a number that the function compares with
rows            judges a large case on a sample, where its rows are independent
mistakes        computes what some wrong formulas would give
answers         answers the C++ side's questions
server          the process that answers them when the command line names the op
kernels         adapts the kernel under test to the op's argument names
"""
