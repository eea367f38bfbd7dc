"""Makes faults by rule in another project's Triton kernels, and counts those that a check catches.

rules      makes the mutants of a kernel: copies of its module with one small change
install    has Python import a mutant in the place of its module
own_tests  runs the project's own tests on a mutant

A module of bench/field names the kernels to change, in `MUTATED`, and has their checks.
"""
