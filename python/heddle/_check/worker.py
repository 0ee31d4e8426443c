"""Runs a Python kernel for the judge. heddle/harness/protocol.h gives the requests."""

from __future__ import annotations

import builtins
import contextlib
import os
import select
import socket
import sys
from typing import Any

from heddle import _wire
from heddle._check.arrays import Arrays
from heddle._check.binding import Binding, Vocabulary
from heddle._check.bounds import Bounds
from heddle._check.deadline import Deadline, interrupted_after
from heddle._check.edited import EditedFiles
from heddle._check.errors import Refused, Unfit, describe, is_beyond_the_function
from heddle._check.kernel_bench import Problem, ProblemBinding
from heddle._check.loading import as_plain_function, find_function, import_source, library_for
from heddle._check.maker import make_inputs
from heddle._check.tracing import Tracer
from heddle._check.trial import Trial, as_array, results_of
from heddle._check.triton_interpreter import is_interpreting, mend_interpreter

Message = dict[str, Any]

# A candidate's deadline follows the time of a warm run. A worker's first forward and first backward
# pass get this much more, since libraries such as autograd start up in them.
SECONDS_TO_WARM_UP = 10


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


class Worker:
    def __init__(self, channel: socket.socket, function: Any = None, maker: Any = None) -> None:
        """`function` and `maker` are the caller's own. Without them it loads the named ones."""
        self.channel, self._function, self._maker = channel, function, maker
        self._arrays = Arrays(builtins)
        self._descriptors: list[int] = []
        self._problem: Problem | None = None
        self._edited = EditedFiles()
        self._bounds: Bounds | None = None
        self._passes_run: set[bool] = set()  # True for a backward one.
        self._handlers = {
            "load": self._load,
            "reload": self._reload,
            "trace": lambda _: self._tracer.result(),
            "map": self._map,
            "run": self._run_trial,
            "measure": self._measure,
            "describe": self._describe,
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
            if request.get("watch") and (self._bounds or self._arrays.device == "cpu"):
                # A mutated kernel raises often, and has only itself to blame.
                reply |= {"status": "error", "is_sound": True}
        for descriptor in self._descriptors:
            os.close(descriptor)
        sys.stdout.flush()
        self._send(reply)
        return True

    def _send(self, reply: Message) -> None:
        with contextlib.suppress(OSError):  # It has given up on a run that took too long.
            _wire.send_json(self.channel, reply)

    def _map(self, request: Message) -> Message:
        self._arrays.open(
            request["device"], request["bytes"], bytes(request["token"]), self._descriptors
        )
        return {}

    def _load(self, request: Message) -> Message:
        path = os.fsdecode(bytes(request["file"]))
        mend_interpreter()
        self._request = request
        self._edited.replace(request["edited"])
        function = self._function
        notices: list[str] = []
        if "problem" in request:
            self._problem = Problem(os.fsdecode(bytes(request["problem"])))
        # The reference of a problem has no function's name.
        if function is None and (request["function"] or not self._problem):
            self._module = import_source(path, notices)
            function = find_function(self._module, request["function"], request["operation"])
        if "maker" in request and self._maker is None:
            maker = request["maker"]
            module = import_source(os.fsdecode(bytes(maker["file"])), notices)
            self._maker = find_function(module, maker["function"])
        self._vocabulary = Vocabulary(
            request["keywords"], set(request["flags"]), set(request["scalars"])
        )
        self._bind(function)
        self._arrays.close()
        self._arrays = Arrays(
            sys.modules["torch"] if self._binding.module else library_for(self._binding.function)
        )
        abilities = {
            "takes_views": not self._problem,
            "can_delay_side_work": True,
            "is_interpreted": is_interpreting(),
            "takes_weights": getattr(self._binding.module, "takes_weights", True),
            "runs_in_parallel": True,
            "can_use_gpu": self._arrays.is_torch and self._arrays.library.cuda.is_available(),
            "can_be_sanitized": False,
            "has_autograd": self._arrays.is_torch,
            "parameters": self._binding.parameters(),
            "required_inputs": self._binding.required_inputs(),
        }
        return {"abilities": abilities, "required": self._binding.required(), "notices": notices}

    def _bind(self, function: Any) -> None:
        arguments = as_plain_function(function), self._request["overrides"], self._vocabulary
        self._binding = (
            ProblemBinding(self._problem, *arguments) if self._problem else Binding(*arguments)
        )

    def _reload(self, request: Message) -> Message:
        self._edited.reload(self._edited.replace(request["edited"]), self._module)
        first = self._request
        self._bind(find_function(self._module, first["function"], first["operation"]))
        return {}

    def _describe(self, _: Message) -> Message:
        assert self._problem
        return {"sizes": self._problem.own_sizes}

    def _measure(self, request: Message) -> Message:
        if self._problem:
            return self._problem.measure(request["sizes"])
        arrays = Arrays(self._arrays.library, request["device"])
        inputs = {
            one["name"]: arrays.full(one["shape"], one["fill"], arrays.dtype(one["dtype"]))
            for one in request["arguments"]
            if one["kind"] == "tensor"
        }
        scalars = scalars_of(request, self._vocabulary.flags)
        make_inputs(self._maker, 0, scalars, inputs, arrays)
        call, _ = self._binding.bind(inputs, {}, scalars)
        module = self._binding.module
        parameters = module.build(scalars).named_parameters() if module else ()

        def form(array: Any) -> Message:
            return {"shape": list(array.shape), "dtype": "f64" if arrays.is_float(array) else "i64"}

        return {
            "results": [form(as_array(one, arrays)) for one in results_of(call, arrays)],
            "parameters": [form(one) | {"name": name} for name, one in parameters],
        }

    def _run_trial(self, request: Message) -> Message:
        scalars = scalars_of(request, self._vocabulary.flags)
        trial = Trial(request, self._arrays, self._binding, scalars)
        if request["watch"] and trial.is_backward not in self._passes_run:
            self._passes_run.add(trial.is_backward)
            for limit in ("seconds", "soft_seconds"):
                request[limit] += SECONDS_TO_WARM_UP
        deadline = Deadline(
            lambda seconds: self._send({"status": "wait", "seconds": seconds}),
            request["seconds"],
            request["compile_seconds"],
            request["dump_stack"],
        )
        with deadline.running():
            if "make" in request:
                return trial.make(request["make"], self._maker, self._problem)
            if request["watch"]:
                return self._run_watched(trial, request)
            if self._arrays.device != "cpu" or not (bounds := self._bounds_of_interpreter()):
                return trial.run()
            bounds.start(self._arrays.extent())
            return trial.run() | {"stray_store": bounds.stray_store}

    def _bounds_of_interpreter(self) -> Bounds | None:
        if is_interpreting():
            self._bounds = self._bounds or Bounds()
        return self._bounds

    def _run_watched(self, trial: Trial, request: Message) -> Message:
        if bounds := self._bounds_of_interpreter():
            bounds.start(None)
        self._tracer = Tracer(request["sizes"], trial.addresses())
        tracing = self._tracer.tracing() if "trace" in request else contextlib.nullcontext()
        with interrupted_after(request["soft_seconds"]), tracing:
            reply = trial.run()
        return reply | {"has_stray_load": bool(self._bounds and self._bounds.has_stray_load)}


def serve_file(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    worker = Worker(socket.socket(fileno=descriptor))
    while worker.serve_one():
        pass


def serve_functions(functions: dict[socket.socket, Any], maker: Any) -> None:
    """Returns when the program has closed its ends."""
    workers = {end: Worker(end, f, maker) for end, f in functions.items()}
    while workers:
        for end in select.select(list(workers), [], [])[0]:
            if not workers[end].serve_one():
                del workers[end]
