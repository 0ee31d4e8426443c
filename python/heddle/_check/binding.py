"""Fits heddle's tensors and sizes to a function's own parameters."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from heddle._check.errors import Unfit
from heddle._check.modules import ModuleClass, is_module_class

OUTPUT_NAMES = ("out", "o", "output", "y", "result", "dst")
TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
ADVICE = "it must take the tensors {}, in that order or by those names. Wrap it, or see --call."
Parameter = inspect.Parameter


@dataclasses.dataclass
class Vocabulary:
    """The operations' words, which the judge sends."""

    keywords: dict[str, str]  # From what people call a flag or a setting, to heddle's name.
    flags: set[str]
    scalars: set[str]  # The flags and settings whose names never stand for a tensor.

    def meaning(self, name: str) -> str:
        return "out" if name in OUTPUT_NAMES else self.keywords.get(name, name)

    def knows(self, name: str) -> bool:
        return name in OUTPUT_NAMES or name in self.keywords


def _documented(function: Any, vocabulary: Vocabulary) -> list[Parameter]:
    """An extension's parameters, from a line such as `f(arg0: torch.Tensor, arg1: bool)`."""
    found = re.match(r"\w+\((.*)\)", function.__doc__ or "")
    listed = re.findall(r"(\w+): ([^,=]+)(=?)", found[1]) if found else []
    parameters = []
    for name, kind, default in listed:
        # Unnamed ones are known by their type alone.
        if name.startswith("arg") and kind.strip() == "bool":
            name = min(vocabulary.flags, default=name)
        parameters.append(
            Parameter(
                name,
                Parameter.POSITIONAL_ONLY,
                default=None if default else Parameter.empty,
                annotation=kind,
            )
        )
    return parameters


def _parameters_of(function: Any, vocabulary: Vocabulary) -> list[Parameter]:
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):
        return _documented(function, vocabulary)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _fitting(
    role: str, parameter: Parameter, inputs: dict[str, Any], vocabulary: Vocabulary
) -> str:
    """Returns `role`, unless the next parameter in order plainly stands for another thing."""
    is_scalar = vocabulary.meaning(parameter.name) in vocabulary.scalars or isinstance(
        parameter.default, int | float
    )
    if is_scalar or (parameter.name in inputs and parameter.name != role):
        raise Unfit(
            f"its parameter {parameter.name} stands where {role} is passed; "
            + ADVICE.format(", ".join(inputs))
        )
    return role


