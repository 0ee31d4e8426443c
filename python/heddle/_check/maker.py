"""The function of --make-inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from heddle._check.arrays import Arrays
from heddle._check.errors import Unfit

# NumPy's older generators take no larger seed.
SEEDS = 2**32


def _made(
    maker: Callable[..., Any], seed: int, sizes: dict[str, int], names: list[str]
) -> dict[str, Any]:
    """It gets the sizes that it has parameters for."""
    parameters = inspect.signature(maker).parameters
    takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    wanted = {
        n: size for n, size in sizes.items() if n in parameters or (takes_all and n.isidentifier())
    }
    made = maker(seed % SEEDS, **wanted)
    if isinstance(made, Mapping):
        if unknown := made.keys() - set(names):
            raise Unfit(f"--make-inputs gives {', '.join(sorted(unknown))}, which no --arg names")
        return {name: one for name, one in made.items() if one is not None}
    made = list(made) if isinstance(made, tuple | list) else [made]
    if len(made) != len(names):
        raise Unfit(
            f"--make-inputs gives {len(made)} values for the tensors {', '.join(names)}. "
            "To give only some, return a dict."
        )
    return {name: one for name, one in zip(names, made, strict=True) if one is not None}


def make_inputs(
    maker: Callable[..., Any] | None,
    seed: int,
    sizes: dict[str, Any],
    tensors: dict[str, Any],
    arrays: Arrays,
) -> None:
    """Overwrites those of `tensors` that the maker gives."""
    for name, values in (_made(maker, seed, sizes, list(tensors)) if maker else {}).items():
        if arrays.is_float(tensors[name]) and "int" in str(getattr(values, "dtype", "")):
            raise Unfit(f"--make-inputs gives integers for {name}, so say its type, as in :i32")
        arrays.assign(tensors[name], values, f"--make-inputs gives {name} the shape")
