"""Stubs of PyTorch, for reading a model's source without importing the library.

A stub tensor has a shape and a dtype. Its operations dispatch to the tracer's handlers, so PyTorch's semantics are
written once. `MODULES` has the entries for `sys.modules`, by PyTorch's names. A member that they lack raises
`NeedsLibrary` when it is used.
"""

from cnncalc.readers.python.stubs.torch.namespaces import create_modules

MODULES = create_modules()
