"""Makes faults by rule in another project's Triton kernels, and counts those that a check catches.

rules    makes the mutants of a kernel: copies of its module with one small change
install  has Python import a mutant in the place of its module
liger    the kernels of one package, each with the reference that it is checked against
"""
