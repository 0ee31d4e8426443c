"""Finds the script's modules, which it never hands over."""

from __future__ import annotations

import gc

from torch import nn

from heddle import _torch_internals


def roots() -> list[nn.Module]:
    """The live modules that are inside no other."""
    modules = [
        one
        for one in gc.get_objects()
        if issubclass(type(one), nn.Module) and _torch_internals.is_initialised(one)
    ]
    inner = {
        id(child) for module in modules for child in _torch_internals.children_of(module).values()
    }
    return [module for module in modules if id(module) not in inner]
