"""One run of a user's function on the arena's tensors: forward, or forward and backward."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from heddle._check.arrays import Arrays
from heddle._check.binding import Binding
from heddle._check.errors import Refused, Unfit, describe, is_beyond_the_function
from heddle._check.kernel_bench import Problem
from heddle._check.maker import make_inputs
from heddle._check.marking import filling, marking
from heddle._check.meters import Meter, meter_for
from heddle._check.refusals import is_refusal
from heddle._check.side_work import with_side_work_delayed
from heddle._check.unread import poison_unread_slots

Message = dict[str, Any]
INPUTS = ("in", "inout", "scratch")
# What uninitialised memory holds for `fix`. A NaN would hide how an edit changes the results.
LEFTOVER = 3.0


@contextlib.contextmanager
def convolving_in_f32(arrays: Arrays) -> Iterator[None]:
    """By default cuDNN rounds f32 to tf32 at some shapes and layouts, and not at others."""
    if arrays.device == "cpu":
        yield
        return
    cudnn = arrays.library.backends.cudnn
    allowed, cudnn.allow_tf32 = cudnn.allow_tf32, False
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed


def results_of(
    call: Callable[[], Any],
    arrays: Arrays,
    *,
    with_gradients: bool = False,
    on_return: Callable[[], None] | None = None,
) -> list[Any]:
    """`on_return` takes the place of the wait for the GPU."""
    library = arrays.library
    with (
        library.set_grad_enabled(with_gradients)
        if arrays.is_torch
        else library.errstate(all="ignore")
    ):
        returned = call()
    (on_return or arrays.finish)()
    if not isinstance(returned, tuple | list):
        returned = [returned]
    return [one for one in returned if one is not None]


def as_array(result: Any, arrays: Arrays) -> Any:
    if isinstance(result, int | float):
        return arrays.full([1], result, arrays.dtype("f64"))
    if not hasattr(result, "shape"):
        raise Unfit(f"it returns a {type(result).__name__}, and not an array")
    return result


class Trial:
    def __init__(
        self, request: Message, arrays: Arrays, binding: Binding, scalars: dict[str, Any]
    ) -> None:
        self._arrays, self._binding, self._scalars = arrays, binding, scalars
        self._view, self._delays_side_work = request["view"], request["delay_side_work"]
        self._is_watched = request["watch"]
        meter = meter_for(request, arrays)
        # A measured call has no marks in its new memory, and no waits, which would count too.
        self._meter, self._is_measured = meter or Meter(), meter is not None
        self._specs = [one for one in request["arguments"] if one["kind"] == "tensor"]
        self._tensors = {spec["name"]: arrays.view(spec) for spec in self._specs}
        self.is_backward = bool(self._with("gradient"))

    def run(self) -> Message:
        with convolving_in_f32(self._arrays), contextlib.ExitStack() as stack:
            if self._is_watched or (self.is_backward and not self._is_measured):
                stack.enter_context(
                    filling(self._arrays, LEFTOVER if self._is_watched else math.nan)
                )
            return self._backward() if self.is_backward else self._forward()

    def addresses(self) -> dict[int, str]:
        """The names of PyTorch's tensors, by where they start."""
        named = self._tensors.items() if self._arrays.is_torch else ()
        return {tensor.data_ptr(): name for name, tensor in named}

    def _with(self, *accesses: str) -> list[Message]:
        return [spec for spec in self._specs if spec["access"] in accesses]

    def _named(self, *accesses: str) -> dict[str, Any]:
        return {spec["name"]: self._tensors[spec["name"]] for spec in self._with(*accesses)}

    @contextlib.contextmanager
    def _telling_refusals(self, inputs: dict[str, Any], again: Callable[[], Any]) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            is_strided = self._view != "contiguous"
            if not is_beyond_the_function(error) and is_refusal(
                error, list(inputs.values()), is_strided, again
            ):
                raise Refused(describe(error)) from error
            raise

    def _store(self, result: Any, output: Any) -> None:
        self._arrays.assign(output, as_array(result, self._arrays), "it returned")

    def make(
        self, how: Message, maker: Callable[..., Any] | None, problem: Problem | None
    ) -> Message:
        seed, inputs = how["seed"], self._named(*INPUTS)
        make_inputs(maker, seed, self._scalars, inputs, self._arrays)
        made = problem.make(self._scalars, seed, how["kind"]) if problem else []
        if module := self._binding.module:
            inputs = (inputs if problem else {}) | self._named("parameter")
            made += module.draw_parameters(self._scalars, seed if how["new_weights"] else None)
            for tensor, values in zip(inputs.values(), made, strict=True):
                self._store(values, tensor)
        if how["kind"] == "unread":
            self._poison_unread_slots()
        self._arrays.finish()
        return {"results": 0}

    def _poison_unread_slots(self) -> None:
        def run(inputs: dict[str, Any]) -> list[Any]:
            call, _ = self._binding.bind(inputs, {}, self._scalars, self._named("parameter"))
            return results_of(call, self._arrays, with_gradients=True)

        reals = [name for name, one in self._named("in").items() if self._arrays.is_float(one)]
        poison_unread_slots(self._arrays.library, run, self._named(*INPUTS), reals)

    def _forward(self) -> Message:
        arrays = self._arrays
        inputs = {
            name: arrays.restrided(one, self._view, position)
            for position, (name, one) in enumerate(self._named(*INPUTS).items())
        }
        outputs = self._named("result")
        call, filled = self._binding.bind(
            inputs, outputs, self._scalars, self._named("parameter"), self._meter.start
        )
        if self._delays_side_work:
            tensors = list(inputs.values()), list(outputs.values())
            call = functools.partial(with_side_work_delayed, call, arrays, *tensors)
        on_return = self._meter.stop if self._is_measured else None
        run = functools.partial(results_of, call, arrays, on_return=on_return)
        marks = (
            marking(arrays, next(iter(outputs.values())))
            if outputs and not self._is_measured
            else contextlib.nullcontext()
        )
        with marks, self._telling_refusals(inputs, run):
            returned = run()

        # An inout tensor that is returned, or stands in for a result, is judged as that result.
        holders = [
            name
            for name in self._named("inout")
            if not outputs or not any(arrays.overlap(one, inputs[name]) for one in returned)
        ]
        waiting = list(returned)
        results = {}
        for position, name in enumerate(outputs):
            if name in filled and len(waiting) < len(outputs) - position:
                continue
            if waiting:
                results[name] = waiting.pop(0)
            elif holders:
                results[name] = inputs[holders.pop(0)]
            elif position > 0:
                raise Unfit(f"it has no result {position + 1}, which the reference gives")
        if len(results) > 1:  # A later one may lie in the first one's buffer, which was lent out.
            results = {name: arrays.copy(as_array(one, arrays)) for name, one in results.items()}
        for name, result in results.items():
            self._store(result, outputs[name])
        for name, tensor in self._named("inout").items():
            if inputs[name] is not tensor:
                tensor[...] = inputs[name]
        for spec in self._with("left"):
            self._store(inputs[spec["of"]], self._tensors[spec["name"]])
        arrays.finish()
        return self._meter.finish() | {
            "results": len([one for one in returned if hasattr(one, "shape")]),
            "absent": [spec["name"] for spec in self._with("left") if spec["of"] not in holders],
        }

    def _backward(self) -> Message:
        arrays, torch = self._arrays, self._arrays.library
        wanted = self._with("gradient")
        nothing = {"results": 0, "absent": [spec["name"] for spec in wanted]}
        self._meter.load()
        leaves = {
            spec["of"]: self._tensors[spec["of"]].detach().requires_grad_() for spec in wanted
        }
        # Copies, since a backward pass may reuse the memory of its inputs and its cotangents.
        with torch.enable_grad():
            inputs = {
                name: arrays.restrided(leaves.get(name, one).clone(), self._view, position)
                for position, (name, one) in enumerate(self._named(*INPUTS).items())
            }
        weights = {name: leaves.get(name, one) for name, one in self._named("parameter").items()}
        try:
            call, _ = self._binding.bind(inputs, {}, self._scalars, weights, self._meter.start)
        except Unfit:  # It fills a buffer of the caller's, which autograd does not follow.
            return nothing
        cotangents = self._with("cotangent")
        copies = [self._tensors[spec["name"]].clone() for spec in cotangents]
        run = functools.partial(
            results_of,
            call,
            arrays,
            with_gradients=True,
            on_return=(lambda: None) if self._is_measured else None,
        )
        try:
            with self._telling_refusals(inputs, run):
                returned = run()
        except RuntimeError as error:
            # The same inputs have passed without gradients, so it is not written for autograd.
            if "grad" in str(error):
                return nothing
            raise
        results = [
            returned[one["position"]] for one in cotangents if one["position"] < len(returned)
        ]
        if len(results) < len(cotangents) or not all(
            getattr(one, "requires_grad", False) for one in results
        ):
            return nothing
        given = [
            arrays.restrided(copy.to(result.dtype).reshape(result.shape), self._view, position)
            for position, (copy, result) in enumerate(
                zip(copies, results, strict=True), len(inputs)
            )
        ]
        with self._telling_refusals(inputs, run):
            gradients = torch.autograd.grad(
                results, list(leaves.values()), given, allow_unused=True
            )
        self._meter.stop()
        arrays.finish()
        absent = []
        for spec, gradient in zip(wanted, gradients, strict=True):
            if gradient is None:
                absent.append(spec["name"])
            else:
                self._store(gradient.to_dense(), self._tensors[spec["name"]])
        arrays.finish()
        return self._meter.finish() | {"results": 0, "absent": absent}
