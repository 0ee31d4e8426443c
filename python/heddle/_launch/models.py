"""Finds the script's modules, which it never hands over."""

from __future__ import annotations

import gc

from torch import nn


def roots() -> list[nn.Module]:
    """The live modules that are inside no other."""
    modules = [
        one
        for one in gc.get_objects()
        if issubclass(type(one), nn.Module) and "_modules" in vars(one)
    ]
    inner = {id(child) for module in modules for child in module._modules.values()}
    return [module for module in modules if id(module) not in inner]
