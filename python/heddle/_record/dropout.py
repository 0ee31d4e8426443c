"""Switches dropout off, since two layouts of a job would drop other elements."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# The attributes in which modules keep a rate that they pass to a kernel of their own.
_RATE = re.compile(r"\w*(dropout|pdrop)(_p|_prob|_rate|_ratio)?|drop_prob|drop_path_rate")
# The position and the name of each function's rate.
_FUNCTIONS = {"scaled_dot_product_attention": (4, "dropout_p", 0.0)}
_FUNCTIONS |= {f"dropout{dims}": (1, "p", 0.5) for dims in ("", "1d", "2d", "3d")}
_FUNCTIONS |= dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), (1, "p", 0.5))


def switch_off_in(module: nn.Module) -> bool:
    """Returns whether it had any."""
    is_dropout = "Dropout" in type(module).__name__
    rates = [
        name
        for name, value in vars(module).items()
        if isinstance(value, float) and 0 < value < 1
        if _RATE.fullmatch(name) or (is_dropout and name == "p")
    ]
    vars(module).update(dict.fromkeys(rates, 0.0))
    return bool(rates) and module.training


def switch_off_functions(on_use: Callable[[], None]) -> None:
    def without(function: Any, position: int, name: str, default: float) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            is_positional = len(arguments) > position
            if not (arguments[position] if is_positional else keywords.get(name, default)):
                return function(*arguments, **keywords)
            if keywords.get("training", True) and not torch.compiler.is_dynamo_compiling():
                on_use()
            if is_positional:
                return function(*arguments[:position], 0.0, *arguments[position + 1 :], **keywords)
            return function(*arguments, **keywords | {name: 0.0})

        return call

    for name, rate in _FUNCTIONS.items():
        setattr(nn.functional, name, without(getattr(nn.functional, name), *rate))
