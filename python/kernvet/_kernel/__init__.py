"""Turns a user's Python function into a backend that the search can call.

settings     what the user declares about the function
parameters   which of an op's inputs and options go to which parameter
declaration  what the search is told that the function supports
call         one call on one case, with gradients by autograd
results      from what the function returns to the case's output tensors
earlier      the results of earlier calls, which a later call must not change
backend      ties these together, and turns whatever a call raises into a status
"""
