"""Gives modules the names that they have in any layout of the model."""

from __future__ import annotations

import re
import weakref

from torch import nn

from heddle import _models, _torch_internals

# Of DDP, Megatron's and DeepSpeed's wrappers, which hold the real model as `module`.
_WRAPPER = re.compile(r"DataParallel|Float16Module|DeepSpeedEngine")


def _wrapped_keys(module: nn.Module) -> list[str]:
    if any(_WRAPPER.search(kind.__name__) for kind in type(module).__mro__):
        return ["module", *_torch_internals.WRAPPED_MODULE_KEYS]
    return list(_torch_internals.WRAPPED_MODULE_KEYS)


class Names:
    def __init__(self) -> None:
        self.of: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        self._models = 0
        self._new: list[nn.Module] = []

    def get(self, module: nn.Module, around: list[str]) -> str:
        """Empty for a wrapper. The first model's parts need no prefix; later ones' do."""
        if module in self.of:
            return self.of[module]
        if around:
            name = f"{around[-1]}.{type(module).__name__}"
            self._add_tree(module, name, name + ".")
        else:
            holders = (root for root in _models.roots() if module in set(root.modules()))
            self.add_model(next(holders, module))
            self.of.setdefault(module, type(module).__name__)
        return self.of[module]

    def add_model(self, root: nn.Module) -> None:
        # A model that is wrapped after its first call keeps its names.
        if not any(one in self.of for one in root.modules()):
            self._models += 1
        name = "(model)" if self._models == 1 else f"(model {self._models})"
        self._add_tree(root, name, "" if self._models == 1 else name + ".")

    def take_new(self) -> list[nn.Module]:
        """Those that were named since the last call, the outermost first."""
        new, self._new = self._new, []
        return new

    def _add_tree(self, module: nn.Module, name: str, prefix: str) -> None:
        children = _torch_internals.children_of(module)
        wrapped = [key for key in _wrapped_keys(module) if key in children]
        self.of[module] = "" if wrapped else name
        self._new.append(module)
        for key, child in children.items():
            if child is None or child in self.of:
                continue
            if key in wrapped:
                self._add_tree(child, name, prefix)
                continue
            # Each of Megatron's stages counts its layers from 0, and each layer knows its place.
            number = vars(child).get("layer_number")
            if key.isdigit() and isinstance(number, int) and "megatron" in type(child).__module__:
                key = str(number - 1)
            self._add_tree(child, prefix + key, f"{prefix}{key}.")
