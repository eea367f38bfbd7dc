"""Python imports this at start-up in a process that has the emulated GPU. It is not installed where
any other process would find it."""

import importlib.machinery
import importlib.util
import os
import sys

import kernvet_device

kernvet_device.start()

# This file hides any other of its name, which must still run.
_others = [each for each in sys.path if each != os.path.dirname(__file__)]
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
