"""Serves the requests of heddle/check/python/python_kernel.cc.

["load", file, function, op, setting...]  ->  words that describe the function
["map", device, bytes, token]             the arena, with its descriptor on the CPU
["call", line...], ["measure", line...]   lines such as "tensor q f32 OFFSET 2 100 3 40"

A reply is ["ok", text], ["refused", why] for inputs that the function says it does not take,
["unable", why] for what is no doing of the function's, or ["error", why]. Before the reply to a
call, each ["wait", seconds] says how long it has from now.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import importlib.util
import inspect
import os
import select
import socket
import sys
from collections.abc import Callable
from typing import Any

from heddle import _frames, _wire
from heddle._check.arrays import CONTIGUOUS, Arrays
from heddle._check.binding import Binding, Unfit
from heddle._check.deadline import Deadline
from heddle._check.refusals import is_refusal

LACKS_OF_A_GPU = (
    "no kernel image is",
    "not compiled with CUDA",
    "no NVIDIA driver",
    "No CUDA GPUs",
)


class Refused(Exception):
    """The function has said that it does not take these inputs."""


class ShapeError(Exception):
    """The result has another shape than the operation's."""


def load(path: str, name: str, op: str) -> Any:
    path = os.path.abspath(path)
    sys.path[0] = os.path.dirname(path)
    stem = os.path.basename(path).removesuffix(".py")
    spec = importlib.util.spec_from_file_location(
        stem if stem not in sys.modules else "_kernel", path
    )
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    own = [
        key
        for key, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == spec.name
    ]
    name = name or (op if op in own else own[0] if len(own) == 1 else "")
    try:
        function = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        function = None
    if not callable(function):
        raise Unfit(f"name one of its functions after a colon; it has {', '.join(own) or 'none'}")
    return function


def library_for(scope: dict[str, Any]) -> Any:
    used = {
        value.__name__.partition(".")[0]
        for value in list(scope.values())
        if inspect.ismodule(value)
    }
    if "torch" in sys.modules and ("numpy" not in used or used & {"torch", "triton", "tilelang"}):
        return sys.modules["torch"]
    return importlib.import_module(
        "numpy" if "numpy" in used or not importlib.util.find_spec("torch") else "torch"
    )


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
    headline = f"it raised {type(error).__name__}: {reason[:300]}".removesuffix(": ")
    return f"{headline} at {site}" if site else headline


