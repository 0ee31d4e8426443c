"""A kernel or a reference that is an nn.Module class. Both are given the same parameters."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from heddle._check.errors import Unfit

# Parameters get noise of this share of their usual size, so that ones and zeros hide nothing.
SHARE_OF_NOISE = 0.25


def is_module_class(function: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and inspect.isclass(function) and issubclass(function, torch.nn.Module))


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """PyTorch's generator on the CPU, which is put back afterwards: it may be the caller's."""
    torch = sys.modules["torch"]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class ModuleClass:
    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._torch = sys.modules["torch"]
        parameters = inspect.signature(kind.__init__).parameters.values()
        self._named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)][1:]

    def construct(self, scalars: dict[str, Any]) -> Any:
        """Its constructor gets the sizes and settings that its parameters are named after."""
        for p in self._named:
            if p.default is p.empty and p.name not in scalars:
                raise Unfit(
                    f"heddle has no value for the parameter {p.name} of {self._kind.__name__}. "
                    f"Name a size after it, or pass --arg {p.name}=VALUE"
                )
        return self._kind(**{p.name: scalars[p.name] for p in self._named if p.name in scalars})

    def build(self, scalars: dict[str, Any], seed: int = 0) -> Any:
        with seeded(seed):
            module = self.construct(scalars)
        for part in module.modules():
            if "Dropout" in type(part).__name__:
                part.eval()
        return module

    def draw_parameters(self, scalars: dict[str, Any], seed: int | None) -> list[Any]:
        """Without a seed, they are those that a call has if it is given none."""
        if seed is None:
            return list(self.build(scalars).parameters())
        drawn = []
        with seeded(seed):
            for parameter in self.build(scalars, seed).parameters():
                values = parameter.detach().double()
                size = values.square().mean().sqrt().item() or 1
                drawn.append(
                    values + SHARE_OF_NOISE * size * self._torch.randn(values.shape).to(values)
                )
        return drawn

    def call(
        self,
        scalars: dict[str, Any],
        given: dict[str, Any] | None,
        arguments: list[Any],
        keywords: dict[str, Any],
        on_start: Callable[[], None],
    ) -> Any:
        """`given` are the reference's parameters. They go by name, or else in their order."""
        tensors = [one for one in (*arguments, *keywords.values()) if self._torch.is_tensor(one)]
        like = next((one for one in tensors if one.is_floating_point()), None)
        module = self.build(scalars).to(tensors[0].device)
        if like is not None or given:
            module = module.to(
                (like if like is not None else next(iter((given or {}).values()))).dtype
            )
        if given is None:
            on_start()
            return module(*arguments, **keywords)
        own = dict(module.named_parameters())
        given = {name.removeprefix("self."): one for name, one in given.items()}
        values = (
            [given[name] for name in own] if own.keys() == given.keys() else list(given.values())
        )
        if [list(p.shape) or [1] for p in own.values()] != [list(one.shape) for one in values]:
            raise Unfit(
                f"its parameters ({', '.join(own) or 'none'}) do not match the reference's "
                f"({', '.join(given) or 'none'}) in name or order, and in shape"
            )
        state = {
            name: one.reshape(p.shape) for (name, p), one in zip(own.items(), values, strict=True)
        }
        on_start()
        return self._torch.func.functional_call(module, state, tuple(arguments), keywords)
