"""Sharded tensors on logical GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from heddle import _arrays


class DeviceMesh:
    """A grid of logical GPUs, such as `DeviceMesh("2x4")` or `DeviceMesh((2, 4))`.

    `device` is "cpu" or "cuda"; by default a GPU is used if there is one.
    """

    def __init__(self, shape: str | Sequence[int], device: str | None = None) -> None:
        text = shape if isinstance(shape, str) else "x".join(map(str, shape))
        self._inner = _arrays.native().DeviceMesh(text, device or "")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. Ranks fill the grid in row-major order."""
        return tuple(self._inner.shape)

    @property
    def device(self) -> str:
        """The kind of device that holds the ranks: "cpu" or "cuda"."""
        return str(self._inner.device)

    def __repr__(self) -> str:
        return f"DeviceMesh({self.shape}, {self.device!r})"


class DTensor:
    """A tensor with a piece on each rank of a mesh. Make one with `distribute` or `from_local`.

    Placements are written "S0,R", one for each mesh axis: R, S<dim>, Psum, Pavg, Pmax or Pmin. The
    operators + - * / @, `attention` and `gated_mlp` redistribute their operands as they must.
    """

    def __init__(self, inner: Any, library: str, on_host: bool) -> None:
        self._inner, self._library, self._on_host = inner, library, on_host

    @classmethod
    def distribute(cls, array: Any, mesh: DeviceMesh, placements: str) -> DTensor:
        """Copies each rank's piece out of `array`."""
        whole = _arrays.borrow(array)
        inner = _arrays.native().DTensor.distribute(whole, mesh._inner, placements)
        return cls(inner, _arrays.library_of(array), whole.gpu < 0)

    @classmethod
    def from_local(cls, pieces: Sequence[Any], mesh: DeviceMesh, placements: str) -> DTensor:
        """Copies one piece to each rank. A piece of the wrong size raises UsageError."""
        borrowed = [_arrays.borrow(piece) for piece in pieces]
        inner = _arrays.native().DTensor.from_local(borrowed, mesh._inner, placements)
        return cls(inner, _arrays.library_of(pieces[0]), borrowed[0].gpu < 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole."""
        return tuple(self._inner.shape)

    @property
    def dtype(self) -> str:
        """The elements' type, such as "f32" or "bf16"."""
        return str(self._inner.dtype)

    @property
    def placements(self) -> str:
        """How it lies along each mesh axis, such as "S0,R"."""
        return str(self._inner.placements)

    def local(self, rank: int) -> Any:
        """A view of one rank's piece, on the mesh's device. Of a Partial, that is one term."""
        return _arrays.lend(self._inner.local(rank), self._library)

    def gather(self) -> Any:
        """The whole value, as the kind of array that it was made from."""
        return _arrays.lend(self._inner.gather(self._on_host), self._library)

    def redistribute(self, placements: str) -> DTensor:
        """The same value with other placements, by the fewest collectives."""
        return self._like(self._inner.redistribute(placements))

    def transpose(self, dim_a: int, dim_b: int) -> DTensor:
        """A view, whose shards follow their dims."""
        return self._like(self._inner.transpose(dim_a, dim_b))

    def reshape(self, *shape: int) -> DTensor:
        """The same elements in another shape."""
        return self._like(self._inner.reshape(shape))

    def slices(self) -> str:
        """A table of who holds which slice."""
        return str(self._inner.slices())

    def _like(self, inner: Any) -> DTensor:
        return DTensor(inner, self._library, self._on_host)

    def _map(self, op: str, other: DTensor | float) -> DTensor:
        operand = other._inner if isinstance(other, DTensor) else float(other)
        return self._like(self._inner.map(_arrays.native().BinaryOp[op], operand))

    def __add__(self, other: DTensor | float) -> DTensor:
        return self._map("ADD", other)

    def __sub__(self, other: DTensor | float) -> DTensor:
        return self._map("SUBTRACT", other)

    def __mul__(self, other: DTensor | float) -> DTensor:
        return self._map("MULTIPLY", other)

    def __truediv__(self, other: DTensor | float) -> DTensor:
        return self._map("DIVIDE", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __matmul__(self, other: DTensor) -> DTensor:
        return self._like(self._inner.matmul(other._inner))

    def __repr__(self) -> str:
        return f"DTensor({self.dtype}{list(self.shape)}, {self.placements!r})"