class Worker:
    def __init__(self, channel: socket.socket, find: Callable[[str, str, str], Any] = load) -> None:
        self.channel, self._find = channel, find
        self._is_strided = False
        self._deadline: Deadline | None = None
        self._result = 0
        self._arrays = Arrays(builtins)

    def serve_one(self) -> bool:
        fields, descriptors = _wire.receive(self.channel)
        if not fields:
            self._arrays.close()
            return False
        request = fields[0].decode()
        try:
            if request == "map":
                self._arrays.open(fields[1].decode(), int(fields[2]), fields[3], descriptors)
                reply = "ok", ""
            else:
                reply = "ok", getattr(self, f"_{request}")(*map(os.fsdecode, fields[1:]))
        except Refused as error:
            reply = "refused", str(error)
        except Unfit as error:
            reply = "unable", str(error)
        except (Exception, SystemExit) as error:
            reply = "unable" if is_beyond_the_function(error) else "error", describe(error)
        for descriptor in descriptors:
            os.close(descriptor)
        sys.stdout.flush()
        self._send(*reply)
        return True

    def _send(self, *fields: object) -> None:
        with contextlib.suppress(OSError):  # It has given up on a call that took too long.
            _wire.send(self.channel, *fields)

    def _load(self, path: str, name: str, op: str, *settings: str) -> str:
        self._binding = Binding(self._find(path, name, op), list(settings))
        self._arrays.close()
        self._arrays = Arrays(library_for(self._binding.scope))
        facts = self._binding.describe()
        if self._arrays.is_torch and self._arrays.library.cuda.is_available():
            facts.append("+gpu")
        return " ".join(facts)

    def _read(self, lines: tuple[str, ...], make: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        tensors: dict[str, Any] = {}
        scalars: dict[str, Any] = {}
        view = CONTIGUOUS
        for kind, *words in map(str.split, lines):
            if kind == "tensor":
                tensors[words[0]] = make(words[1], int(words[2]), [*map(int, words[3:])])
            elif kind == "size":
                scalars[words[0]] = bool(int(words[1])) if words[0] == "causal" else int(words[1])
            elif kind == "real":
                scalars[words[0]] = (
                    int(words[1]) if words[1].lstrip("-").isdigit() else float(words[1])
                )
            elif kind == "view":
                view = int(words[0])
            elif kind == "result":
                self._result = int(words[0])
            elif kind == "deadline":
                tell = functools.partial(self._send, "wait")
                self._deadline = Deadline(tell, float(words[0]), float(words[1]), words[2] == "1")
            elif kind == "device":
                self._arrays.device = words[0]
        self._is_strided = view != CONTIGUOUS
        return {
            n: x if n == "out" else self._arrays.restrided(x, view) for n, x in tensors.items()
        }, scalars

    def _run(self, call: Callable[[], Any]) -> list[Any]:
        """The function's results."""
        arrays = self._arrays
        with arrays.library.no_grad() if arrays.is_torch else arrays.library.errstate(all="ignore"):
            returned = call()
        arrays.finish()
        if not isinstance(returned, tuple | list):
            returned = [returned]
        return [one for one in returned if one is not None]

    def _as_array(self, result: Any) -> Any:
        if isinstance(result, int | float):
            return self._arrays.full([1], result, self._arrays.dtype("f64"))
        if not hasattr(result, "shape"):
            raise Unfit(f"it returns a {type(result).__name__}, and not an array")
        return result

    def _measure(self, *lines: str) -> str:
        """The shape of each result."""
        arrays = self._arrays
        inputs, scalars = self._read(
            lines, lambda dtype, _, shape: arrays.full(shape, 1, arrays.dtype(dtype))
        )
        results = self._run(self._binding.bind(inputs, None, scalars))
        if not results:
            raise Unfit("a reference must return its result")
        return ";".join(",".join(map(str, self._as_array(one).shape)) for one in results)

    def _call(self, *lines: str) -> str:
        """Leaves the chosen result in `out`, and returns how many arrays the function gave."""
        inputs, scalars = self._read(lines, self._arrays.view)
        out = inputs.pop("out")
        # A parameter `out` is for the first result, whose shape may be another.
        call = self._binding.bind(inputs, None if self._result else out, scalars)
        assert self._deadline
        with self._deadline.running(), self._arrays.marking(out):
            try:
                results = self._run(call)
            except (Exception, SystemExit) as error:
                again = functools.partial(self._run, call)
                if not is_beyond_the_function(error) and is_refusal(
                    error, list(inputs.values()), self._is_strided, again
                ):
                    raise Refused(describe(error)) from error
                raise
        if self._result >= max(len(results), 1):
            raise Unfit(f"it has no result {self._result + 1}, which the reference gives")
        if results:
            result = self._as_array(results[self._result])
            squeezed = ([size for size in x.shape if size != 1] for x in (result, out))
            if next(squeezed) != next(squeezed):
                raise ShapeError(
                    f"it returned {list(result.shape)}, not {list(out.shape)}; see --layout"
                )
            if self._arrays.is_torch:
                result = self._arrays.library.as_tensor(result)
            out[...] = result.reshape(out.shape)
            self._arrays.finish()
        return str(sum(hasattr(one, "shape") for one in results))


def serve_file(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    worker = Worker(socket.socket(fileno=descriptor))
    while worker.serve_one():
        pass


def serve_functions(functions: dict[socket.socket, Any]) -> None:
    """Returns when the program has closed its ends."""
    workers = {
        end: Worker(end, functools.partial(lambda own, *_: own, f)) for end, f in functions.items()
    }
    while workers:
        for end in select.select(list(workers), [], [])[0]:
            if not workers[end].serve_one():
                del workers[end]
