"""heddle finds out why a multi-GPU tensor program is wrong or slow.

Arrays are any that speak DLPack, such as NumPy's and PyTorch's, and are not copied. Names that
begin with an underscore are internal.
"""

import sys

from heddle._commands import (
    Report,
    assert_close,
    check,
    diff,
    fabric,
    fix,
    forecast,
    info,
    launch,
    mesh,
    reduce,
    triage,
)
from heddle._errors import Error, UsageError
from heddle._kernels import attention, gated_mlp
from heddle._mesh import DeviceMesh, DTensor

__version__ = "0.2.0"
__all__ = [
    "DTensor",
    "DeviceMesh",
    "Error",
    "Report",
    "UsageError",
    "assert_close",
    "attention",
    "check",
    "diff",
    "fabric",
    "fix",
    "forecast",
    "gated_mlp",
    "info",
    "launch",
    "mesh",
    "reduce",
    "triage",
]

# Where torch comes later, it finds the plugin by the package's entry point.
if hasattr(sys.modules.get("torch"), "distributed"):
    from heddle._plugin import register as _register

    _register()