class Binding:
    def __init__(
        self, function: Callable[..., Any], overrides: dict[str, str], vocabulary: Vocabulary
    ) -> None:
        if hasattr(function, "arg_names") and hasattr(function, "run"):
            raise Unfit("it is a bare Triton kernel; name a function that launches it")
        self.function, self._vocabulary = function, vocabulary
        self.module = ModuleClass(function) if is_module_class(function) else None
        parameters = _parameters_of(function, vocabulary)
        if self.module:
            parameters, function = parameters[1:], function.forward  # type: ignore[attr-defined]
        self._named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._takes_any_number = not parameters or any(
            p.kind == p.VAR_POSITIONAL for p in parameters
        )
        self._keywords: dict[str, Any] = {}
        self._globals: dict[str, Any] = {}
        self._launch_options: dict[str, Any] = {}
        self.scope: dict[str, Any] = getattr(inspect.unwrap(function), "__globals__", {})
        for name, value in overrides.items():
            if any(p.name == name for p in self._named):
                self._keywords[name] = _literal(value)
            elif name in self.scope:
                self._globals[name] = _literal(value)
            elif name in TRITON_OPTIONS and "triton" in sys.modules:
                self._launch_options[name] = _literal(value)
            elif any(p.kind == p.VAR_KEYWORD for p in parameters):
                self._keywords[name] = _literal(value)
            else:
                raise Unfit(f"--vary {name}: it is no parameter, global or launch option of Triton")

    def parameters(self) -> list[str]:
        return [self._vocabulary.meaning(p.name) for p in self._named]

    def required(self) -> list[str]:
        """The parameters that it must be given, as it spells them."""
        return [
            p.name for p in self._named if p.default is p.empty and p.name not in self._keywords
        ]

    def required_inputs(self) -> int:
        """How many arguments it must be given that are not known by name."""
        return len([name for name in self.required() if not self._vocabulary.knows(name)])

    def _comes_later(self, role: str, parameter: Parameter, scalars: dict[str, Any]) -> bool:
        """Whether `role` has its own parameter further on, as in `f(a, b, c, causal, bias)`."""
        later = self._named[self._named.index(parameter) + 1 :]
        is_scalar = parameter.name in scalars or self._vocabulary.meaning(parameter.name) in scalars
        is_optional = parameter.default is not parameter.empty
        return (is_scalar or is_optional) and any(p.name == role for p in later)

    @contextlib.contextmanager
    def _settings(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._globals:
                stack.callback(
                    self.scope.update, {name: self.scope[name] for name in self._globals}
                )
                self.scope.update(self._globals)
            if self._launch_options:
                kind = sys.modules["triton"].runtime.JITFunction
                run, options = kind.run, self._launch_options
                forced = functools.wraps(run)(
                    lambda *given, **named: run(*given, **named | options)
                )
                stack.enter_context(mock.patch.object(kind, "run", forced))
            yield

    def bind(
        self,
        inputs: dict[str, Any],
        outputs: dict[str, Any],
        scalars: dict[str, Any],
        weights: dict[str, Any] | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> tuple[Callable[[], Any], set[str]]:
        """Inputs go by position, to the parameters that stand for nothing else.

        A module gets the `weights`; so does a function, after its inputs. `on_start` is called
        once the module is built, just before the user's code.

        Returns the call, and the names of the outputs that it is given to fill.
        """
        if weights and not self.module:
            inputs = inputs | weights
        filled: set[str] = set()
        first = next(iter(outputs), None)
        known = {**scalars, **self._keywords}
        by_name = all(any(p.name == name for p in self._named) for name in inputs)
        known |= inputs if by_name else {}
        waiting = [] if by_name else list(inputs)
        positional, keywords, has_skipped = [], dict(self._keywords), False
        for parameter in self._named:
            name = (
                parameter.name
                if parameter.name in known
                else self._vocabulary.meaning(parameter.name)
            )
            is_required = parameter.default is parameter.empty
            if (
                waiting
                and name not in self._keywords
                and (parameter.name in inputs or parameter.name not in ("out", "output", *outputs))
                and not self._comes_later(waiting[0], parameter, scalars)
            ):
                value = inputs[_fitting(waiting.pop(0), parameter, inputs, self._vocabulary)]
            elif name in known:
                value = known[name]
            elif is_required and parameter.name in outputs:
                value = outputs[parameter.name]
                filled.add(parameter.name)
            elif (
                is_required
                and first is not None
                and first not in filled
                and (name == "out" or "Tensor" in str(parameter.annotation))
            ):
                value = outputs[first]
                filled.add(first)
            elif is_required:
                raise Unfit(
                    f"heddle has no value for its parameter {parameter.name}; give it a default"
                )
            else:
                has_skipped = True
                continue
            keywords.pop(parameter.name, None)
            if parameter.kind == parameter.KEYWORD_ONLY or has_skipped:
                keywords[parameter.name] = value
            else:
                positional.append(value)
        if waiting and not self._takes_any_number:
            raise Unfit(f"it has no parameter for {waiting[0]}; {ADVICE.format(', '.join(inputs))}")
        positional += [inputs[name] for name in waiting]

        def call() -> Any:
            with self._settings():
                if self.module:
                    return self.module.call(scalars, weights, positional, keywords, on_start)
                on_start()
                return self.function(*positional, **keywords)

        return call, filled
