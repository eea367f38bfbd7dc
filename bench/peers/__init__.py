"""The libraries that compare_inference.py times. Each is a class with a method for each op.

A method takes torch tensors, does all that can be done ahead of a call, such as packing weights,
and returns the ways to make that call. Each returns something that reshapes to our result.
"""

from collections.abc import Callable

Ways = list[Callable[[], object]]
