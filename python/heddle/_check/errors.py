"""What an exception in a user's function means for the verdict."""

from __future__ import annotations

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


class Unfit(Exception):
    """The function cannot be called as asked. That is no fault of its kernel."""


class Refused(Exception):
    """The function has said that it does not take these inputs."""


class ShapeError(Exception):
    """The result has another shape than the operation's."""


def is_beyond_the_function(error: BaseException) -> bool:
    """A missing module or a full or missing GPU says nothing of a kernel."""
    return (
        isinstance(error, ImportError | MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or any(words in str(error) for words in LACKS_OF_A_GPU)
    )


def describe(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    # Triton's begin with the source, and end with the reason.
    reason = lines[-1] if type(error).__name__ == "CompilationError" else lines[0]
    site = _frames.site_of_exception(error)
    headline = f"it raised {type(error).__name__}: {reason[:LONGEST_REASON]}".removesuffix(": ")
    return f"{headline} at {site}" if site else headline
