"""Runs a Python kernel for the judge. heddle/harness/protocol.h gives the requests."""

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
from heddle._check.arrays import Arrays
from heddle._check.binding import Binding, Unfit, Vocabulary
from heddle._check.deadline import Deadline
from heddle._check.refusals import is_refusal

Message = dict[str, Any]

# A report quotes this much of an exception's message.
LONGEST_REASON = 300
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
    headline = f"it raised {type(error).__name__}: {reason[:LONGEST_REASON]}".removesuffix(": ")
    return f"{headline} at {site}" if site else headline


def scalars_of(request: Message, flags: set[str]) -> dict[str, Any]:
    """The sizes and settings by name. A whole setting is an int, so that it can be a count."""
    scalars = {
        name: bool(size) if name in flags else size for name, size in request["sizes"].items()
    }
    for argument in request["arguments"]:
        if argument["kind"] == "real" and "name" in argument:
            value = float(argument["value"])
            is_whole = value.is_integer() and abs(value) < 2**53
            scalars[argument["name"]] = int(value) if is_whole else value
    return scalars


def tensors_of(request: Message) -> list[Message]:
    return [argument for argument in request["arguments"] if argument["kind"] == "tensor"]


class Worker:
    def __init__(self, channel: socket.socket, find: Callable[[str, str, str], Any] = load) -> None:
        self.channel, self._find = channel, find
        self._arrays = Arrays(builtins)
        self._descriptors: list[int] = []
        self._handlers = {
            "device": self._device,
            "load": self._load,
            "map": self._map,
            "run": self._run_trial,
            "measure": self._measure,
        }

    def serve_one(self) -> bool:
        request, self._descriptors = _wire.receive_json(self.channel)
        if request is None:
            self._arrays.close()
            return False
        try:
            reply = {"status": "ok", **self._handlers[request["request"]](request)}
        except Refused as error:
            reply = {"status": "refused", "reason": str(error)}
        except Unfit as error:
            reply = {"status": "unable", "reason": str(error)}
        except (Exception, SystemExit) as error:
            status = "unable" if is_beyond_the_function(error) else "error"
            reply = {"status": status, "reason": describe(error)}
        for descriptor in self._descriptors:
            os.close(descriptor)
        sys.stdout.flush()
        self._send(reply)
        return True

    def _send(self, reply: Message) -> None:
        with contextlib.suppress(OSError):  # It has given up on a run that took too long.
            _wire.send_json(self.channel, reply)

    def _device(self, request: Message) -> Message:
        self._arrays.device = request["device"]
        return {}

    def _map(self, request: Message) -> Message:
        self._arrays.open(
            request["device"], request["bytes"], bytes(request["token"]), self._descriptors
        )
        return {}

    def _load(self, request: Message) -> Message:
        path = os.fsdecode(bytes(request["file"]))
        function = self._find(path, request["function"], request["operation"])
        self._vocabulary = Vocabulary(
            request["keywords"], set(request["flags"]), set(request["scalars"])
        )
        self._binding = Binding(function, request["overrides"], self._vocabulary)
        self._arrays.close()
        self._arrays = Arrays(library_for(self._binding.scope))
        abilities = {
            "takes_views": True,
            "runs_in_parallel": True,
            "can_use_gpu": self._arrays.is_torch and self._arrays.library.cuda.is_available(),
            "can_be_sanitized": False,
            "parameters": self._binding.parameters(),
            "required_inputs": self._binding.required_inputs(),
        }
        return {"abilities": abilities}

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

    def _measure(self, request: Message) -> Message:
        arrays = self._arrays
        inputs = {
            tensor["name"]: arrays.full(tensor["shape"], 1, arrays.dtype(tensor["dtype"]))
            for tensor in tensors_of(request)
        }
        scalars = scalars_of(request, self._vocabulary.flags)
        results = self._run(self._binding.bind(inputs, None, scalars))
        if not results:
            raise Unfit("a reference must return its result")
        return {"shapes": [list(self._as_array(one).shape) for one in results]}

    def _run_trial(self, request: Message) -> Message:
        """Leaves the chosen result in `out`."""
        view, chosen = request["view"], request["result"]
        tensors = {
            tensor["name"]: self._arrays.view(tensor["dtype"], tensor["offset"], tensor["shape"])
            for tensor in tensors_of(request)
        }
        out = tensors.pop("out")
        inputs = {name: self._arrays.restrided(tensor, view) for name, tensor in tensors.items()}
        scalars = scalars_of(request, self._vocabulary.flags)
        # A parameter `out` is for the first result, whose shape may be another.
        call = self._binding.bind(inputs, None if chosen else out, scalars)
        deadline = Deadline(
            lambda seconds: self._send({"status": "wait", "seconds": seconds}),
            request["seconds"],
            request["compile_seconds"],
            request["dump_stack"],
        )
        with deadline.running(), self._arrays.marking(out):
            try:
                results = self._run(call)
            except (Exception, SystemExit) as error:
                again = functools.partial(self._run, call)
                if not is_beyond_the_function(error) and is_refusal(
                    error, list(inputs.values()), view != "contiguous", again
                ):
                    raise Refused(describe(error)) from error
                raise
        if chosen >= max(len(results), 1):
            raise Unfit(f"it has no result {chosen + 1}, which the reference gives")
        if results:
            result = self._as_array(results[chosen])
            squeezed = ([size for size in x.shape if size != 1] for x in (result, out))
            if next(squeezed) != next(squeezed):
                raise ShapeError(
                    f"it returned {list(result.shape)}, not {list(out.shape)}; see --layout"
                )
            if self._arrays.is_torch:
                result = self._arrays.library.as_tensor(result)
            out[...] = result.reshape(out.shape)
            self._arrays.finish()
        return {"results": len([one for one in results if hasattr(one, "shape")])}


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
