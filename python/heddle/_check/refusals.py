"""Tells a function that says no to its inputs, which is no fault, from one that trips over them."""

from __future__ import annotations

import ast
import contextlib
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from heddle import _frames

DEVICE_FAULT = re.compile(r"CUDA error|illegal|misaligned|device-side|launch fail", re.IGNORECASE)
OBJECTION = re.compile(r"must|support|expected .* to be|only|require|contiguous|exceeds", re.I)
ABOUT_STRIDES = re.compile(r"contiguous|stride", re.IGNORECASE)
# What can be asked of an array without reading its values.
FORM = {"shape", "size", "ndim", "dim", "numel", "dtype", "itemsize", "element_size", "device"}
FORM |= {"is_cuda", "stride", "strides", "is_contiguous", "flags", "data_ptr", "is_floating_point"}
TRITON_ERRORS = ("CompilationError", "OutOfResources", "InterpreterError")
FRAMEWORKS = ("torch", "numpy")


def _names_whose_values_are_read(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    asks_for_form = (isinstance(node, ast.Attribute) and node.attr in FORM) or (
        isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("len", "isinstance")
    )
    for child in () if asks_for_form else ast.iter_child_nodes(node):
        yield from _names_whose_values_are_read(child)


def _nodes_around(frame: FrameType, line: int) -> list[ast.stmt]:
    """The statements that hold the line, outermost first."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return []
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]


def _names_whose_shapes_are_compared(guard: ast.AST) -> Iterator[str]:
    """As `out` in `out.shape == (m, n)`. A comparison with a number states what is supported."""
    for node in ast.walk(guard):
        if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], ast.Eq | ast.NotEq):
            continue
        sides = [node.left, *node.comparators]
        for side in () if any(isinstance(one, ast.Constant) for one in sides) else sides:
            if found := re.fullmatch(r"(\w+)\.(shape|size)(\[.*\]|\(.*\))?", ast.unparse(side)):
                yield found[1]


def _is_returned(name: str, function: ast.AST | None) -> bool:
    returns = (one for one in ast.walk(function or ast.Pass()) if isinstance(one, ast.Return))
    results = (part for one in returns for part in getattr(one.value, "elts", [one.value]))
    return any(getattr(result, "id", "") == name for result in results)


def _judges_a_result(around: list[ast.stmt], frame: FrameType, inputs: list[Any]) -> bool:
    """Whether the condition of an assert or a raise reads values that the function has computed."""
    function = next((one for one in reversed(around) if isinstance(one, ast.FunctionDef)), None)
    guards = [one.test for one in around if isinstance(one, ast.If | ast.Assert)]
    waiting = {name for guard in guards[-1:] for name in _names_whose_values_are_read(guard)}
    shaped = (name for guard in guards[-1:] for name in _names_whose_shapes_are_compared(guard))
    waiting.update(name for name in shaped if _is_returned(name, function))
    seen: set[str] = set()
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        value = frame.f_locals.get(name)
        if getattr(value, "ndim", 0) and not inspect.ismodule(value):
            if not any(value is given for given in inputs):
                return True
            continue
        # A number such as `error = abs(out - x).max()` carries the values that it came from.
        for node in ast.walk(function) if function else ():
            if isinstance(node, ast.Assign) and any(
                name in _names_whose_values_are_read(target) for target in node.targets
            ):
                waiting.update(_names_whose_values_are_read(node.value))
    return False


def _is_raised_by_an_extension(failed: FrameType, again: Callable[[], Any]) -> bool:
    """An extension's checks and torch.bmm's look alike in a traceback, so the call is repeated."""
    raisers = []

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_exception" and frame.f_code is failed.f_code:
            raisers.append(function)

    earlier = sys.getprofile()
    sys.setprofile(note)
    with contextlib.suppress(Exception):
        again()
    sys.setprofile(earlier)
    module = getattr(raisers[-1], "__module__", None) if raisers else None
    return bool(module) and str(module).partition(".")[0] not in (*FRAMEWORKS, "builtins")


def is_refusal(
    error: BaseException, inputs: list[Any], is_strided: bool, again: Callable[[], Any]
) -> bool:
    message = str(error)
    if DEVICE_FAULT.search(message):
        return False
    if isinstance(error, NotImplementedError) or "not implemented for" in message:
        return True
    if type(error).__name__ in TRITON_ERRORS or "power of 2" in message:
        return True
    if is_strided and ABOUT_STRIDES.search(message):
        return True
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    module = frame.f_globals.get("__name__", "")
    objects = isinstance(error, RuntimeError | ValueError) and bool(OBJECTION.search(message))
    if module == "torch._ops":  # An operator that an extension has registered.
        return objects and "aten" not in str(frame.f_locals.get("self"))
    if module.partition(".")[0] in FRAMEWORKS:
        return False
    around = _nodes_around(frame, line)
    # A function that was typed at a prompt has no source to look at.
    if isinstance(error, AssertionError) or (around and isinstance(around[-1], ast.Raise)):
        if _judges_a_result(around, frame, inputs):
            return False
        is_own = _frames.is_users(frame)
        return is_own or objects or isinstance(error, AssertionError)
    return objects and (not around or _is_raised_by_an_extension(frame, again))
