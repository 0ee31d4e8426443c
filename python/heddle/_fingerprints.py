"""Hashes of tensors, for ranks to compare."""

import ctypes
import hashlib

import torch

from heddle import _torch_internals


def of(tensor: torch.Tensor) -> str:
    """Equal bits give equal text."""
    with _torch_internals.disable_function_modes():
        plain = tensor.detach().cpu().contiguous()
        memory = (ctypes.c_char * plain.nbytes).from_address(
            plain.data_ptr() if plain.numel() else 1
        )
        digest = hashlib.sha1(memory, usedforsecurity=False).hexdigest()[:12]
        return f"{str(plain.dtype).removeprefix('torch.')}{list(plain.shape)} with hash {digest}"


def holds_values(tensor: torch.Tensor) -> bool:
    """Not while a compiler traces, or a model is built on the meta device."""
    return not (tensor.is_meta or _torch_internals.dispatches_to_python(tensor))
