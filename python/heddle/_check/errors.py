"""What an exception in a user's function means for the verdict."""

from __future__ import annotations

import traceback

from heddle import _frames

# A report quotes this much of an exception's message.
LONGEST_REASON = 300
LACKS_OF_A_GPU = (
    "no kernel image is",
    "not compiled with CUDA",
    "no NVIDIA driver",
    "No CUDA GPUs",
    "0 active drivers",
)
# The modules that Triton's compiler and its interpreter both check a kernel with.
TRITONS_CHECKS = ("triton.language.", "triton._utils")


class Unfit(Exception):
    """The function cannot be called as asked. That is no fault of its kernel."""


class Refused(Exception):
    """The function has said that it does not take these inputs."""


class ShapeError(Exception):
    """The result has another shape than the operation's."""


def _unwrapped(error: BaseException) -> BaseException:
    while type(error).__name__ == "InterpreterError" and error.__cause__:
        error = error.__cause__
    return error


def is_interpreters_own(error: BaseException) -> bool:
    """Whether Triton's interpreter has failed, and not at an assert or a check of the compiler's.

    That may be a gap in it or a fault of the kernel's, and only a GPU can tell.
    """
    wrapper, error = error, _unwrapped(error)
    if error is wrapper:
        return False
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    module = frame.f_globals.get("__name__", "")
    if frame.f_code.co_name == "_new_static_assert":
        return False
    if module.startswith(TRITONS_CHECKS):
        return not isinstance(error, ValueError | AssertionError)
    return not isinstance(error, AssertionError) or module.startswith(("triton.", "numpy."))


def is_beyond_the_function(error: BaseException) -> bool:
    """A missing module or a full or missing GPU says nothing of a kernel."""
    return (
        isinstance(error, ImportError | MemoryError)
        or is_interpreters_own(error)
        or type(error).__name__ == "OutOfMemoryError"
        or any(words in str(error) for words in LACKS_OF_A_GPU)
    )


def describe(error: BaseException) -> str:
    may_be_a_gap, error = is_interpreters_own(error), _unwrapped(error)
    lines = str(error).strip().splitlines() or [""]
    # Triton's begin with the source, and end with the reason.
    reason = lines[-1] if type(error).__name__ == "CompilationError" else lines[0]
    site = _frames.site_of_exception(error)
    headline = f"it raised {type(error).__name__}: {reason[:LONGEST_REASON]}".removesuffix(": ")
    text = f"{headline} at {site}" if site else headline
    if may_be_a_gap:
        return f"{text}. That may be a gap in Triton's interpreter, so check it on a GPU"
    return text
