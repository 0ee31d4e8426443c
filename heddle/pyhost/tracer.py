"""A prelude for server.py that records what a script executes, or what values it computes.

heddle appends a line that sets SETTINGS to (mode, file). At exit the file gets a line for each
fact, in tab-separated fields; columns count UTF-8 bytes:

  ran    line                          the line ran, or belongs to code that is compiled elsewhere
  value  line column line column code  the last value of the expression there, as Python source
"""

from __future__ import annotations

import ast
import atexit
import builtins
import inspect
import math
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

LONGEST_CODE = 300
# Beyond this many evaluations a value is described once, at the end, although it may have changed.
EAGER_EVALUATIONS = 300
# These run the function's own bytecode. Any other from a library may compile its source instead.
PLAIN_DECORATORS = {
    "abstractmethod", "asynccontextmanager", "cache", "cached_property", "classmethod",
    "contextmanager", "inference_mode", "lru_cache", "no_grad", "property", "setter",
    "staticmethod", "wraps",
}  # fmt: skip
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
RECORDED = (
    ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.BinOp, ast.BoolOp, ast.Compare,
    ast.IfExp, ast.ListComp, ast.DictComp, ast.SetComp, ast.Await,
)  # fmt: skip


def compiled_elsewhere(tree: ast.Module) -> list[ast.stmt]:
    plain = PLAIN_DECORATORS | {node.name for node in ast.walk(tree) if isinstance(node, FUNCTIONS)}

    def name(decorator: ast.expr) -> str:
        called = decorator.func if isinstance(decorator, ast.Call) else decorator
        return str(getattr(called, "attr", getattr(called, "id", "")))

    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, FUNCTIONS) and any(name(d) not in plain for d in node.decorator_list)
    ]


def trace_lines(path: str, tree: ast.Module) -> Callable[[], list[str]]:
    ran: set[int] = set()
    for function in compiled_elsewhere(tree):
        ran.update(range(function.lineno, (function.end_lineno or 0) + 1))
    find_source = inspect.findsource

    def note_reader(subject: Any) -> tuple[list[str], int]:
        lines, first = find_source(subject)
        if getattr(subject, "__module__", None) == "__main__":
            ran.update(range(first + 1, first + 1 + len(inspect.getblock(lines[first:]))))
        return lines, first

    def on_event(frame: types.FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_filename != path:
            return None
        if event == "line":
            ran.add(frame.f_lineno)
        return on_event

    inspect.findsource = note_reader  # type: ignore[assignment]
    threading.settrace(on_event)
    sys.settrace(on_event)
    return lambda: [f"ran\t{line}" for line in ran]


def alias_of(module: str) -> str | None:
    wanted = sys.modules.get(module)
    names = vars(sys.modules["__main__"])
    return next((name for name, value in names.items() if wanted and value is wanted), None)


def describe_array(value: Any) -> str | None:
    """Zeros of the same shape and type; the reducer tries whether that is enough."""
    library = type(value).__module__.partition(".")[0]
    alias = alias_of(library) if library in ("numpy", "torch") else None
    if alias is None or not hasattr(value, "shape") or not hasattr(value, "dtype"):
        return None
    if library == "numpy" and value.shape == ():
        return describe(value.item())
    shape = tuple(value.shape)
    dtype = str(value.dtype).removeprefix("torch.")
    arguments = [str(shape[0] if len(shape) == 1 else shape)]
    if dtype != ("float64" if library == "numpy" else "float32"):
        arguments.append(f'dtype="{dtype}"' if library == "numpy" else f"dtype={alias}.{dtype}")
    if library == "torch" and value.device.type != "cpu":
        arguments.append(f'device="{value.device.type}"')
    if library == "torch" and value.requires_grad:
        arguments.append("requires_grad=True")
    return f"{alias}.zeros({', '.join(arguments)})"


def describe(value: Any, depth: int = 0) -> str | None:
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind in (str, bytes, list, tuple, set, dict) and len(value) > LONGEST_CODE:
        return None
    if value is None or kind in (bool, int, float, complex, str, bytes, range):
        return ascii(value)
    if kind.__module__ == "torch" and kind.__name__ == "dtype" and alias_of("torch"):
        return str(value).replace("torch", str(alias_of("torch")))
    if kind not in (list, set, dict) and not isinstance(value, tuple):
        return describe_array(value)
    items = [part for pair in value.items() for part in pair] if kind is dict else value
    if depth > 3 or len(items) > 40 >> depth:
        return None
    parts = [code for item in items if (code := describe(item, depth + 1)) is not None]
    if len(parts) < len(items):
        return None
    if kind is dict:
        parts = [f"{parts[i]}: {parts[i + 1]}" for i in range(0, len(parts), 2)]
    body = ", ".join(parts)
    if isinstance(value, tuple):
        return f"({body},)" if len(parts) == 1 else f"({body})"
    return f"[{body}]" if kind is list else f"{{{body}}}" if parts or kind is dict else "set()"


def describe_safely(value: Any) -> str | None:
    try:
        code = describe(value)
    except Exception:
        return None
    return code if code and len(code) <= LONGEST_CODE else None


class ValueRecorder(ast.NodeTransformer):
    """Wraps each expression in a call that notes its value."""

    def __init__(self, tree: ast.Module) -> None:
        self.untouched = set(compiled_elsewhere(tree))
        self.places: list[str] = []
        self.counts: list[int] = []
        self.codes: dict[int, str | None] = {}
        self.late: dict[int, object] = {}

    def visit(self, node: ast.AST) -> Any:
        # Patterns take no calls, and `super` must stay a bare name.
        pattern = type(node).__name__.startswith("Match") and type(node).__name__ != "Match"
        if node in self.untouched or pattern or getattr(node, "id", "") == "super":
            return node
        self.generic_visit(node)
        if not isinstance(node, RECORDED) or isinstance(
            getattr(node, "ctx", 0), (ast.Store, ast.Del)
        ):
            return node
        self.places.append(
            f"{node.lineno}\t{node.col_offset}\t{node.end_lineno}\t{node.end_col_offset}"
        )
        self.counts.append(0)
        arguments: list[ast.expr] = [ast.Constant(len(self.places) - 1), node]
        return ast.copy_location(
            ast.Call(ast.Name("_heddle_note", ast.Load()), arguments, []), node
        )

    def note(self, index: int, value: object) -> object:
        self.counts[index] += 1
        if self.counts[index] <= EAGER_EVALUATIONS:
            self.codes[index] = describe_safely(value)
        else:
            self.late[index] = value
        return value

    def facts(self) -> list[str]:
        codes = self.codes | {index: describe_safely(value) for index, value in self.late.items()}
        return [f"value\t{self.places[index]}\t{code}" for index, code in codes.items() if code]


def prepare(path: str, source: bytes) -> types.CodeType:
    mode, file = globals()["SETTINGS"]
    tree = ast.parse(source, path)
    if mode == "values":
        recorder = ValueRecorder(tree)
        tree = ast.fix_missing_locations(recorder.visit(tree))
        vars(builtins)["_heddle_note"] = recorder.note
        facts: Callable[[], list[str]] = recorder.facts
    code = compile(tree, path, "exec", dont_inherit=True)
    if mode == "lines":
        facts = trace_lines(path, tree)

    @atexit.register
    def write() -> None:
        with open(file, "w", encoding="ascii") as out:
            out.writelines(fact + "\n" for fact in facts())

    return code
