"""Notes which of a user's lines one run executes, and what kind of value each name then has.

The result has `modules`, the libraries that are imported, and `files`, a list of {file, lines,
values}. A value is {function, name, line, sort, shape, stands_for}, and holds from that line on.
`stands_for` names the size that it equals, or the tensor that it points to. A single integer also
has its `number`, and a tensor its `strides`.
"""

from __future__ import annotations

import collections
import contextlib
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from heddle import _frames

Message = dict[str, Any]


def _sort_of_type(name: str) -> str:
    """From the name of a type of Triton, PyTorch or NumPy."""
    if "pointer" in name:
        return "pointer"
    if name.endswith(("bool", "int1")):
        return "mask"
    return "integer" if "int" in name else "real"


class Tracer:
    def __init__(self, sizes: dict[str, int], addresses: dict[int, str]) -> None:
        self._sizes, self._addresses = sizes, addresses
        self._lines: dict[str, set[int]] = collections.defaultdict(set)
        self._values: dict[str, list[Message]] = collections.defaultdict(list)
        self._forms: dict[tuple[CodeType, str], Message] = {}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        sys.settrace(lambda frame, *_: self._step if self._is_wanted(frame) else None)
        try:
            yield
        finally:
            sys.settrace(None)

    def result(self) -> Message:
        files = [
            {
                "file": list(os.fsencode(os.path.realpath(file))),
                "lines": sorted(lines),
                "values": self._values[file],
            }
            for file, lines in self._lines.items()
        ]
        modules = [
            name
            for name, module in list(sys.modules.items())
            if "-packages/" in str(getattr(module, "__dict__", {}).get("__file__"))
        ]
        return {"files": files, "modules": modules}

    @staticmethod
    def _is_wanted(frame: FrameType) -> bool:
        return frame.f_code.co_filename.endswith(".py") and _frames.is_users(frame)

    def _step(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        lines = self._lines[code.co_filename]
        if event == "line" and frame.f_lineno not in lines:
            lines.add(frame.f_lineno)
            named = {name: frame.f_globals.get(name) for name in code.co_names}
            for name, value in (named | dict(frame.f_locals)).items():
                try:
                    form = self._form_of(value)
                except Exception:  # An odd tensor, such as a sparse one, must not end the run.
                    continue
                if form and form != self._forms.get((code, name)):
                    self._forms[code, name] = form
                    place = {"function": code.co_name, "name": name, "line": frame.f_lineno}
                    self._values[code.co_filename].append(place | form)
        return self._step

    def _form_of(self, value: Any) -> Message | None:
        if type(value).__name__ == "constexpr":
            value = value.value
        if isinstance(value, int | float):
            return self._form(_sort_of_type(type(value).__name__), [], value)
        if isinstance(value, type):
            return None
        library = type(value).__module__.partition(".")[0]
        if library == "triton" and hasattr(value, "handle") and hasattr(value, "numel"):
            sort = _sort_of_type(str(value.dtype))
            data = getattr(value.handle, "data", None)  # A block pointer has none.
            first = data.flat[0].item() if data is not None and not value.shape else None
            return self._form(sort, [int(size) for size in value.shape], first)
        if library in ("torch", "numpy") and hasattr(value, "ndim"):
            address = value.data_ptr() if library == "torch" else None
            form = self._form(_sort_of_type(str(value.dtype)), list(value.shape), address)
            return form | {"strides": list(value.stride()) if address else []}
        return None

    def _form(self, sort: str, shape: list[int], number: Any) -> Message:
        names = [self._addresses[number]] if number in self._addresses else []
        if sort == "integer" and number != 1:
            names = [name for name, size in self._sizes.items() if size == number]
        form: Message = {"sort": sort, "shape": shape, "stands_for": names}
        is_number = sort in ("integer", "mask") and not shape and number is not None
        return form | {"number": int(number)} if is_number and abs(number) < 2**62 else form
